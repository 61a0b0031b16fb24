"""Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the multiplications."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.convolution.windows import resized


def _transforms() -> tuple[np.ndarray, ...]:
    """For tiles, kernels and products in two dimensions: Toom-Cook at 0, ±1, ±2 and infinity."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])

    matrices = (np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T)
    return tuple(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices)


_TILE, _KERNEL, _PRODUCT = _transforms()
_LARGE_SIDE, _LARGEST_SIDE = 28, 112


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
    return jnp.matmul(_KERNEL, kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


def winograd(padded: Array, transformed: Array) -> Array:
    """Convolves padded images with a `transform`ed kernel. It has no gradient of its own.

    Large images go one at a time, to stay in cache.
    """
    large = padded.shape[1] - 2 >= _LARGE_SIDE
    return jax.vmap(_one_at_a_time if large else _one_image, (0, None))(padded, transformed)


def _one_image(padded: Array, kernel: Array) -> Array:
    height, width = (side - 2 for side in padded.shape[:2])
    rows, columns = -(-height // 4), -(-width // 4)
    pixels = resized(padded[None], (4 * rows + 2, 4 * columns + 2)).reshape(-1, padded.shape[2])
    y, x, row, column = np.indices((6, 6, rows, columns)).reshape(4, 36, -1)
    # One gather, since XLA would compile a kernel for each of 36 slices.
    places = (4 * row + y) * (4 * columns + 2) + 4 * column + x
    cut = pixels.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    tiles = jnp.matmul(_TILE, cut.reshape(36, -1))
    products = tiles.reshape(36, rows * columns, -1) @ kernel
    outputs = jnp.matmul(_PRODUCT, products.reshape(36, -1)).reshape(4, 4, rows, columns, -1)
    return outputs.transpose(2, 0, 3, 1, 4).reshape(4 * rows, 4 * columns, -1)[:height, :width]


_one_at_a_time = jax.custom_batching.sequential_vmap(_one_image)
