"""The cloud's queue, in which a defence meets an attacker."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

import queueing
from experiments import cloud
from experiments.cloud.candidates import FloodStrategy
from experiments.common.rows import Row, row
from experiments.joint.defences import DefenceStack
from experiments.joint.device import DeviceRates
from queueing.runs import MIN_ARRIVALS_PER_S

_GROUPS = ("trusted", "anonymous", "benign")
SIMULATED = (
    *(f"p99_{group}_ms" for group in _GROUPS),
    *(f"refused_{group}" for group in _GROUPS),
    "attacker_share",
    "accuracy_benign",
)


class Matchup(NamedTuple):
    defence: DefenceStack
    benign: DeviceRates
    hostile: DeviceRates
    strategy: FloodStrategy
    attacker_fraction: float | None = None  # Of the principals, if not the flags'.

    @staticmethod
    def calm(defence: DefenceStack, benign: DeviceRates) -> "Matchup":
        """Every principal is benign."""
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


class QueueTrials:
    """Making one checks the flags. `nominal` is the attacker that they describe."""

    def __init__(self, config: cloud.FloodConfig, seed: int, send_mj: float) -> None:
        self.config, self.seed, self.send_mj = config, seed, send_mj
        self.service = cloud.Service(config, seed)
        heaviest = Matchup.calm(DefenceStack(), DeviceRates(sent=1.0))
        volume_per_s = float(self.service.flood(config, heaviest.rates).traffic.requests_per_s[-1])
        self.nominal = FloodStrategy(config.attacker_identities, volume_per_s, float(config.duty))
        flooded = heaviest._replace(strategy=self.nominal, attacker_fraction=None)
        self._room = max(self._scenario(heaviest), self._scenario(flooded), key=queueing.sizes)
        self.hostile_share = self._loads(flooded, self._scenario(flooded))["hostile_share"]

    @functools.cached_property
    def rehearsal(self) -> "QueueTrials":
        """For searches: one run, on a seed that no reported figure uses."""
        return QueueTrials(dataclasses.replace(self.config, seeds=1), ~self.seed, self.send_mj)

    def simulate(self, matches: Sequence[Matchup]) -> list[tuple[Row, cloud.Samples]]:
        """Each match's loads and samples. There are no samples if next to nothing is offloaded."""
        loads, settings = [], {}
        for number, match in enumerate(matches):
            scenario, admission = self._scenario(match), match.defence.admission
            loads.append(self._loads(match, scenario))
            if loads[-1]["offloads_per_s"] > MIN_ARRIVALS_PER_S:
                policy = self.service.policy(admission.policy, admission.config)
                rates = dataclasses.replace(match.rates, transmit_mj=self.send_mj)
                settings[number] = policy, scenario, rates
        runs = self.service.samples_of(settings.values(), self._room) if settings else []
        samples = dict(zip(settings, runs, strict=True))
        return [(each, samples.get(number, {})) for number, each in enumerate(loads)]

    def play(self, matches: Sequence[Matchup]) -> list[Row]:
        """For each match, the figures that the joint study reports."""
        return [
            loads | cloud.estimates({key: samples[key] for key in SIMULATED})
            if samples
            else row(loads, dict.fromkeys(SIMULATED), accuracy_benign=match.benign.accuracy)
            for match, (loads, samples) in zip(matches, self.simulate(matches), strict=True)
        ]

    def _loads(self, match: Matchup, scenario: queueing.Scenario) -> Row:
        """What needs no simulation. Shares and energy are of all requests, the attackers' too."""
        *benign_per_s, attackers_per_s = scenario.traffic.requests_per_s.tolist()
        requests_per_s = sum(benign_per_s) + attackers_per_s
        share = requests_per_s and match.strategy.duty * attackers_per_s / requests_per_s
        mean = match.benign.mixed(match.hostile, share)
        return row(
            match.strategy._asdict(),
            hostile_share=share,
            benign_offload=match.benign.sent,
            attacker_offload=match.hostile.sent if share else None,
            offload_share=mean.sent,
            offloads_per_s=mean.sent * requests_per_s,
            utilisation=mean.sent * requests_per_s / self.service.throughput_per_s,
            energy_mj=mean.detection_mj + mean.sent * self.send_mj,
        )

    def _scenario(self, match: Matchup) -> queueing.Scenario:
        """With a duty cycle and a lowest tier even where they are idle, to share a compilation."""
        service, config, benign = self.service, self.config, match.benign
        if match.attacker_fraction is not None:
            varied = dataclasses.replace(config, attacker_fraction=match.attacker_fraction)
            service = cloud.Service(varied, self.seed)
        scenario = service.scenario(match.rates, *match.strategy)
        # Off duty, attackers send clean images.
        tiers = (benign, benign, benign.mixed(match.hostile, match.strategy.duty))
        traffic = scenario.traffic._replace(
            duty=queueing.DutyCycle(match.strategy.duty, benign.sent, config.duty_period_s),
            flagged_share=jnp.array([tier.lowest_tier_share for tier in tiers], jnp.float32),
        )
        return scenario._replace(traffic=traffic)


def slowness(figures: Row) -> float:
    """Benign p99. Serving no benign offload is worse than any, unless there was none to serve."""
    if figures["p99_benign_ms"] is None:
        return math.inf if figures["refused_benign"] else 0.0
    return figures["p99_benign_ms"]


def refusals(figures: Row) -> float:
    return figures["refused_benign"] or 0.0
