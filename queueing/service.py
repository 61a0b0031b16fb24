"""Service times. Every law is a table of equally likely values, which is the fastest to draw."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import threefry
from queueing.checks import check_within
from queueing.clock import MAX_STEP_US

_QUANTILES = 2**14  # An exponential law is cut off at 10.4 means, and loses 0.002% of its mean.


def draw_service_us(key: Array, table_us: ArrayLike, count: int) -> Array:
    """Draws `count` service times from `table_us`, uniformly and with replacement."""
    table = jnp.asarray(table_us)
    return table[threefry.bits(key, (count,), jnp.uint32) % jnp.uint32(len(table))]


def service_from_samples(samples_ms: ArrayLike) -> np.ndarray:
    """Turns measured service times in milliseconds into a table of whole microseconds."""
    samples_us = np.asarray(samples_ms, np.float64).ravel() * 1000
    if not samples_us.size or not np.all((samples_us > 0) & (samples_us <= MAX_STEP_US)):
        raise ValueError(f"service times must be above 0 and at most {MAX_STEP_US // 1000:,} ms")
    return np.maximum(samples_us.round(), 1).astype(np.int32)


def gamma_service(mean_ms: float, cv: float) -> np.ndarray:
    """A table of service times in microseconds: evenly spaced quantiles of a gamma distribution.

    Args:
      mean_ms: its mean.
      cv: its standard deviation over its mean. 0 is deterministic, and 1 is exponential.
    """
    check_within("mean_ms", mean_ms, 0.001, MAX_STEP_US / 1000)
    check_within("cv", cv, 0)
    if cv == 0:
        return service_from_samples(np.full(_QUANTILES, mean_ms))
    from scipy.special import gammaincinv

    quantiles = gammaincinv(cv**-2, (np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    return service_from_samples(np.maximum(quantiles * (mean_ms / quantiles.mean()), 1e-3))
