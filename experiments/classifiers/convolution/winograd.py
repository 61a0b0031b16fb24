"""Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the multiplications."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.convolution.windows import in_one_batch, resized


def _transforms() -> tuple[np.ndarray, ...]:
    """For tiles, kernels and products in two dimensions: Toom-Cook at 0, ±1, ±2 and infinity."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])

    matrices = (np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T)
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices)


_TILE, _KERNEL, _PRODUCT = _transforms()
_LARGE_SIDE, _LARGEST_SIDE = 28, 112
_MANY_WEIGHTS = 256 * 512


def pays(images: Array, kernel: Array) -> bool:
    """Whether Winograd is faster here. Its transforms must be shared widely, and stay in cache."""
    inputs, outputs = kernel.shape[2:]
    wide = min(inputs, outputs) >= 48 and inputs * outputs >= 96 * 96
    return kernel.shape[:2] == (3, 3) and wide and _LARGE_SIDE <= images.shape[1] <= _LARGEST_SIDE


def pays_when_prepared(side: int) -> bool:
    """Whether it is faster on maps of this side if the kernel is transformed beforehand."""
    return side == 4 or 6 <= side <= _LARGEST_SIDE


def transform(kernel: Array) -> Array:
    """A 3x3 kernel in the form that `winograd` takes."""
    kernel = kernel.swapaxes(2, 3) if _leads(kernel) else kernel
    return jnp.matmul(_KERNEL, kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def is_transformed(kernel: Array) -> bool:
    """Whether `kernel` came from `transform`."""
    return kernel.ndim == 3


def _leads(kernel: Array) -> bool:
    """Whether it is a product's left factor, since XLA repacks the right one at every call."""
    return kernel.shape[-2] * kernel.shape[-1] >= _MANY_WEIGHTS


def winograd(padded: Array, transformed: Array) -> Array:
    """Convolves padded images with a `transform`ed kernel. It has no gradient of its own.

    Large images go one at a time, to stay in cache.
    """
    large = padded.shape[1] - 2 >= _LARGE_SIDE
    return in_one_batch(_one_at_a_time if large else _all_at_once, padded, transformed)


def _one_at_a_time(padded: Array, kernel: Array) -> Array:
    return jax.lax.map(lambda image: _all_at_once(image[None], kernel)[0], padded)


def _all_at_once(padded: Array, kernel: Array) -> Array:
    count, height, width = len(padded), padded.shape[1] - 2, padded.shape[2] - 2
    rows, columns = -(-height // 4), -(-width // 4)
    pixels = resized(padded, (4 * rows + 2, 4 * columns + 2))
    y, x, image, row, column = np.indices((6, 6, count, rows, columns)).reshape(5, 36, -1)
    # One gather, since XLA would compile a kernel for each of 36 slices.
    places = np.ravel_multi_index((image, 4 * row + y, 4 * column + x), pixels.shape[:3])
    cut = (
        jax.lax.collapse(pixels, 0, 3)
        .at[places]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
    cut = jax.lax.optimization_barrier(cut)  # Fused with the reshape, it would not be vectorised.
    tiles = jnp.matmul(_TILE, cut.reshape(36, -1)).reshape(cut.shape)
    products = (
        jax.lax.optimization_barrier(kernel @ tiles.mT).mT if _leads(kernel) else tiles @ kernel
    )
    outputs = jnp.matmul(_PRODUCT, products.reshape(36, -1)).reshape(4, 4, count, rows, columns, -1)
    whole = outputs.transpose(2, 3, 0, 4, 1, 5).reshape(count, 4 * rows, 4 * columns, -1)
    return whole[:, :height, :width]
