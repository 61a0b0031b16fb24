"""The models and images on which GateDrain's attacks are reproduced."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import attacks
from experiments import attackers, classifiers, datasets, sweeps
from experiments.attackers import Submission
from experiments.classifiers import Classifier, hub
from experiments.common.rows import Row
from experiments.datasets import Batch
from experiments.papers.flags import Config
from experiments.train_classifier import trained_once

EPSILON = 8 / 255
_CHECKPOINTS = {
    "edge": "timm/mobilenetv3_small_100.lamb_in1k",
    "surrogate": "timm/mobilenetv2_100.ra_in1k",
    "cloud": "timm/tf_efficientnetv2_s.in21k_ft_in1k",
}
_SIDE = 224  # Of the paper's edge model, and of the images that are attacked.
_HEAD_ONLY = {"head_only": True, "train_images": 10_000, "test_images": 1000}


class AttackScale(NamedTuple):
    """The models' training and the numbers of images and steps, for one value of --scale."""

    training: dict[str, dict[str, Any]]  # For each role, the flags of `train_classifier`.
    images: tuple[int, int, int, int]  # For each of ImageSplits' fields.
    universal_steps: int
    steps_with_eot: int  # Against a random preprocessing, where every step is spent 8 times.


SCALES = {
    "cpu": AttackScale(
        training={
            "edge": _HEAD_ONLY | {"image_size": _SIDE},
            "surrogate": _HEAD_ONLY | {"image_size": _SIDE},
            "cloud": _HEAD_ONLY | {"image_size": 160},
        },
        images=(1000, 250, 500, 250),
        universal_steps=200,
        steps_with_eot=8,
    ),
    "paper": AttackScale(
        training={
            "edge": {"image_size": _SIDE, "epochs": 20},
            "surrogate": {"image_size": _SIDE, "epochs": 20},
            "cloud": {"image_size": _SIDE, "epochs": 5, "learning_rate": 5e-4},
        },
        images=(7000, 1000, 2000, 1000),
        universal_steps=1000,
        steps_with_eot=40,
    ),
}


class ImageSplits(NamedTuple):
    """Disjoint parts of the official test set, but `test` is the first half of `held_out`."""

    training: np.ndarray  # This and the next are for the universal perturbation.
    validation: np.ndarray
    held_out: Batch
    test: Batch


def load(config: Config) -> tuple[dict[str, Classifier], ImageSplits]:
    """The edge, surrogate and cloud models, trained if the cache lacks them, and the images.

    Those are enlarged to the edge model's own size, at which they are attacked.
    """
    data = datasets.DataConfig(dataset="cifar100", data_dir=config.data_dir)
    dataset, scale = datasets.load(data), SCALES[config.scale]
    hub.fetch_ahead(_CHECKPOINTS.values())
    models = {
        role: trained_once(data, model=_CHECKPOINTS[role], **flags)
        for role, flags in scale.training.items()
    }
    training, validation, held_out, test = scale.images
    small, labels = dataset.test.sample(held_out + validation + training, config.seed)
    framing = models["edge"].preprocessing.framing
    assert framing is not None
    images = framing.pictures(small)
    _, *for_fitting = np.split(images, [held_out, held_out + validation])
    batches = (Batch(images[:count], labels[:count]) for count in (held_out, test))
    return models, ImageSplits(*reversed(for_fitting), *batches)


class Setting:
    """The models, images and seed of the attack experiments, and the ways to attack them."""

    def __init__(self, models: dict[str, Classifier], images: ImageSplits, config: Config) -> None:
        self.models, self.images = models, images
        self.seed, self.scale = config.seed, SCALES[config.scale]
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
