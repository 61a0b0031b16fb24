"""Depthwise convolution for a CPU, where XLA's own is about ten times slower."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from experiments.classifiers.convolution.windows import Pair, gather_back, taps


def _forward(images: Array, kernel: Array, stride: Pair) -> Array:
    """Shifted multiply-adds, which XLA fuses into one pass. `kernel` is [H, W, channels]."""
    shifted = taps(images, kernel.shape[:2], stride)
    weights = kernel.reshape(len(shifted), -1)
    return functools.reduce(
        jnp.add, [tap * weight for tap, weight in zip(shifted, weights, strict=True)]
    )


def _backward(stride: Pair, inputs: tuple[Array, Array], gradient: Array) -> tuple:
    images, kernel = inputs
    shifted = taps(images, kernel.shape[:2], stride)
    by_kernel = jnp.stack([jnp.sum(tap * gradient, (0, 1, 2)) for tap in shifted]).reshape(
        kernel.shape
    )
    by_images = gather_back(
        lambda y, x, flowing: flowing * kernel[y, x],
        [gradient],
        kernel.shape[:2],
        stride,
        images.shape[1:3],
    )
    return by_images, by_kernel


depthwise = jax.custom_vjp(_forward, nondiff_argnums=(2,))
depthwise.defvjp(lambda x, k, stride: (_forward(x, k, stride), (x, k)), _backward)
