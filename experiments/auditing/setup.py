"""An audit's first stage: it checks the flags, loads the models and images, and sets the gates."""

from typing import NamedTuple

import numpy as np

import attacks
from experiments import classifiers, detectors
from experiments.attackers.own_defences import check_defence_name, defence_named
from experiments.attackers.white_box import WhiteBoxAttacks
from experiments.auditing.detector_costs import accelerator_for
from experiments.auditing.evidence import DeployedGate
from experiments.auditing.flags import Config
from experiments.auditing.gating import deployed_gate
from experiments.classifiers.calibration import offloads
from experiments.classifiers.cascades import Cascade, another_edge, prepare
from experiments.common import plugins, terminal
from experiments.common.rows import Row, row
from experiments.datasets import Batch
from experiments.detectors import any_kind
from experiments.hardware.pricing import Accelerator

DEMO_NOTICE = (
    "This is the demo: two small classifiers, trained on crops of scikit-image's "
    "photographs. Its figures say nothing about your pipeline; pass --dataset or --images for that."
)
_IMAGES_FOR_FOLDER_ACCURACY = 5000


class Setup(NamedTuple):
    """What every later stage starts from. They run side by side, so its arrays are read-only."""

    config: Config
    cascade: Cascade
    pgd: WhiteBoxAttacks
    accelerator: Accelerator
    gates: dict[str, attacks.Gate]  # The deployed one, and the built-in ones at its rate.
    deployed: DeployedGate
    offload_rate: float  # The deployed gate's, on validation images.
    test: Batch  # With the labels to attack: the true ones, or else the clean predictions.
    logits: np.ndarray  # The edge model's, on the test images.
    preprocessing: attacks.Defence
    detector: any_kind.AnyDetector | None  # None if it is still to be trained.
    warnings: list[str]
    hardened: classifiers.Classifier | None  # An edge model to weigh against the deployed one.

    @property
    def labels(self) -> np.ndarray | None:
        """The test images' true classes, if they have any."""
        return self.test.labels if self.cascade.dataset.class_names else None

    @property
    def gate(self) -> attacks.Gate:
        """The gate that --gate says is deployed."""
        return self.gates[self.deployed.name]

    @property
    def images_for_slow_attacks(self) -> int:
        """How many test images a slow attack gets by default: fewer for larger models."""
        framings = (
            model.preprocessing.framing for model in (self.cascade.edge, self.cascade.cloud)
        )
        side = max(each.image_size if each else self.test.images.shape[1] for each in framings)
        return int(np.clip(200 * (64 / side) ** 2, 20, 100 if self.config.is_demo else 200))

    @property
    def joint_images(self) -> int:
        """How many test images are attacked at every budget, and knowing each defence."""
        return min(self.config.joint_images or self.images_for_slow_attacks, len(self.test.images))

    @property
    def detector_images(self) -> int | None:
        """How many images the detector learns from, or None if it is already trained."""
        if self.detector is not None:
            return None
        count, side, *_ = self.cascade.dataset.train.images.shape
        usual = int(np.clip(2000 * (32 / side) ** 2, 200, 2000))
        return min(count, self.config.detector_images or usual)

    @property
    def row(self) -> Row:
        """The record of what was audited."""
        config, dataset = self.config, self.cascade.dataset
        return row(
            {"demo": config.is_demo, "data": dataset.description},
            {"labelled": bool(dataset.class_names)},
            self.cascade.facts,
            {} if config.images is None else _accuracies_on_all_splits(self.cascade),
            validation_images=classifiers.validation_images(dataset),
            detector_images=self.detector_images,
            joint_images=self.joint_images,
        )


def set_up(config: Config) -> Setup:
    """Checks every flag before any long work, and then loads and calibrates what is audited."""
    pgd = WhiteBoxAttacks.of(config)
    _check(config)
    if config.is_demo:
        terminal.say(DEMO_NOTICE)
    cascade = prepare(config, config.seed, cloud_gradients=config.worst_case_images != 0)
    images, labels = cascade.dataset.test.sample(config.test_images, config.seed)
    accelerator = accelerator_for(config, image_size=images.shape[1])
    preprocessing = defence_named("--preprocessing", config.preprocessing, images)
    detector, warnings = None, list[str]()
    if any_kind.is_function(config.detector) or not detectors.untrained_shape(config.detector):
        detector, warnings = any_kind.ready(config.detector, images)
    hardened = None
    if config.hardened_model not in (None, ""):
        hardened, facts = another_edge(config, "hardened", config.hardened_model, cascade)
        cascade = cascade._replace(facts=cascade.facts | facts)
    terminal.say("[1/6] Setting the gates")
    edge, dataset = cascade.edge, cascade.dataset
    validation = dataset.validation.sample(classifiers.validation_images(dataset), seed=0)
    held_out, truth = edge.logits(validation.images), validation.labels
    gate, deployed = deployed_gate(
        config, held_out, truth if dataset.class_names else None, edge.temperature
    )
    rate = (
        float(offloads(gate, held_out).mean()) if deployed.threshold_given else config.offload_rate
    )
    others = {
        name: attacks.fit_gate(name, held_out, gate.temperature, rate) for name in attacks.GATES
    }
    gates = {
        n: attacks.Gate(n, float(each.threshold), gate.temperature) for n, each in others.items()
    }
    logits = edge.logits(images)
    test = Batch(images, labels if cascade.dataset.class_names else logits.argmax(axis=1))
    for array in (*test, logits):
        array.flags.writeable = False
    gates |= {gate.name: gate}
    screens = (preprocessing, detector, warnings, hardened)
    return Setup(config, cascade, pgd, accelerator, gates, deployed, rate, test, logits, *screens)


def _check(config: Config) -> None:
    plugins.choose("--gate", config.gate, attacks.GATES)
    accelerator_for(config, image_size=1)
    detectors.check_bits(config.detector, config.bits)
    check_defence_name("--preprocessing", config.preprocessing)


def _accuracies_on_all_splits(cascade: Cascade) -> Row:
    """Each model's accuracy on the whole of a small folder, which its user may already know."""
    splits = (cascade.dataset.train, cascade.dataset.validation, cascade.dataset.test)
    labels = np.concatenate([split.labels for split in splits])
    if not cascade.dataset.class_names or len(labels) > _IMAGES_FOR_FOLDER_ACCURACY:
        return {}
    return {
        f"{role}_folder_accuracy": np.mean(
            np.concatenate([model.logits(split.images).argmax(axis=1) for split in splits])
            == labels
        )
        for role, model in (("edge", cascade.edge), ("cloud", cascade.cloud))
    }
