"""Simulates the cloud's queue with one defence against one attacker."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

import queueing
from experiments import cloud
from experiments.cloud.candidates import FloodStrategy
from experiments.common.rows import Row, plain, row
from experiments.joint.defences import DefenceStack
from experiments.joint.device import DeviceRates
from queueing.runs import MIN_ARRIVALS_PER_S


class Matchup(NamedTuple):
    """A defence, the device's rates for benign and for hostile images, and how those are sent."""

    defence: DefenceStack
    benign: DeviceRates
    hostile: DeviceRates
    strategy: FloodStrategy
    attacker_fraction: float | None = None  # Of the principals, if not the flags'.

    @staticmethod
    def calm(defence: DefenceStack, benign: DeviceRates) -> "Matchup":
        """The matchup in which every principal is benign."""
        return Matchup(defence, benign, benign, FloodStrategy(0, 0.0, 1.0), 0.0)

    @property
    def rates(self) -> cloud.RatesConfig:
        return cloud.RatesConfig(
            benign_offload=self.benign.sent,
            attacker_offload=self.hostile.sent,
            local_accuracy=self.benign.local_accuracy,
            cloud_accuracy=self.benign.cloud_accuracy,
            fallback_accuracy=self.benign.fallback_accuracy,
        )


class Load(NamedTuple):
    """What a matchup asks of the cloud and the devices. It needs no simulation."""

    hostile_share: float  # This, `offload_share` and the energy are of all requests.
    benign_offload: float
    attacker_offload: float | None  # None without an attacker.
    offload_share: float
    offloads_per_s: float
    utilisation: float
    energy_mj: float


class TrialResult(NamedTuple):
    """A matchup's load, and what the queue made of it."""

    strategy: FloodStrategy
    load: Load
    figures: cloud.Estimates

    @property
    def benign_p99_ms(self) -> float:
        """For comparisons: infinite if every benign offload was refused, and 0 if none was made."""
        p99_ms = self.figures.mean.p99_benign_ms
        if p99_ms is None:
            return math.inf if self.refused_benign else 0.0
        return p99_ms

    @property
    def refused_benign(self) -> float:
        return self.figures.mean.refused_benign or 0.0

    @property
    def row(self) -> Row:
        return row(self.strategy._asdict(), self.load._asdict(), self.figures.row)


@dataclasses.dataclass(frozen=True)
class QueueTrials:
    """The service that the flags describe, ready to simulate matchups. Making one checks them."""

    config: cloud.FloodConfig
    seed: int
    send_mj: float  # The device's energy to send one image.

    def __post_init__(self) -> None:
        queueing.sizes(self._heaviest)

    @functools.cached_property
    def service(self) -> cloud.Service:
        return cloud.Service(self.config, self.seed)

    @functools.cached_property
    def nominal(self) -> FloodStrategy:
        """The attacker that the flags describe."""
        config, rates = self.config, cloud.RatesConfig(benign_offload=1.0, attacker_offload=1.0)
        volume_per_s = float(self.service.flood(config, rates).traffic.requests_per_s[-1])
        return FloodStrategy(config.attacker_identities, volume_per_s, float(config.duty))

    @functools.cached_property
    def hostile_share(self) -> float:
        """The nominal attacker's share of all requests."""
        flooded = self._all_offloaded[1]
        return self._load(flooded, self._scenario(flooded)).hostile_share

    @functools.cached_property
    def rehearsal(self) -> "QueueTrials":
        """These trials with a single run, for searches. No reported figure uses its seed."""
        return QueueTrials(dataclasses.replace(self.config, seeds=1), ~self.seed, self.send_mj)

    def simulate(self, matchups: Sequence[Matchup]) -> list[tuple[Load, cloud.Samples]]:
        """Each matchup's load and samples. It has no samples if next to nothing is offloaded."""
        loads, settings = [], {}
        for number, matchup in enumerate(matchups):
            scenario, admission = self._scenario(matchup), matchup.defence.admission
            loads.append(self._load(matchup, scenario))
            if loads[-1].offloads_per_s > MIN_ARRIVALS_PER_S:
                policy = self.service.policy(admission.policy, admission.config)
                rates = dataclasses.replace(matchup.rates, transmit_mj=self.send_mj)
                settings[number] = policy, scenario, rates
        runs = self.service.samples_of(settings.values(), self._heaviest) if settings else []
        samples = dict(zip(settings, runs, strict=True))
        return [(load, samples.get(number, {})) for number, load in enumerate(loads)]

    def run(self, matchups: Sequence[Matchup]) -> list[TrialResult]:
        """Simulates the matchups in one batch, and averages each one's figures over the seeds."""
        results = []
        for matchup, (load, samples) in zip(matchups, self.simulate(matchups), strict=True):
            idle = cloud.QueueFigures(accuracy_benign=plain(matchup.benign.accuracy))
            figures = cloud.Estimates.of(samples) if samples else cloud.Estimates(idle)
            results.append(TrialResult(matchup.strategy, load, figures))
        return results

    @property
    def _all_offloaded(self) -> tuple[Matchup, Matchup]:
        """Every request goes to the cloud: with no attacker, and with the nominal one."""
        calm = Matchup.calm(DefenceStack(), DeviceRates(sent=1.0))
        return calm, calm._replace(strategy=self.nominal, attacker_fraction=None)

    @functools.cached_property
    def _heaviest(self) -> queueing.Scenario:
        """Every run is padded to this scenario's size, so that all share one compilation."""
        return max(map(self._scenario, self._all_offloaded), key=queueing.sizes)

    def _load(self, matchup: Matchup, scenario: queueing.Scenario) -> Load:
        *benign_per_s, attackers_per_s = scenario.traffic.requests_per_s.tolist()
        requests_per_s = sum(benign_per_s) + attackers_per_s
        share = requests_per_s and matchup.strategy.duty * attackers_per_s / requests_per_s
        mean = matchup.benign.mixed(matchup.hostile, share)
        return Load(
            hostile_share=share,
            benign_offload=matchup.benign.sent,
            attacker_offload=matchup.hostile.sent if share else None,
            offload_share=mean.sent,
            offloads_per_s=mean.sent * requests_per_s,
            utilisation=mean.sent * requests_per_s / self.service.throughput_per_s,
            energy_mj=mean.detection_mj + mean.sent * self.send_mj,
        )

    def _scenario(self, matchup: Matchup) -> queueing.Scenario:
        """Its scenario, with a duty cycle and a lowest tier even if idle, to share a program."""
        service, config, benign = self.service, self.config, matchup.benign
        if matchup.attacker_fraction is not None:
            varied = dataclasses.replace(config, attacker_fraction=matchup.attacker_fraction)
            service = cloud.Service(varied, self.seed)
        scenario = service.scenario(matchup.rates, *matchup.strategy)
        # Off duty, attackers send clean images.
        tiers = (benign, benign, benign.mixed(matchup.hostile, matchup.strategy.duty))
        traffic = scenario.traffic._replace(
            duty=queueing.DutyCycle(matchup.strategy.duty, benign.sent, config.duty_period_s),
            flagged_share=jnp.array([tier.lowest_tier_share for tier in tiers], jnp.float32),
        )
        return scenario._replace(traffic=traffic)
