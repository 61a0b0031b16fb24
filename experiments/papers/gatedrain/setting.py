"""The models and images on which GateDrain's attacks are reproduced."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import attacks
from experiments import attackers, classifiers, datasets, sweeps
from experiments.attackers import Submission
from experiments.classifiers import Classifier
from experiments.common.rows import Row
from experiments.datasets import Batch
from experiments.papers.flags import Config
from experiments.train_classifier import trained_once

EPSILON = 8 / 255
_FLAGS: dict[str, dict[str, Any]] = {
    "edge": {"model": "timm/mobilenetv3_small_100.lamb_in1k"},
    "surrogate": {"model": "timm/mobilenetv2_100.ra_in1k"},
    "cloud": {"model": "timm/tf_efficientnetv2_s.in21k_ft_in1k", "learning_rate": 5e-4},
}
# For each role, the side of its input and its epochs.
_SCALES = {
    "cpu": {"edge": (96, 4), "surrogate": (64, 2), "cloud": (64, 1)},
    "paper": {"edge": (224, 20), "surrogate": (224, 20), "cloud": (224, 5)},
}


class ImageSplits(NamedTuple):
    """Disjoint parts of the official test set, but `test` is the first half of `held_out`."""

    training: np.ndarray  # This and the next are for the universal perturbation.
    validation: np.ndarray
    held_out: Batch
    test: Batch


def load(config: Config) -> tuple[dict[str, Classifier], ImageSplits]:
    """The edge, surrogate and cloud models, trained if the cache lacks them, and the images."""
    data = datasets.DataConfig(dataset="cifar100", data_dir=config.data_dir)
    dataset = datasets.load(data)
    models = {
        role: trained_once(data, **_FLAGS[role], image_size=side, epochs=epochs)
        for role, (side, epochs) in _SCALES[config.scale].items()
    }
    images, labels = dataset.test.sample(10_000, config.seed)
    held_out, test = (Batch(images[:count], labels[:count]) for count in (2000, 1000))
    return models, ImageSplits(images[3000:], images[2000:3000], held_out, test)


class Setting:
    """The models, images and seed of the attack experiments, and the ways to attack them."""

    def __init__(self, models: dict[str, Classifier], images: ImageSplits, seed: int) -> None:
        self.models, self.images, self.seed = models, images, seed
        self.edge, self.gates = models["edge"], classifiers.gates(models["edge"])
        self.pipeline = attacks.Pipeline(self.edge.model, list(self.gates.values()))

    @functools.cached_property
    def clean(self) -> Submission:
        return self.runner().clean(self.pipeline, self.images.test.images)

    def runner(self, repeat: int = 0) -> attackers.AttackRunner:
        """A new runner. With one for each result, none depends on where a run resumed."""
        return attackers.AttackRunner(self.seed, stream=repeat)

    def threat(self, gate: str = "margin", **changes: Any) -> attackers.ThreatModel:
        """The paper's threat model for one gate, with any `changes` to its fields."""
        surrogate = self.models["surrogate"]
        own = surrogate.model, classifiers.gates(surrogate)[gate]
        threat = attackers.ThreatModel(self.edge.model, self.gates[gate], EPSILON, surrogate=own)
        return threat._replace(**changes)

    def send(
        self,
        name: str,
        threat: attackers.ThreatModel,
        pipeline: attacks.Pipeline | None = None,
        repeat: int = 0,
        **options: Any,
    ) -> Submission:
        """Runs the gate attack `name` on the test images, and judges them."""
        perturber = attackers.perturber(attackers.GATE_ATTACKS[name], threat, **options)
        return self.runner(repeat).submit(
            name, perturber, pipeline or self.pipeline, *self.images.test
        )

    def row(self, sent: Submission, gate: str = "margin") -> Row:
        return attackers.attack_row(self.clean, sent, gate, self.images.test.labels)

    def sweep(self, function: Callable[..., Row], points: Sequence[sweeps.Settings]) -> list[Row]:
        """`sweeps.over` for a function whose first argument is this setting."""
        return sweeps.over(functools.partial(function, self), points)
