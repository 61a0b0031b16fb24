"""Fake quantisation: float arithmetic on the values that integers could hold."""

import jax
import jax.numpy as jnp
from jax import Array

MIN_BITS, MAX_BITS = 2, 16


def quantise_weights(weights: Array, bits: int) -> Array:
    """Signed and symmetric, with one scale for each output channel (the last axis)."""
    largest = jnp.abs(weights).max(axis=tuple(range(weights.ndim - 1)))
    return _to_grid(weights, largest, _levels(bits) // 2)


def quantise_activations(values: Array, ceiling: Array | float, bits: int) -> Array:
    """Unsigned, from 0 to a fixed `ceiling`, so that no image affects another."""
    inside = (values >= 0) & (values <= ceiling)  # Unlike clip, keeps the whole gradient at a tie.
    clipped = jnp.where(inside, values, jnp.clip(values, 0, ceiling))
    return _to_grid(clipped, ceiling, _levels(bits))


def _levels(bits: int) -> int:
    if not MIN_BITS <= bits <= MAX_BITS:
        raise ValueError(f"bits must be between {MIN_BITS} and {MAX_BITS}, not {bits}")
    return 2**bits - 1


def _to_grid(values: Array, largest: Array | float, levels: int) -> Array:
    step = jnp.where(largest > 0, largest, 1.0) / levels
    rounded = jnp.round(values / step) * step
    # In this order the straight-through sum is exactly the grid value.
    return jax.lax.stop_gradient(rounded) + (values - jax.lax.stop_gradient(values))
