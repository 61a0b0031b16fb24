"""Finds the admission settings that meet a p99 target and refuse the fewest benign offloads."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import queueing
from experiments.cloud.candidates import Candidate, FloodStrategy
from experiments.cloud.figures import Estimates, Samples, figures_row
from experiments.cloud.flags import RatesConfig, ServiceConfig
from experiments.cloud.service import Service
from experiments.common import terminal
from experiments.common.rows import Row, row

_SEARCH_SEEDS = 2
_REPORTED = ("p99_", "refused_", "missed_requests_benign", "attacker_share", "accuracy_benign")


class Assessment(NamedTuple):
    """How one candidate fares against the strategy that raises benign p99 the most."""

    candidate: Candidate
    confirming: bool  # It ran on fresh seeds, and its whole interval must meet the target.
    strategy: FloodStrategy
    samples: Samples
    meets_target: bool
    worst_refused_benign: float  # Under any of the strategies.

    @property
    def figures(self) -> Estimates:
        return Estimates.of(self.samples)

    @property
    def flags(self) -> str:
        return " ".join(f"--{name}={value}" for name, value in self.candidate.flags.items())

    @property
    def row(self) -> Row:
        return row(
            {"phase": "confirm" if self.confirming else "search"},
            self.candidate.flags,
            self.strategy._asdict(),
            figures_row({key: x for key, x in self.samples.items() if key.startswith(_REPORTED)}),
            flags=self.flags,
            meets_target=self.meets_target,
            worst_refused_benign=self.worst_refused_benign,
        )


class Planner:
    """Tries admission settings on one service, each against all of an attacker's strategies."""

    def __init__(
        self,
        config: ServiceConfig,
        rates: RatesConfig,
        strategies: Sequence[FloodStrategy],
        seed: int,
    ) -> None:
        self.rates, self.strategies = rates, strategies
        self.full = Service(config, seed + 1)
        # The search sees other seeds than the confirmation, and fewer.
        self.quick = Service(dataclasses.replace(config, seeds=_SEARCH_SEEDS), seed)
        self.scenarios = [self.full.scenario(rates, *strategy) for strategy in strategies]
        for scenario in self.scenarios:
            queueing.sizes(scenario)

    def search(self, candidates: Sequence[Candidate], p99_ms: float) -> list[Assessment]:
        """Assesses each candidate. Those that meet the target come first, by fewest refusals."""
        searched = [
            self._assess(candidate, p99_ms, confirming=False)
            for candidate in terminal.track(candidates, "Searching")
        ]
        return sorted(searched, key=lambda each: (not each.meets_target, each.worst_refused_benign))

    def confirm(self, searched: Sequence[Assessment], p99_ms: float) -> list[Assessment]:
        """Tries the best on fresh seeds, until one has its whole interval under the target."""
        confirmed: list[Assessment] = []
        for found in (each for each in searched if each.meets_target):
            terminal.say(f"Confirming {found.flags} on fresh seeds")
            confirmed.append(self._assess(found.candidate, p99_ms, confirming=True))
            if confirmed[-1].meets_target:
                break
        return confirmed

    def _assess(self, candidate: Candidate, p99_ms: float, confirming: bool) -> Assessment:
        service = self.full if confirming else self.quick
        policy = service.policy(candidate.policy, candidate.config)
        runs = service.samples_of((policy, scenario, self.rates) for scenario in self.scenarios)
        figures = list(map(Estimates.of, runs))

        def bound_ms(number: int) -> float:
            mean, half_width = figures[number]
            if mean.p99_benign_ms is None:  # It serves no benign offload, and meets no target.
                return math.inf
            margin_ms = half_width.p99_benign_ms if confirming and half_width else None
            return mean.p99_benign_ms + (margin_ms or 0)

        worst = max(range(len(runs)), key=bound_ms)
        return Assessment(
            candidate,
            confirming,
            self.strategies[worst],
            runs[worst],
            meets_target=bound_ms(worst) <= p99_ms,
            worst_refused_benign=max(each.mean.refused_benign or 0.0 for each in figures),
        )
