"""Fake quantisation: float arithmetic on the values that integers could hold."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

MIN_BITS, MAX_BITS = 2, 16
BIT_WIDTHS = (4, 6, 8, 12, 16)
"""The bit widths that RobustEdge studies."""
Bits = Array | int  # It may be traced, so that all widths share one compilation.


def weight_step(weights: Array, bits: Bits) -> Array:
    """The spacing of the grid for `weights` [..., outputs], as [outputs].

    The grid is signed and symmetric, and ends at each output channel's largest magnitude.
    """
    largest = jnp.abs(weights).max(axis=tuple(range(weights.ndim - 1)))
    return _step(largest, levels(bits) // 2)


def activation_step(ceiling: Array | float, bits: Bits) -> Array:
    """The spacing of an unsigned grid of 2^bits values from 0 to `ceiling`."""
    return _step(ceiling, levels(bits))


def quantise_weights(weights: Array, bits: Bits) -> Array:
    """Rounds `weights` [..., outputs] to multiples of `weight_step`.

    The gradient passes straight through the rounding.
    """
    return _to_grid(weights, weight_step(weights, bits))


def quantise_activations(values: Array, ceiling: Array | float, bits: Bits) -> Array:
    """Clips `values` to [0, ceiling], and rounds them to multiples of `activation_step`.

    The gradient passes straight through the rounding. The ceiling is given, and not taken from the
    batch, so that no image affects another.
    """
    inside = (values >= 0) & (values <= ceiling)  # Unlike clip, keeps the whole gradient at a tie.
    clipped = jnp.where(inside, values, jnp.clip(values, 0, ceiling))
    return _to_grid(clipped, activation_step(ceiling, bits))


def quantise_keeping_sums(kernel: Array, bits: Bits) -> Array:
    """Rounds `kernel` [k, k, I, O] as `quantise_weights` does, but carries each tap's error on.

    The sum over a filter's taps is then nearly kept, so one that ignores flat colour still does.
    With each weight rounded by itself, the picture's brightness leaks in, and at 8 bits that
    outweighs a small perturbation.
    """
    step = weight_step(kernel, bits)
    taps = (kernel / step).reshape(-1, *kernel.shape[2:])
    whole = jnp.diff(jnp.round(jnp.cumsum(taps, axis=0)), axis=0, prepend=0)
    # The largest weight fixes the grid, so no rounding error may move it.
    most = levels(bits) // 2
    whole = jnp.where(jnp.abs(taps) > most - 0.5, jnp.round(taps), jnp.clip(whole, -most, most))
    return _straight_through(kernel, whole.reshape(kernel.shape) * step)


def levels(bits: Bits) -> Bits:
    """The largest unsigned integer of so many bits. A width out of range is a ValueError."""
    widths = () if isinstance(bits, jax.core.Tracer) else np.ravel(bits)
    if not all(MIN_BITS <= width <= MAX_BITS for width in widths):
        raise ValueError(f"bits must be between {MIN_BITS} and {MAX_BITS}, not {bits}")
    return (1 << bits) - 1


def _step(largest: Array | float, count: Bits) -> Array:
    return jnp.where(largest > 0, largest, 1.0) / count


def _to_grid(values: Array, step: Array) -> Array:
    return _straight_through(values, jnp.round(values / step) * step)


def _straight_through(values: Array, rounded: Array) -> Array:
    # In this order the sum is exactly the grid value.
    return jax.lax.stop_gradient(rounded) + (values - jax.lax.stop_gradient(values))
