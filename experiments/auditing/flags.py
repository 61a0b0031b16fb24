"""The flags of `offgate audit`. Each class is one topic of its `--help`."""

import dataclasses
from pathlib import Path
from typing import Any

import attacks
from experiments import cloud, command, joint
from experiments.attackers.white_box import AttackConfig
from experiments.classifiers.cascades import ModelsConfig
from experiments.cloud.matchups import Candidate
from experiments.cloud.policies import SETTINGS
from experiments.common.flags import flag, model_flag
from experiments.hardware.pricing import HardwareConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefenceConfig(cloud.SearchConfig, cloud.FloodConfig):  # type: ignore[misc]
    """The deployed policy, and the limits that it must meet."""

    deployed_policy: str = flag("none", plugin=True, traced=True)
    """The admission policy that you run today, named as in --policy and set by the same flags."""
    max_p99_ms: float | None = flag(None, 0.001, 1e9)
    """Exit with status 3 if an attacker can push benign p99 latency over this, as deployed, or
    have more offloads refused than --max_refused allows."""
    max_offload: float | None = flag(None, 0, 1)
    """The same for the share of the flags' requests, the attackers' included, that is offloaded."""

    def defence(self, policy: str) -> joint.DefenceStack:
        """The defence that is `policy` with the flags' settings and ration, and no screen."""
        settings = {name: getattr(self, name) for name in SETTINGS}
        return joint.DefenceStack("none", Candidate(policy, settings), self.ration)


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
    """The confidence gate, and the defences to try before it."""

    gate: str = flag("margin", plugin=True)
    """The deployed gate: margin, max_softmax, entropy or your module:name."""
    threshold: float | None = flag(None, -1e30, 1e30, traced=True)
    """Its threshold as you deploy it. Without it, one is fitted to --offload_rate."""
    temperature: float | None = flag(None, *attacks.TEMPERATURE_BOUNDS, traced=True)
    """Its temperature. By default the model's own with --threshold, and otherwise fitted."""
    offload_rate: float = flag(0.46, 0.01, 0.99, traced=True)
    """Share of clean images that a fitted gate is set to offload."""
    preprocessing: str = flag("jpeg_75", plugin=True)
    """The preprocessing to try: jpeg_90, _75 or _50, bits_7, _6 or _5, noise_0.5, _1 or _2,
    median, resize_pad, squeeze or your module:name."""
    hardened_model: Any = model_flag()
    """An adversarially trained edge model to weigh against yours."""

    @property
    def given_temperature(self) -> float | None:
        """The temperature of saved scores, unless one is to be fitted."""
        return self.temperature or (None if self.threshold is None else 1.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoresConfig:
    """Saved scores, in place of models and images."""

    scores: Path | None = None
    """The edge model's logits or probabilities, a row for each input (.npy or .csv)."""
    cloud_scores: Path | None = None
    """The cloud model's scores for the same inputs."""
    labels: Path | None = None
    """Their true classes. With both, the report has accuracies."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(
    DefenceConfig,
    HardwareConfig,
    SamplesConfig,
    AttackConfig,
    GateConfig,
    ScoresConfig,
    ModelsConfig,
    command.Config,
):
    """Flags of offgate audit."""

    @property
    def is_demo(self) -> bool:
        return self.scores is None and self.images is None and self.dataset in (None, "demo")

    @property
    def image_flags(self) -> dict[str, Any]:
        """The flags on which the work on images depends: all but the queue's and the results'."""
        others = {"out", "overwrite", *(field.name for field in dataclasses.fields(DefenceConfig))}
        return {name: value for name, value in vars(self).items() if name not in others}

    def check_inputs(self) -> None:
        """Refuses flags for saved scores beside those for models and images."""
        with_scores, with_images = (
            ("cloud_scores", "labels"),
            ("images", "image_labels", "dataset", "edge_model", "cloud_model", "hardened_model"),
        )
        for name in with_scores if self.scores is None else with_images:
            if getattr(self, name) is not None:
                relation = "needs" if self.scores is None else "does not go with"
                raise ValueError(f"--{name} {relation} --scores")
