"""Checks of values, made before `jit` hides them. A traced value cannot be read, and passes."""

import jax
import numpy as np
from jax.typing import ArrayLike

AnyArray = jax.Array | np.ndarray
_ROUNDING = 1e-5


def check_range(name: str, values: ArrayLike, low: float, high: float) -> None:
    """Raises ValueError unless there are `values`, and all lie from `low` to `high`."""
    if isinstance(values, jax.core.Tracer):
        return
    concrete = np.asarray(values)
    if not concrete.size:
        raise ValueError(f"there are no {name}")
    if not low - _ROUNDING <= concrete.min() <= concrete.max() <= high + _ROUNDING:
        found = f"{concrete.min():.3g}" + f" to {concrete.max():.3g}" * (concrete.size > 1)
        raise ValueError(f"{name} must lie in [{low:g}, {high:g}], not {found}")


def check_scores(scores: ArrayLike, rank: int) -> None:
    """Raises ValueError unless `scores` are [N] or, for a `rank` of 2, [N, layers], without NaN."""
    if np.ndim(scores) != rank:
        wanted = "[N, layers]" if rank == 2 else "[N]"
        raise ValueError(f"scores must be {wanted}, not {np.shape(scores)}")
    check_range("scores", scores, -np.inf, np.inf)
