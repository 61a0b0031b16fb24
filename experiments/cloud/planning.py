"""Finds the admission settings that meet a p99 target and refuse the fewest benign offloads."""

import dataclasses
import math
from collections.abc import Sequence

import queueing
from experiments.cloud.candidates import Candidate, FloodStrategy
from experiments.cloud.figures import estimates
from experiments.cloud.flags import RatesConfig, ServiceConfig
from experiments.cloud.service import Service
from experiments.common import terminal
from experiments.common.rows import Row, row

_SEARCH_SEEDS = 2
_REPORTED = ("p99_", "refused_", "missed_requests_benign", "attacker_share", "accuracy_benign")


class Planner:
    def __init__(
        self,
        config: ServiceConfig,
        rates: RatesConfig,
        attackers: Sequence[FloodStrategy],
        seed: int,
    ) -> None:
        self.rates, self.attackers = rates, attackers
        self.full = Service(config, seed + 1)
        # The search sees other seeds than the confirmation, and fewer.
        self.quick = Service(dataclasses.replace(config, seeds=_SEARCH_SEEDS), seed)
        self.scenarios = [self.full.scenario(rates, *attacker) for attacker in attackers]
        for scenario in self.scenarios:
            queueing.sizes(scenario)

    def search(self, candidates: Sequence[Candidate], p99_ms: float) -> list[Row]:
        """A row for each candidate against the worst attacker found, best candidates first."""
        rows = [
            {"phase": "search"} | self._worst_case(self.quick, candidate, p99_ms, confident=False)
            for candidate in terminal.track(candidates, "Searching")
        ]
        return sorted(rows, key=lambda r: (not r["meets_target"], r["worst_refused_benign"]))

    def confirm(self, searched: Sequence[Row], p99_ms: float) -> list[Row]:
        """Tries the best on fresh seeds, until one has its whole interval under the target."""
        rows: list[Row] = []
        for found in [each for each in searched if each["meets_target"]]:
            settings = {key: found[key] for key in queueing.Policy._fields if key in found}
            candidate = Candidate(found["policy"], settings)
            terminal.say(f"Confirming {found['flags']} on fresh seeds")
            rows.append({"phase": "confirm"} | self._worst_case(self.full, candidate, p99_ms, True))
            if rows[-1]["meets_target"]:
                break
        return rows

    def _worst_case(
        self, service: Service, candidate: Candidate, p99_ms: float, confident: bool
    ) -> Row:
        """The figures under the attacker with the highest p99, and the worst refusals of any."""
        policy = service.policy(candidate.policy, candidate.config)
        tried = []
        runs = service.samples_of((policy, scenario, self.rates) for scenario in self.scenarios)
        for attacker, samples in zip(self.attackers, runs, strict=True):
            figures = estimates({k: v for k, v in samples.items() if k.startswith(_REPORTED)})
            # A policy that serves no benign offload has no p99, and meets no target.
            p99 = math.inf if figures["p99_benign_ms"] is None else figures["p99_benign_ms"]
            bound_ms = p99 + confident * (figures["p99_benign_ms_ci95"] or 0)
            tried.append((bound_ms, attacker._asdict() | figures))
        bound_ms, worst = max(tried, key=lambda each: each[0])
        flags = {"policy": candidate.policy} | candidate.settings
        return row(
            flags,
            worst,
            flags=" ".join(f"--{name}={value}" for name, value in flags.items()),
            meets_target=bound_ms <= p99_ms,
            worst_refused_benign=max(figures["refused_benign"] or 0.0 for _, figures in tried),
        )
