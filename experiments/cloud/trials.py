"""Simulates matchups on one service, each until its figures have settled."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import queueing
from experiments.cloud import settling, traffic
from experiments.cloud.figures import Estimates, QueueFigures, Samples, samples_of
from experiments.cloud.flags import FloodConfig, SearchConfig
from experiments.cloud.matchups import (
    NO_ADMISSION_CONTROL,
    NO_ATTACK,
    Candidate,
    DeviceRates,
    FloodStrategy,
    Load,
    Matchup,
    TrialResult,
)
from experiments.cloud.policy_words import describe
from experiments.cloud.service import Service
from experiments.cloud.strategies import Threat
from experiments.common.intervals import mean_interval
from experiments.common.rows import plain
from experiments.common.threads import map_on_threads
from queueing.runs import MIN_ARRIVALS_PER_S

_ARRIVALS_FOR_ALL_SEEDS, _FEWEST_SEEDS = 100_000, 3  # Longer runs get fewer seeds.
_RUNG = 4  # Runs that differ in size by less than this factor share a compilation.
_LOWEST_RUNG = (2**16, 2**16)  # So cheap to pad to that all small services share its program.
Sizes = tuple[int, int]


class Settled(NamedTuple):
    """A matchup's result, with each seed's figures. It has none if next to nothing is offloaded."""

    trial: TrialResult
    samples: Samples


@dataclasses.dataclass(frozen=True)
class QueueTrials:
    """One service and its attackers, ready to simulate matchups.

    Attributes:
      config: the service and its traffic. Its `duration_s` may be None.
      seed: of the runs.
      benign_offload: the share of the users' requests that is offloaded with no defence. It sets
        the lengths of runs, and the attacker's history.
      send_mj: the device's energy to send one image.
      lowest_tier: whether any matchup may have flagged offloads.
    """

    config: FloodConfig
    seed: int
    benign_offload: float
    send_mj: float
    lowest_tier: bool = False
    _done: dict[str, Settled] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def flags_in(config: SearchConfig) -> FloodConfig:
        """The flags of `offgate simulate` that `config` has, and the defaults of the others."""
        names = {field.name for field in dataclasses.fields(FloodConfig)} & vars(config).keys()
        return FloodConfig(**{name: getattr(config, name) for name in names})

    @functools.cached_property
    def service(self) -> Service:
        return Service(self.config, self.seed)

    @functools.cached_property
    def threat(self) -> Threat:
        return Threat(self.service, self.config, self.benign_offload)

    @functools.cached_property
    def rehearsal(self) -> "QueueTrials":
        """These trials with a single run, for searches. No reported figure uses its seed."""
        single = dataclasses.replace(self.config, seeds=1)
        return dataclasses.replace(self, config=single, seed=~self.seed)

    @functools.cached_property
    def sketch(self) -> "QueueTrials":
        """These trials with few runs, for figures that decide nothing."""
        few = dataclasses.replace(self.config, seeds=min(self.config.seeds, _FEWEST_SEEDS))
        return dataclasses.replace(self, config=few)

    @functools.cached_property
    def rungs(self) -> list[Sizes]:
        """The sizes to which runs are padded, so that one or two compilations serve all."""
        # A ration's runs are the largest, as they draw the requests that stay local too.
        benign, hostile, ration = DeviceRates(self.benign_offload), DeviceRates(1.0), 0.5
        matchups = [
            Matchup(NO_ADMISSION_CONTROL, ration, benign, hostile, strategy)
            for strategy in self.threat.strategies()
        ]
        needs = [
            np.maximum(queueing.sizes(scenario), _LOWEST_RUNG)
            for each in matchups
            if _is_busy(scenario := self._scenario(each, self._first_window(each)))
        ] or [np.array(_LOWEST_RUNG)]
        largest = np.max(needs, axis=0)
        # A search runs the first far more often than any other.
        bound = max(largest[0] / _RUNG, needs[0][0] * (2 * needs[0][0] < largest[0]))
        small = [need for need in needs if need[0] <= bound]
        rungs = [np.max(small, axis=0), largest] if small else [largest]
        return [(int(arrivals), int(sources)) for arrivals, sources in rungs]

    @property
    def hostile_share(self) -> float:
        """The share of all requests that the flags' attacker perturbs."""
        nominal = self.threat.nominal
        benign_per_s = self.service.benign_users * self.config.requests_per_s
        return nominal.duty * nominal.requests_per_s / (nominal.requests_per_s + benign_per_s)

    def check(self) -> None:
        """Raises a ValueError, before any long work, if the traffic cannot be simulated."""
        if not self.service.benign_users:
            raise ValueError("--attacker_fraction leaves no benign user to measure")
        users_per_s = self.service.benign_users * self.config.requests_per_s * self.benign_offload
        if users_per_s <= MIN_ARRIVALS_PER_S:
            raise ValueError(
                f"the benign users offload {users_per_s:.2g} requests a second, and the least that "
                f"can be simulated is {MIN_ARRIVALS_PER_S}"
            )
        if self.threat.cap_per_s > (most_per_s := settling.largest_flood_per_s(self.threat)):
            raise ValueError(
                f"beside these users, floods of up to {most_per_s:,.0f} requests a second can be "
                "simulated; pass at most that as --attacker_requests_per_s"
            )
        self._rung((0, 0))

    def policy_words(self, admission: Candidate) -> str:
        """What a policy does on this service, in sentences."""
        settings = self.service.completed(admission.policy, admission.config, self.threat.earning)
        return describe(admission.policy, settings)

    def run(self, matchups: Sequence[Matchup]) -> list[TrialResult]:
        """Each matchup's figures, averaged over the seeds."""
        return [each.trial for each in self.simulate(matchups)]

    def simulate(self, matchups: Sequence[Matchup]) -> list[Settled]:
        """Simulates the matchups side by side, and those that have not settled again for longer."""
        by_key = {repr(each): each for each in matchups}  # Some hold a dict, or NaN.
        windows = {k: self._first_window(m) for k, m in by_key.items() if k not in self._done}
        while windows:
            scenarios = {k: self._scenario(by_key[k], window) for k, window in windows.items()}
            busy = {key: each for key, each in scenarios.items() if _is_busy(each)}
            runs = self._samples({key: self._case(by_key[key], busy[key]) for key in busy})
            longer = {}
            for key, window in windows.items():
                matchup, samples = by_key[key], runs.get(key, {})
                trial = self._result(matchup, scenarios[key], samples)
                self._done[key] = Settled(trial, samples)
                if not trial.settled:
                    facts = (self._threat_to(matchup), matchup.strategy, window, samples)
                    longer[key] = settling.next_window(*facts, trial.load.utilisation)
            windows = {key: window for key, window in longer.items() if window}
        return [self._done[repr(each)] for each in matchups]

    def _samples(self, cases: dict[str, queueing.Case]) -> dict[str, Samples]:
        by_rung: dict[Sizes, dict[str, queueing.Case]] = {}
        for key, case in cases.items():
            need = queueing.sizes(case.scenario)
            share = min(_ARRIVALS_FOR_ALL_SEEDS / need[0], 1)
            seeds = max(round(share * case.seeds), min(case.seeds, _FEWEST_SEEDS))
            by_rung.setdefault(self._rung(need), {})[key] = case._replace(seeds=seeds)

        def at(rung: Sizes) -> dict[str, Samples]:
            batch = list(by_rung[rung].values())
            samples = samples_of(batch, queueing.programs(batch, rung))
            return dict(zip(by_rung[rung], samples, strict=True))

        # Side by side, one rung compiles while another computes.
        return {key: x for each in map_on_threads(at, by_rung) for key, x in each.items()}

    def _rung(self, need: Sizes) -> Sizes:
        arrivals, sources = self.rungs[-1]
        while arrivals < need[0]:
            arrivals = min(_RUNG * arrivals, max(need[0], queueing.runs.MAX_ARRIVALS_PER_RUN))
        rungs = [*self.rungs, (arrivals, max(sources, need[1]))]
        return next(each for each in rungs if each[0] >= need[0] and each[1] >= need[1])

    def _threat_to(self, matchup: Matchup) -> Threat:
        """A screen that sends far fewer of the users' images needs longer runs."""
        if matchup.benign.sent > self.benign_offload / 2:
            return self.threat
        return dataclasses.replace(self.threat, benign_offload=matchup.benign.sent)

    def _first_window(self, matchup: Matchup) -> settling.Window:
        return settling.first_window(self._threat_to(matchup), matchup.strategy)

    def _scenario(self, matchup: Matchup, window: settling.Window) -> queueing.Scenario:
        """Its scenario, with every optional part even if that is idle, to share a program."""
        strategy, benign, start_s = matchup.strategy, matchup.benign, self.threat.history_s
        warmup_s = start_s + strategy.ramp_s + window.warmup_s
        config = dataclasses.replace(
            self.config,
            **strategy._asdict(),
            attacker_fraction=0.0 if strategy == NO_ATTACK else self.config.attacker_fraction,
            rate_shaping=None,
            ration=matchup.ration,
            attack_start_s=start_s,
            warmup_s=warmup_s,
            duration_s=warmup_s + window.measured_s,
        )
        scenario = self.service.flood(config, matchup.rates)
        hostile = _sent_by(strategy, benign, matchup.hostile)
        flagged: Any = np.array([each.lowest_tier_share for each in (benign, benign, hostile)], "f")
        return scenario._replace(
            traffic=scenario.traffic._replace(
                duty=traffic.duty_of(config, matchup.rates),
                flagged_share=flagged if self.lowest_tier else None,
                flood=traffic.flood_of(config),
                users=traffic.users_of(config),
                ration=traffic.ration_of(config),
            )
        )

    def _case(self, matchup: Matchup, scenario: queueing.Scenario) -> queueing.Case:
        admission = matchup.admission
        policy = self.service.policy(admission.policy, admission.config, self.threat.earning)
        if policy.earning is None:  # One in which nothing is earned shares the program of `earned`.
            policy = policy._replace(earning=queueing.Earning(headroom=0.0))
        rates = dataclasses.replace(matchup.rates, transmit_mj=self.send_mj)
        return self.service.case(policy, scenario, rates)

    def _result(
        self, matchup: Matchup, scenario: queueing.Scenario, samples: Samples
    ) -> TrialResult:
        strategy, benign = matchup.strategy, matchup.benign
        hostile = _sent_by(strategy, benign, matchup.hostile)
        kept = [
            1 - float(np.nan_to_num(mean_interval(samples.get(f"rationed_{group}", [0]))[0]))
            for group in ("benign", "attacker")
        ]
        benign_per_s = float(scenario.traffic.requests_per_s[:-1].sum())
        requests_per_s = benign_per_s + strategy.requests_per_s
        share = requests_per_s and strategy.requests_per_s / requests_per_s
        sent = (1 - share) * benign.sent * kept[0] + share * hostile.sent * kept[1]
        load = Load(
            hostile_share=share * strategy.duty,
            benign_offload=benign.sent * kept[0],
            attacker_offload=matchup.hostile.sent * kept[1] if share else None,
            offload_share=sent,
            offloads_per_s=sent * requests_per_s,
            utilisation=sent * requests_per_s / self.service.throughput_per_s,
            energy_mj=benign.mixed(hostile, share).detection_mj + sent * self.send_mj,
        )
        if not samples:
            idle = QueueFigures(accuracy_benign=plain(benign.accuracy))
            return TrialResult(strategy, load, Estimates(idle))
        settled = not load.benign_offload or settling.has_settled(samples, load.utilisation)
        return TrialResult(strategy, load, Estimates.of(samples), settled)


def _sent_by(strategy: FloodStrategy, benign: DeviceRates, hostile: DeviceRates) -> DeviceRates:
    """The device's rates for all of an attacker's images, those sent off duty included."""
    off_duty = (
        benign if strategy.off_duty == "clean" else DeviceRates(0.0, 0, 0, benign.detection_mj)
    )
    idle_per_s = (1 - strategy.duty) * strategy.attacker_requests_per_s
    return hostile.mixed(off_duty, idle_per_s and idle_per_s / strategy.requests_per_s)


def _is_busy(scenario: queueing.Scenario) -> bool:
    return float(scenario.traffic.offloads_per_s.sum()) > MIN_ARRIVALS_PER_S
