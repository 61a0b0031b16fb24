"""An audit's detector: where it comes from, what it flags, and the energy that it spends."""

import dataclasses
from collections.abc import Sequence

import numpy as np

import hwmodel
import qes
from experiments import detectors
from experiments.attackers import Submission
from experiments.classifiers.cascades import Cascade
from experiments.common import terminal
from experiments.common.checks import bounded
from experiments.common.rows import Row, row
from experiments.datasets import Batch
from experiments.detectors import detection
from experiments.hardware.pricing import Accelerator, HardwareConfig

_IMAGES_FOR_BOUNDARIES = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScreeningConfig(HardwareConfig):
    detector_images: int | None = bounded(None, 5)
    """Most training images for the detector: by default 2,000, and as few as 200 large ones."""


def training_images(config: ScreeningConfig, cascade: Cascade) -> int | None:
    """None for a detector that is already trained."""
    if detectors.untrained_shape(config.detector) is None:
        return None
    count, side, *_ = cascade.dataset.train.images.shape
    return min(count, config.detector_images or int(np.clip(2000 * (32 / side) ** 2, 200, 2000)))


def detector_for(
    config: ScreeningConfig, bits: int, cascade: Cascade, epsilon: float, seed: int
) -> qes.Detector:
    """A stored one as it is, or else one trained for this pipeline."""
    count, dataset = training_images(config, cascade), cascade.dataset
    if count is None:
        return detectors.load(config.detector).detector
    terminal.say(f"  Training it at {bits} bits on {count:,} images")
    images, labels = dataset.train.sample(count, seed)
    if not dataset.class_names:
        labels = cascade.edge.logits(images).argmax(axis=1)
    adversarial = detection.attacked_for_training(
        cascade.edge.model, Batch(images, labels), seed, detection.training_budgets(epsilon)
    )
    for_boundaries = dataset.validation.sample(_IMAGES_FOR_BOUNDARIES, seed).images
    shape = detectors.architecture(config.detector)
    return detection.train_detector(shape, bits, images, adversarial, for_boundaries, seed)


class Screening:
    """By attack, what the detector makes of the images that were sent."""

    def __init__(self, detector: qes.Detector, sent: Sequence[Submission], gate: str) -> None:
        self.gate, self.depth = gate, len(detector.layers)
        self.sent = {each.attack: each for each in sent}
        self.detections = {each.attack: detection.detect(detector, each.images) for each in sent}

    def offloaded(self, name: str) -> np.ndarray:
        return np.asarray(self.sent[name].judgement.offloaded[self.gate])

    def detection_rows(self) -> list[Row]:
        """With the shares that pass and have a changed label, and that pass and are offloaded."""
        rows, clean_labels = [], self.sent["none"].judgement.edge_label
        for name, each in self.detections.items():
            labels = self.sent[name].judgement.edge_label
            rows.append(
                row(
                    {"attack": name, "images": len(labels)},
                    detection.detection_row(self.detections["none"], each, self.depth),
                    evaded=np.mean(~each.adversarial & (labels != clean_labels[: len(labels)])),
                    passed_and_offloaded=self._flow(name).pass_rate,
                )
            )
        return rows

    def energy_rows(self, accelerator: Accelerator, hostile_share: float) -> list[Row]:
        """For the average request, when `hostile_share` of them are under each attack."""
        rows = []
        for name in self.sent:
            share, flow = 0.0 if name == "none" else hostile_share, self._flow(name)
            clean, attacked = (self.offloaded(each).mean() for each in ("none", name))
            undefended = (1 - share) * clean + share * attacked
            rows.append(
                row(
                    {"attack": name},
                    accelerator.detection_row(),
                    accelerator.system_row(self._flow("none"), flow, share),
                    sent_rate=flow.pass_rate,
                    undefended_energy_pj=undefended * accelerator.send_pj,
                )
            )
        return rows

    def _flow(self, name: str) -> hwmodel.Flow:
        """An image is transmitted if the detector passes it and the gate then offloads it."""
        each = self.detections[name]
        sent_on = ~each.adversarial & self.offloaded(name)
        return hwmodel.Flow(qes.exit_fractions(each, self.depth), np.mean(sent_on))
