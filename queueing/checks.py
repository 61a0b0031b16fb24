"""Checks of arguments, for as long as `jit` has not hidden their values."""

import math
from typing import Any

import jax
import numpy as np


def check_within(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Raises a ValueError unless `value` is traced, or all finite and from `low` to `high`."""
    if isinstance(value, jax.core.Tracer):
        return
    values = np.asarray(value)
    wrong = values[~(np.isfinite(values) & (values >= low) & (values <= high))]
    if wrong.size:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {allowed}, but is {wrong[0]:g}")
