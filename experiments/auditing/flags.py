"""The flags of `offgate audit`. Each class is one topic of its `--help`."""

import dataclasses

import numpy as np

from experiments import cloud, command, joint
from experiments.attackers.white_box import AttackConfig
from experiments.classifiers.cascades import ModelsConfig
from experiments.cloud.candidates import Candidate
from experiments.common.flags import flag
from experiments.hardware.pricing import HardwareConfig

_REQUESTS_IN_A_RUN = 25_000
_SHORTEST_S, _SHORTEST_WITH_AUTOSCALING_S, _LONGEST_S = 60, 600, 30_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefenceConfig(cloud.FloodConfig):
    """Defences, and the limits that the deployed one must meet."""

    duration_s: float | None = flag(None, 0.001, 1e9)  # type: ignore[assignment]
    """Simulated length of a run. By default that of 25,000 requests, and at least a minute."""
    preprocessing: str = "jpeg_75"
    """The preprocessing to try: jpeg_90, _75 or _50, bits_7, _6 or _5, noise_0.5, _1 or _2,
    median, resize_pad or squeeze."""
    deployed_policy: str = flag("none", plugin=True, traced=True)
    """The admission policy that you run today, named as in --policy and set by the same flags."""
    max_p99_ms: float | None = flag(None, 0.001, 1e9)
    """Exit with status 3 if an attacker can push benign p99 latency over this, as deployed."""
    max_offload: float | None = flag(None, 0, 1)
    """The same for the share of all requests, the attackers' included, that go to the cloud."""

    @property
    def run_s(self) -> float:
        """The length of a run: --duration_s, or its default."""
        requests_per_s = self.principals * self.requests_per_s + (self.attacker_requests_per_s or 0)
        shortest = _SHORTEST_WITH_AUTOSCALING_S if self.max_servers else _SHORTEST_S
        usual_s = round(np.clip(_REQUESTS_IN_A_RUN / requests_per_s, shortest, _LONGEST_S))
        return float(self.duration_s or usual_s + (self.warmup_s or 0))

    def defence(self, policy: str) -> joint.DefenceStack:
        """The defence that is `policy` with the flags' settings, and no screen."""
        names = [field.name for field in dataclasses.fields(cloud.PolicyConfig)]
        settings = {name: getattr(self, name) for name in names if name != "policy"}
        return joint.DefenceStack("none", Candidate(policy, settings))


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplesConfig:
    """How many images each stage takes."""

    test_images: int = flag(1000, 5)
    """Most test images to attack, and most validation images to choose a defence on."""
    worst_case_images: int | None = flag(None, 0)
    """Of those, how many every kind of attacker tries: 200, or as few as 20 large ones."""
    joint_images: int | None = flag(None, 1)
    """How many are attacked at every budget, and knowing each defence. The same by default."""
    detector_images: int | None = flag(None, 5)
    """Most training images for the detector: by default 2,000, and as few as 200 large ones."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class GateConfig:
    """The confidence gate."""

    gate: str = "margin"
    """The deployed gate: margin, max_softmax or entropy. All three are attacked."""
    offload_rate: float = flag(0.46, 0.01, 0.99, traced=True)
    """Share of clean images that each gate is set to offload."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(
    DefenceConfig,
    HardwareConfig,
    SamplesConfig,
    AttackConfig,
    GateConfig,
    ModelsConfig,
    command.Config,
):
    """Flags of offgate audit."""

    @property
    def is_demo(self) -> bool:
        return self.images is None and self.dataset in (None, "demo")
