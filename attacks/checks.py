"""Refuses arguments that would give a wrong result in silence. A traced value passes unread."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

AnyArray = Array | np.ndarray
_ROUNDING = 1e-5
_MOST_CHANNELS = 4


def check_images(images: AnyArray) -> None:
    """Raises ValueError unless `images` are floats in [0, 1], with their channels last."""
    if images.dtype.kind in "iub":
        raise ValueError(f"images must be floats in [0, 1], not {images.dtype}")
    if not images.size:
        raise ValueError("there are no images")
    if images.ndim == 4 and images.shape[1] == 3 and min(images.shape[2:]) > _MOST_CHANNELS:
        raise ValueError(f"images must be [N, H, W, C], but {images.shape} is [N, C, H, W]")
    if not isinstance(images, jax.core.Tracer):
        least, most = np.asarray(images).min(), np.asarray(images).max()
        if not -_ROUNDING <= least <= most <= 1 + _ROUNDING:
            raise ValueError(f"images must lie in [0, 1], but run from {least:.3g} to {most:.3g}")


def check_within(
    name: str, value: Any, low: float, high: float = math.inf, whole: bool = False
) -> None:
    """Raises a ValueError that names the first of the values that is not from `low` to `high`."""
    if isinstance(value, jax.core.Tracer):
        return
    values = np.asarray(value)
    valid = (values >= low) & (values <= high)
    if whole:
        valid &= values % 1 == 0
    if not valid.all():
        kind = "a whole number" if whole else "a number"
        limits = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {kind} {limits}, but is {values[~valid].flat[0]:g}")


def check_epsilon(epsilon: Any, most: float = 1) -> None:
    """Raises ValueError for a budget that is negative, NaN, or counted in 8-bit levels."""
    check_within("epsilon, for pixels in [0, 1],", epsilon, 0, most)


def check_temperature(temperature: Any) -> None:
    """Raises ValueError unless logits can be divided by `temperature`."""
    check_within("temperature", temperature, 1e-30, 1e30)


def check_logits(logits: AnyArray) -> None:
    """Raises ValueError unless `logits` are [N, C], and each row has a finite largest one."""
    if logits.ndim != 2 or not logits.size:
        raise ValueError(f"logits must be [N, C], but are {logits.shape}")
    if not isinstance(logits, jax.core.Tracer) and not np.isfinite(np.asarray(logits).max(1)).all():
        raise ValueError("logits must not hold NaN or infinity")
