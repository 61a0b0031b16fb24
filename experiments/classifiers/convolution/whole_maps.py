"""A 3x3 convolution of a tiny map as one matrix, which leaves out the products with padding."""

import jax
import numpy as np
from jax import Array

LARGEST_SIDE = 2  # Every pixel of such a map reaches every other.
PADDING = ((1, 1), (1, 1))


def as_matrix(kernel: Array, side: int) -> Array:
    """What an HWIO kernel does to a square map under `PADDING`: [its outputs, its inputs]."""
    taps = np.arange(side) - np.arange(side)[:, None] + 1  # By the output's row, then the input's.
    by_pixels = kernel[taps[:, None, :, None], taps[:, None, :]]
    return by_pixels.transpose(0, 1, 5, 2, 3, 4).reshape(side * side * kernel.shape[3], -1)


def is_matrix(kernel: Array) -> bool:
    """Whether `kernel` came from `as_matrix`."""
    return kernel.ndim == 2


def multiply(images: Array, matrix: Array) -> Array:
    """Convolves NHWC images. The matrix leads, since XLA repacks the right factor at every call."""
    outputs = jax.lax.optimization_barrier(matrix @ images.reshape(len(images), -1).T)
    return outputs.T.reshape(*images.shape[:3], -1)
