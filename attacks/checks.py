"""Refuses images that would give a wrong result in silence."""

import jax
import numpy as np
from jax import Array

_ROUNDING = 1e-5


def check_images(images: Array) -> None:
    """Raises ValueError unless `images` are floats in [0, 1]. A traced range is not checked."""
    if images.dtype.kind in "iub":
        raise ValueError(f"images must be floats in [0, 1], not {images.dtype}")
    if not images.size:
        raise ValueError("there are no images")
    if not isinstance(images, jax.core.Tracer):
        least, most = np.asarray(images).min(), np.asarray(images).max()
        if not -_ROUNDING <= least <= most <= 1 + _ROUNDING:
            raise ValueError(f"images must lie in [0, 1], but run from {least:.3g} to {most:.3g}")
