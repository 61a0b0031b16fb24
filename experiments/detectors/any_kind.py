"""What an attack or an audit needs of a detector, whether it is ours or the user's function."""

import jax
import numpy as np
from jax.tree_util import Partial

import attacks
import qes
from experiments.attackers.own_defences import own_detector
from experiments.common import plugins
from experiments.datasets import Images
from experiments.detectors import naming, stored

AnyDetector = qes.Detector | attacks.Suspicion


def is_function(text: str) -> bool:
    """Whether --detector names the user's function, and not a shape or a trained detector."""
    return plugins.is_own(text) and callable(plugins.imported("--detector", text, object))


def ready(text: str, images: Images) -> tuple[AnyDetector, list[str]]:
    """The trained detector or the function that --detector names, with any warnings about it."""
    if is_function(text):
        return own_detector(text, images)
    if naming.untrained_shape(text):
        raise ValueError(f"--detector={text} is only a shape; train it with offgate train_detector")
    return stored.load(text).detector, []


def suspicion_of(detector: AnyDetector) -> attacks.Suspicion:
    """The function of one image that is negative if `detector` passes it."""
    return Partial(qes.suspicion, detector) if isinstance(detector, qes.Detector) else detector


def depth_of(detector: AnyDetector) -> int:
    """How many exits `detector` has. A function has one."""
    return len(detector.layers) if isinstance(detector, qes.Detector) else 1


def detection_from(scores: np.ndarray) -> qes.Detection:
    """The decisions that follow from a detector function's `scores` [N]."""
    if count := np.count_nonzero(~np.isfinite(scores)):
        raise ValueError(f"--detector returns NaN or infinity for {count} of {len(scores)} images")
    return qes.Detection(*jax.device_put((scores, scores >= 0, np.ones(len(scores), np.int32))))
