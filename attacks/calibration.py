"""Temperature scaling (Guo et al., 2017) and the expected calibration error."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from attacks.checks import AnyArray, check_logits, check_temperature, check_within

TEMPERATURE_BOUNDS = (0.01, 100.0)
"""The lowest and the highest temperature that `fit_temperature` returns."""
_BISECTIONS = 26  # Narrows the bounds' logarithms to float32 resolution.


class TemperatureFit(NamedTuple):
    """The result of `fit_temperature`.

    Attributes:
      temperature: the number by which to divide the logits.
      at_bound: whether the best temperature lies at or beyond one of TEMPERATURE_BOUNDS.
    """

    temperature: Array
    at_bound: Array


def logits_from_probabilities(probabilities: ArrayLike) -> Array:
    """Logits with this softmax. An exact zero becomes the smallest float32, not minus infinity."""
    check_within("a probability", probabilities, 0, 1 + 1e-5)
    return jnp.log(jnp.maximum(probabilities, jnp.finfo(jnp.float32).tiny))


def fit_temperature(logits: AnyArray, targets: AnyArray) -> TemperatureFit:
    """Finds the temperature T that minimises the cross-entropy of softmax(logits / T).

    Cross-entropy is convex in 1/T, so bisecting on the sign of its slope always converges.

    Args:
      logits: [N, C], uncalibrated.
      targets: labels [N], or probabilities [N, C] from a calibrated copy of the same logits, whose
        temperature is then recovered.
    """
    check_logits(logits)
    if targets.ndim == 1:
        _check_labels(targets, logits)
    else:
        check_within("a target probability", targets, 0, 1 + 1e-5)
    return _fit_temperature(logits, targets)


@jax.jit
def _fit_temperature(logits: Array, targets: Array) -> TemperatureFit:
    if targets.ndim == 1:
        targets = jax.nn.one_hot(targets, logits.shape[1])
    chex.assert_equal_shape([logits, targets])
    logits = logits - logits.max(axis=1, keepdims=True)

    def too_cold(log_temperature: Array) -> Array:
        probabilities = jax.nn.softmax(logits / jnp.exp(log_temperature))
        return jnp.sum((probabilities - targets) * logits) > 0

    def halve(_: int, bounds: Array) -> Array:
        middle = bounds.mean()
        return bounds.at[jnp.where(too_cold(middle), 0, 1)].set(middle)

    widest = jnp.log(jnp.array(TEMPERATURE_BOUNDS))
    bounds = jax.lax.fori_loop(0, _BISECTIONS, halve, widest)
    return TemperatureFit(jnp.exp(bounds.mean()), jnp.any(bounds == widest))


def expected_calibration_error(
    logits: AnyArray, labels: AnyArray, temperature: ArrayLike = 1.0, bins: int = 15
) -> Array:
    """The ECE of `logits` [N, C] at `temperature`, against `labels` [N], from 0 to 1.

    Images are put in `bins` of equal width by their largest probability. The ECE is the gap between
    a bin's mean confidence and its accuracy, averaged with the bins' counts as weights.
    """
    check_logits(logits)
    _check_labels(labels, logits)
    check_temperature(temperature)
    check_within("bins", bins, 1, whole=True)
    return _calibration_error(logits, labels, temperature, bins)


def _check_labels(labels: AnyArray, logits: AnyArray) -> None:
    chex.assert_shape(labels, logits.shape[:1])
    check_within("a label", labels, 0, logits.shape[1] - 1, whole=True)


@jax.jit(static_argnames="bins")
def _calibration_error(logits: Array, labels: Array, temperature: ArrayLike, bins: int) -> Array:
    confidence = jax.nn.softmax(logits / temperature).max(axis=1)
    correct = logits.argmax(axis=1) == labels
    bin_index = jnp.clip(jnp.ceil(confidence * bins).astype(int) - 1, 0, bins - 1)
    gaps = jax.ops.segment_sum(confidence - correct, bin_index, bins)
    return jnp.abs(gaps).sum() / len(labels)
