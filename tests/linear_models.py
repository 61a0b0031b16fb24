"""Linear classifiers, whose best attacks have closed forms."""

import jax
import numpy as np
from jax.tree_util import Partial

from experiments.common.batching import to_float

KEY = jax.random.key(0)
_RNG = np.random.default_rng(1)
IMAGES = to_float(_RNG.integers(40, 216, (24, 6, 6, 3), dtype=np.uint8))  # No budget is clipped.
WEIGHTS = _RNG.normal(size=(108, 5)).astype(np.float32)


def _logits(weights, images):
    return jax.numpy.matmul(images.reshape(len(images), -1) - 0.5, weights, precision="highest")


MODEL = Partial(_logits, WEIGHTS)
LOGITS = np.asarray(MODEL(IMAGES))
LABELS = LOGITS.argmax(1)


def distances(dual_order, mask=True):
    """From each image to the nearest boundary: in L-infinity for order 1, and in L2 for 2."""
    gaps = LOGITS.max(1, keepdims=True) - LOGITS
    free = WEIGHTS.T * np.broadcast_to(np.atleast_3d(mask), IMAGES.shape[1:]).ravel()
    slopes = np.linalg.norm(free[LABELS][:, None] - free, dual_order, axis=2)
    return np.where(slopes > 0, gaps / np.maximum(slopes, 1e-9), np.inf).min(1)


def fooled(images):
    return np.asarray(MODEL(images)).argmax(1) != LABELS


def norms(images, order):
    return np.linalg.norm(np.reshape(images - IMAGES, (len(IMAGES), -1)), order, axis=1)
