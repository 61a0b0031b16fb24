"""Tells from a model's outputs whether they are logits or probabilities, and makes them logits."""

import jax.numpy as jnp
import numpy as np
from jax import Array

import attacks

KINDS = ("logits", "probabilities")
_TINY = np.finfo(np.float32).tiny
_SUM_TOLERANCE = 0.02  # Allows for half precision.
_COARSEST_STEP = 1 / 127  # Of quantised probabilities.


def kind_of(scores: np.ndarray) -> str | None:
    """Which of KINDS the scores [N, K] are. None if they lie in [0, 1] and do not sum to 1.

    A single column in [0, 1] is the second class's probability, and percentages are probabilities.
    """
    if not len(scores) or scores.min() < 0:
        return "logits"
    scores = scores / _whole(scores)
    if scores.max() > 1 + _SUM_TOLERANCE:
        return "logits"
    # In 8 bits, each of many small probabilities may be rounded down by half a step.
    step = np.diff(np.union1d(scores, [0.0])).min(initial=1)
    rounding = step * scores.shape[1] / 2 if step <= _COARSEST_STEP else 0
    excess = scores.sum(axis=1) - 1
    sums_to_1 = np.abs(excess).max() <= _SUM_TOLERANCE + rounding and excess.max() < 0.5
    return "probabilities" if scores.shape[1] == 1 or sums_to_1 else None


def to_logits(scores: np.ndarray, kind: str) -> np.ndarray:
    """Logits [N, classes] for a runtime's scores. One score z becomes two classes' (0, z)."""
    if kind == "logits":
        return np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    if scores.shape[1] == 1:
        odds = np.log(np.maximum(scores, _TINY)) - np.log(np.maximum(1 - scores, _TINY))
        return to_logits(odds, "logits")
    return np.log(np.maximum(_summing_to_1(scores / _whole(scores)), _TINY))


def traced_logits(scores: Array, kind: str) -> Array:
    """`to_logits` with a gradient, and without its care for rounded probabilities."""
    if kind == "probabilities":
        both = jnp.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
        return attacks.logits_from_probabilities(both)
    return jnp.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores


def _whole(scores: np.ndarray) -> int:
    in_percent = scores.shape[1] > 1 and np.allclose(scores.sum(axis=1), 100, rtol=_SUM_TOLERANCE)
    return 100 if in_percent else 1


def _summing_to_1(probabilities: np.ndarray) -> np.ndarray:
    """Rounded probabilities, with what they lack or exceed put on all but the two largest.

    A gate reads those two as the runtime gives them, whereas a softmax would rescale them.
    """
    rounded = np.abs(probabilities.sum(axis=1, keepdims=True) - 1) > 1e-4
    if not rounded.any():
        return probabilities
    rank = np.argsort(np.argsort(-probabilities, axis=1, kind="stable"), axis=1)
    leads = (rank < 2) & (probabilities > 0)
    lacking = np.maximum(1 - probabilities.sum(axis=1, keepdims=True), 0)
    rest = np.where(leads, 0, probabilities + lacking / probabilities.shape[1])
    left = np.maximum(1 - probabilities.sum(axis=1, keepdims=True, where=leads), 0)
    rest *= left / np.maximum(rest.sum(axis=1, keepdims=True), 1e-20)
    below_them = 0.999 * probabilities.min(axis=1, keepdims=True, where=leads, initial=1)
    return np.where(rounded & ~leads, np.minimum(rest, below_them), probabilities)
