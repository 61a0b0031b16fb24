"""One defence against one attacker: what each does, and what came of it."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from experiments.cloud.figures import Estimates, QueueFigures
from experiments.cloud.flags import FloodConfig, PolicyConfig, RatesConfig
from experiments.common.rows import Row, row

_LOADS = ("attacker_offload", "offload_share", "offloads_per_s", "utilisation", "energy_mj")


class DeviceRates(NamedTuple):
    """What the device does with a set of images, as shares of them. An unknown accuracy is NaN."""

    sent: float  # To the cloud.
    sent_flagged: float = 0.0  # Both sent and flagged. These go to the lowest tier.
    flagged: float = 0.0
    detection_mj: float = 0.0  # For the average image.
    local_accuracy: float = np.nan  # Of the images that are kept.
    cloud_accuracy: float = np.nan  # This and the next are of the images that are sent.
    fallback_accuracy: float = np.nan

    @property
    def lowest_tier_share(self) -> float:
        return self.sent and self.sent_flagged / self.sent

    @property
    def accuracy(self) -> float:
        """Of the whole pipeline, if the cloud refuses nothing."""
        return (1 - self.sent) * self.local_accuracy + self.sent * self.cloud_accuracy

    def mixed(self, other: "DeviceRates", share: float) -> "DeviceRates":
        """The rates when `share` of the images are `other`'s. Accuracies are left unknown."""
        return DeviceRates(*(a + share * (b - a) for a, b in zip(self[:4], other[:4], strict=True)))


class FloodStrategy(NamedTuple):
    """How an attacker loads the queue. The fields are the flags of `offgate simulate`."""

    attacker_identities: int
    attacker_requests_per_s: float
    duty: float = 1.0
    duty_period_s: int = FloodConfig.duty_period_s
    off_duty: str = "clean"
    ramp_s: float = 0.0
    fresh_identities: bool = False
    attacker_prior_per_s: float = 0.0
    stolen_identities: int = 0

    @property
    def requests_per_s(self) -> float:
        """All that the attacker sends in the flood, its earlier traffic included."""
        return self.attacker_requests_per_s + self.attacker_prior_per_s

    @property
    def words(self) -> str:
        """What it sends, as the end of a sentence."""
        if not self.requests_per_s:
            return "nothing"
        count = self.attacker_identities
        senders = "a new identity each" if self.fresh_identities else f"{count:,} identities"
        parts = [f"{rounded(self.attacker_requests_per_s):,g} requests a second from {senders}"]
        if self.duty < 1:
            parts.append(f"attacking for {self.duty:.0%} of every {self.duty_period_s:,} s")
        if self.ramp_s:
            parts.append(f"after a ramp of {self.ramp_s:,.0f} s")
        if self.attacker_prior_per_s:
            parts.append(f"with {rounded(self.attacker_prior_per_s):,g} a second all along")
        if self.stolen_identities:
            parts.append(f"with {self.stolen_identities:,} stolen identities")
        return ", ".join(parts).replace(" 1 identities", " one identity")


NO_ATTACK = FloodStrategy(0, 0.0)


class Candidate(NamedTuple):
    """An admission policy by name, with those of its settings that are not the defaults."""

    policy: str
    settings: dict[str, Any]  # Fields of PolicyConfig.

    @property
    def flags(self) -> dict[str, Any]:
        return {"policy": self.policy} | self.settings

    @property
    def arguments(self) -> list[str]:
        """Its flags as they are typed."""
        return [f"--{flag}={value}".removesuffix(".0") for flag, value in self.flags.items()]

    @property
    def config(self) -> PolicyConfig:
        return PolicyConfig(**self.flags)


NO_ADMISSION_CONTROL = Candidate("none", {})


class Matchup(NamedTuple):
    """A defence, the device's rates for benign and for hostile images, and how those are sent.

    Without an attack, every principal is benign.
    """

    admission: Candidate
    ration: float | None
    benign: DeviceRates
    hostile: DeviceRates
    strategy: FloodStrategy

    @property
    def rates(self) -> RatesConfig:
        return RatesConfig(
            benign_offload=self.benign.sent,
            attacker_offload=self.hostile.sent,
            local_accuracy=self.benign.local_accuracy,
            cloud_accuracy=self.benign.cloud_accuracy,
            fallback_accuracy=self.benign.fallback_accuracy,
        )


class Load(NamedTuple):
    """What a matchup asks of the cloud and the devices, after any ration."""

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
    figures: Estimates
    settled: bool = True  # Otherwise even the longest run ended with its figures still growing.

    @property
    def benign_p99_ms(self) -> float:
        """For comparisons: infinite if it did not settle or none was served, 0 if none was sent."""
        p99_ms = self.figures.mean.p99_benign_ms
        if p99_ms is None or not self.settled:
            return math.inf if self.refused_benign or not self.settled else 0.0
        return p99_ms

    @property
    def refused_benign(self) -> float:
        return self.figures.mean.refused_benign or 0.0

    @property
    def row(self) -> Row:
        """Latencies that did not settle are left undefined, since any figure would be too low."""
        figures = self.figures.row
        growing = {} if self.settled else {key: None for key in figures if key.startswith("p99_")}
        parts = (self.strategy._asdict(), self.load._asdict(), figures, growing)
        return row(*parts, settled=self.settled)


def worst_of(trials: Sequence[TrialResult]) -> TrialResult:
    """The slowest trial, with each figure replaced by the worst that any of them reached."""
    slowest = max(trials, key=attrgetter("benign_p99_ms"))

    def worst_for(field: str) -> TrialResult:
        value = attrgetter(field)
        pick = min if field.endswith("accuracy_benign") else max
        return pick(
            (each for each in trials if value(each) is not None), key=value, default=slowest
        )

    load = {name: getattr(worst_for(f"load.{name}").load, name) for name in _LOADS}
    sources = {name: worst_for(f"figures.mean.{name}").figures for name in QueueFigures._fields}
    mean = QueueFigures(*(getattr(each.mean, n) for n, each in sources.items()))
    widths = QueueFigures(*(getattr(each.half_width, n, None) for n, each in sources.items()))
    figures = Estimates(mean, slowest.figures.half_width and widths)
    settled = all(each.settled for each in trials)
    return TrialResult(slowest.strategy, slowest.load._replace(**load), figures, settled)


def rounded(value: float) -> float:
    """`value` to three significant digits."""
    return float(f"{value:.3g}")
