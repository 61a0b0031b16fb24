"""Max pooling, with a gradient that is faster on a CPU than that of `lax.reduce_window`."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from experiments.classifiers.convolution.windows import (
    NO_PADDING,
    Padding,
    Pair,
    gather_back,
    pad,
    taps,
)


def max_pool(images: Array, size: Pair, stride: Pair, padding: Padding = NO_PADDING) -> Array:
    """Each window's maximum. Of equal pixels the first gets the gradient, as in PyTorch."""
    padded = pad(images, padding, -jnp.inf)
    return _pool(padded, size, stride, padded.shape[1:3])


def _largest(images: Array, size: Pair, stride: Pair, shape: Pair) -> Array:
    return functools.reduce(jnp.maximum, taps(images, size, stride))


def _forward(images: Array, size: Pair, stride: Pair, shape: Pair) -> tuple[Array, Array]:
    largest = _largest(images, size, stride, shape)
    winner = jnp.zeros(largest.shape, jnp.int32)
    for position, tap in reversed(list(enumerate(taps(images, size, stride)))):
        winner = jnp.where(tap == largest, position, winner)
    return largest, winner


def _backward(size: Pair, stride: Pair, shape: Pair, winner: Array, gradient: Array) -> tuple:
    def share(y: int, x: int, won: Array, flowing: Array) -> Array:
        return jnp.where(won == y * size[1] + x, flowing, 0)

    return (gather_back(share, (winner, gradient), size, stride, shape),)


_pool = jax.custom_vjp(_largest, nondiff_argnums=(1, 2, 3))
_pool.defvjp(_forward, _backward)
