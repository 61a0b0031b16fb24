"""What the device does with images behind each screen."""

from typing import NamedTuple

import numpy as np

import attacks
import hwmodel
import qes
from experiments import attackers
from experiments.classifiers import Classifier
from experiments.classifiers.calibration import routing_row
from experiments.detectors.detection import detect


class DeviceRates(NamedTuple):
    """Shares of some images, and the detector's mean energy. An unknown accuracy is NaN."""

    sent: float
    sent_flagged: float = 0.0  # These go to the lowest tier.
    flagged: float = 0.0
    detection_mj: float = 0.0
    local_accuracy: float = np.nan
    cloud_accuracy: float = np.nan  # This and the next are of the images that are sent.
    fallback_accuracy: float = np.nan

    @property
    def lowest_tier_share(self) -> float:
        return self.sent and self.sent_flagged / self.sent

    @property
    def accuracy(self) -> float:
        """If the cloud refuses nothing."""
        return (1 - self.sent) * self.local_accuracy + self.sent * self.cloud_accuracy

    def mixed(self, other: "DeviceRates", share: float) -> "DeviceRates":
        """Without accuracies, which do not mix so."""
        return DeviceRates(*(a + share * (b - a) for a, b in zip(self[:4], other[:4], strict=True)))


class ReferenceLabels(NamedTuple):
    """For clean images: the cloud's, and those that count as right."""

    cloud: np.ndarray
    right: np.ndarray


class Decisions(NamedTuple):
    """One entry for each image."""

    edge_label: np.ndarray
    sent: np.ndarray  # To the cloud.
    flagged: np.ndarray
    detection_mj: np.ndarray

    def outcome(self, answers: ReferenceLabels | None = None) -> DeviceRates:
        shares = (self.sent, self.sent & self.flagged, self.flagged, self.detection_mj)
        outcome = DeviceRates(*(float(each.mean()) for each in shares))
        if answers is None:
            return outcome
        routing = routing_row(self.sent, self.edge_label, *answers)
        # One that is None belongs to a route that no image took, and has no weight.
        return outcome._replace(
            local_accuracy=routing["edge_accuracy_when_local"] or 0.0,
            cloud_accuracy=routing["cloud_accuracy_when_offloaded"] or 0.0,
            fallback_accuracy=routing["edge_accuracy_when_offloaded"] or 0.0,
        )


class Device(NamedTuple):
    edge: attacks.Model
    gate: attacks.Gate
    cloud: Classifier  # Which answers what it sends.
    preprocessing: attacks.Defence
    detector: qes.Detector
    layer_pj: np.ndarray  # The energy of each of the detector's layers.

    def decisions(self, images: np.ndarray, runner: attackers.AttackRunner) -> dict[str, Decisions]:
        """Behind each of SCREENS, for 8-bit or float images."""

        def gated(transform: attacks.Transform | None) -> Decisions:
            pipeline = attacks.Pipeline(self.edge, [self.gate], defence=transform)
            judged, nothing = runner.judge(pipeline, images, images), np.zeros(len(images))
            offloaded = np.asarray(judged.offloaded[self.gate.name])
            return Decisions(np.asarray(judged.edge_label), offloaded, nothing > 0, nothing)

        plain = gated(None)
        detection = detect(self.detector, images if images.dtype == np.uint8 else 255 * images)
        detected = plain._replace(
            flagged=np.asarray(detection.adversarial),
            detection_mj=np.cumsum(self.layer_pj)[detection.exit_layer - 1] / hwmodel.PJ_PER_MJ,
        )
        return {
            "none": plain,
            "preprocessing": gated(self.preprocessing.transform),
            "detector_local": detected._replace(sent=detected.sent & ~detected.flagged),
            "detector_lowest_tier": detected,
        }
