"""What the device does with images behind each screen."""

from typing import NamedTuple

import numpy as np

import attacks
import hwmodel
from experiments import attackers
from experiments.classifiers import Classifier
from experiments.classifiers.calibration import routing
from experiments.cloud.matchups import DeviceRates
from experiments.detectors.any_kind import AnyDetector
from experiments.detectors.detection import detect


class ReferenceLabels(NamedTuple):
    """For each clean image, the cloud model's answer and the one that counts as right."""

    cloud: np.ndarray
    right: np.ndarray


class Decisions(NamedTuple):
    """What the device does with each image behind one screen."""

    edge_label: np.ndarray
    sent: np.ndarray  # To the cloud.
    flagged: np.ndarray
    detection_mj: np.ndarray

    def rates(self, reference: ReferenceLabels | None = None) -> DeviceRates:
        """Their means over the images, with accuracies if there is a `reference`."""
        shares = (self.sent, self.sent & self.flagged, self.flagged, self.detection_mj)
        rates = DeviceRates(*(float(each.mean()) for each in shares))
        if reference is None:
            return rates
        # A NaN belongs to a route that no image took, and has no weight.
        routes = routing(self.sent, self.edge_label, *reference)
        return rates._replace(
            local_accuracy=float(np.nan_to_num(routes.edge_accuracy_when_local)),
            cloud_accuracy=float(np.nan_to_num(routes.cloud_accuracy_when_offloaded)),
            fallback_accuracy=float(np.nan_to_num(routes.edge_accuracy_when_offloaded)),
        )


class Device(NamedTuple):
    """All that runs on the edge, and the cloud model that answers what it sends."""

    edge: attacks.Model
    gate: attacks.Gate
    cloud: Classifier
    preprocessing: attacks.Defence
    detector: AnyDetector
    layer_pj: np.ndarray  # The energy of each of the detector's layers.

    def decisions(self, images: np.ndarray, runner: attackers.AttackRunner) -> dict[str, Decisions]:
        """What it decides about 8-bit or float `images`, behind each of SCREENS."""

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
