"""Compares the source of a deployed model's gradients with its runtime, on real images."""

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy import special

from experiments.classifiers.classifier import Classifier
from experiments.classifiers.doubts import Observed
from experiments.common.batching import to_float

_IMAGES = 8
# How far an import's logits may lie from the runtime's, as a share of their own spread. Rounding
# that falls the other way in one quantised layer grows in the next, and a twin is another model.
_FLOAT_ERROR, _APPROXIMATE_ERROR = 0.05, 0.3
_SMALLEST_FLOAT, _SMALLEST_LEVEL = 1e-30, 1 / 256  # Smaller probabilities have lost their digits.
_STEP, _LEAST_FOLLOWING = 2 / 255, 0.85


def check(observed: Observed) -> str:
    """Says in words where the model's gradients come from, and how well that fits its runtime.

    Raises:
      ValueError: if it has no gradients, or none that can be trusted.
    """
    model, images = observed.model, to_float(observed.images[:_IMAGES])
    if model.deployed is None:
        return ""
    runtime, origin = model.deployed.runtime, model.deployed.gradients
    if origin == runtime.name:
        return f"gradients from {origin}"
    try:
        error = distance(model, images)
        found = f"{origin}, whose logits are {error:.2%} off on {len(images)} images"
        loose = not model.deployed.has_close_imitation
        if error <= (_APPROXIMATE_ERROR if loose else _FLOAT_ERROR):
            return f"gradients from {found}"
        # Integer kernels saturate on some processors, which no import imitates. The gradient often
        # still points the right way, and the runtime can tell.
        if loose and (share := _following(model, images)) >= _LEAST_FOLLOWING:
            return f"gradients from {found}, though the runtime follows them on {share:.0%}"
        raise ValueError(f"they would come from {found}")
    except ValueError as reason:
        raise ValueError(
            f"{observed.subject} has no gradients to trust: {reason}; name a float copy as "
            f"--{observed.prefix}twin, or use an attack without gradients, such as square"
        ) from None


def distance(model: Classifier, images: np.ndarray) -> float:
    """The distance between the backbone's logits and the runtime's, over the latter's spread."""
    assert model.deployed is not None
    inputs = model.preprocessing.deployed_inputs(images)
    theirs = model.deployed.logits(model.preprocessing, images)
    with jax.default_matmul_precision("highest"):
        ours = np.asarray(_apply(model.backbone, inputs))
    if ours.shape != theirs.shape:
        raise ValueError(f"its twin has {ours.shape[1]} classes, and it has {theirs.shape[1]}")
    if model.deployed.kind == "probabilities":
        floor = np.log(_SMALLEST_LEVEL if model.deployed.runtime.approximate else _SMALLEST_FLOAT)
        ours, theirs = (special.log_softmax(x, axis=1).clip(min=floor) for x in (ours, theirs))
    ours, theirs = (each - each.mean(axis=1, keepdims=True) for each in (ours, theirs))
    return float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) + 1e-12))


def _following(model: Classifier, images: np.ndarray) -> float:
    """The share of images on which a step along the gradient raises the runtime's top logit."""
    logits = np.asarray(model.batch_logits(images))
    lead = (logits.argmax(axis=1)[:, None] == np.arange(logits.shape[1])) - 1 / logits.shape[1]
    step = _STEP * np.sign(_gradient(images, model.in_jax, lead))
    up, down = (model.batch_logits((images + each).clip(0, 1)) for each in (step, -step))
    return float(np.mean(np.sum((up - down) * lead, axis=1) > 0))


@jax.jit
def _apply(backbone: Partial, inputs: np.ndarray) -> Array:
    return backbone(inputs)


_gradient = jax.jit(jax.grad(lambda images, model, weights: (model(images) * weights).sum()))
