"""95% confidence intervals."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_Z = 1.959964


def mean_interval(samples: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Over the last axis, the mean of what is not NaN and the half-width of Student's interval."""
    from scipy.special import stdtrit

    values = np.asarray(samples, np.float64)
    defined = ~np.isnan(values)
    count = defined.sum(axis=-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values.sum(axis=-1, where=defined) / count
        variance = np.square(values - mean[..., None]).sum(axis=-1, where=defined) / (count - 1)
        return mean, stdtrit(count - 1, 0.975) * np.sqrt(variance / count)


def with_intervals(samples: Mapping[str, Sequence | np.ndarray]) -> dict[str, Any]:
    """Each figure's mean and then, given two samples or more, its half-width as `_ci95`.

    What is undefined is None.
    """
    keys, table = list(samples), np.array(list(samples.values()), np.float64)
    if table.shape[-1] > 1:
        keys += [f"{key}_ci95" for key in samples]
        table = np.concatenate(mean_interval(table))
    values = table.ravel().tolist()
    return {key: x if math.isfinite(x) else None for key, x in zip(keys, values, strict=True)}


def rate_interval(rate: float, count: int) -> tuple[float, float]:
    """The ends of Wilson's interval for a rate over `count` trials. It holds at 0 and 1 too."""
    centre = rate + _Z**2 / (2 * count)
    reach = _Z * np.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    low, high = np.clip(np.array([centre - reach, centre + reach]) / (1 + _Z**2 / count), 0, 1)
    return float(low), float(high)
