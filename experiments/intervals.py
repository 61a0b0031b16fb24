"""95% confidence intervals."""

import numpy as np

_Z = 1.959964


def mean_interval(samples: np.ndarray) -> tuple[float, float]:
    """The mean of the samples that are not NaN, and the half-width of Student's interval."""
    from scipy.special import stdtrit

    defined = np.asarray(samples, np.float64)[~np.isnan(samples)]
    count = len(defined)
    if count < 2:
        return float(defined[0]) if count else np.nan, np.nan
    return defined.mean(), stdtrit(count - 1, 0.975) * defined.std(ddof=1) / np.sqrt(count)


def rate_interval(rate: float, count: int) -> tuple[float, float]:
    """Wilson's interval, which stays honest at rates of 0 and 1."""
    centre = rate + _Z**2 / (2 * count)
    reach = _Z * np.sqrt(rate * (1 - rate) / count + _Z**2 / (4 * count**2))
    low, high = np.clip(np.array([centre - reach, centre + reach]) / (1 + _Z**2 / count), 0, 1)
    return float(low), float(high)
