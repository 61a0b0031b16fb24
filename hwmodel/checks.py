"""Checks of arguments. Under `jit` or `vmap` a traced value cannot be read, and passes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

LARGEST_SIZE = 2**31 - 1


def concrete(tree: Any) -> bool:
    """Whether no leaf of `tree` is traced, so that its values can be read."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def check(name: str, value: Any, valid: Callable[[np.ndarray], Any], rule: str) -> None:
    """Raises a ValueError that names the first of the values that breaks the rule."""
    if not concrete(value):
        return
    values = np.asarray(value)
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a number, but is {value!r}")
    good = np.isfinite(values) & valid(values)
    if not good.all():
        raise ValueError(f"{name} {rule}, but is {values[~good].flat[0]:.12g}")


def check_share(name: str, value: Any) -> None:
    """Raises ValueError unless every value is from 0 to 1, but for rounding."""
    check(name, value, lambda x: (x >= 0) & (x <= 1 + 1e-6), "must be a share")


def check_amount(name: str, value: Any) -> None:
    """Raises ValueError unless every value is finite and at least 0."""
    check(name, value, lambda x: x >= 0, "must be at least 0")


def check_whole(name: str, value: Any, low: int = 1) -> None:
    """Raises ValueError unless every value is a whole number from `low` to LARGEST_SIZE."""

    def valid(values: np.ndarray) -> np.ndarray:
        return (values >= low) & (values <= LARGEST_SIZE) & (values == values.round())

    check(name, value, valid, f"must be a whole number from {low} to {LARGEST_SIZE:,}")
