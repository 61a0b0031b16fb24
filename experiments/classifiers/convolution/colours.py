"""A first layer's convolution, a plane for each colour: three channels cannot fill a vector.

Each barrier keeps a change of shape apart from its neighbour, which XLA would no longer vectorise.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.convolution.windows import Pair, cells, output_size


def from_colours(padded: Array, kernel: Array, stride: Pair) -> Array:
    """Convolves padded NHWC images with an HWIO kernel."""
    size, filters = kernel.shape[:2], kernel.shape[3]
    rows, columns = output_size(padded, size, stride)
    planes = jax.lax.optimization_barrier(cells(padded, size, stride).transpose(2, 4, 5, 0, 1, 3))
    shape = (kernel.shape[2], len(padded), rows, columns)

    def window(y: Array, x: Array) -> Array:
        start = (y % stride[0], x % stride[1], 0, 0, y // stride[0], x // stride[1])
        return jax.lax.dynamic_slice(planes, start, (1, 1, *shape))

    # One gather, since XLA would compile a kernel for each slice.
    patches = jax.lax.optimization_barrier(jax.vmap(window)(*np.indices(size).reshape(2, -1)))
    outputs = kernel.reshape(-1, filters).T @ patches.reshape(kernel[..., 0].size, -1)
    return jax.lax.optimization_barrier(outputs).T.reshape(-1, rows, columns, filters)


def to_colours(gradient: Array, kernel: Array, stride: Pair) -> Array:
    """The gradient of the padded images, as far as whole strides of them are covered."""
    size, (count, rows, columns, filters) = kernel.shape[:2], gradient.shape
    above, before = (-(-n // step) - 1 for n, step in zip(size, stride, strict=True))
    by_pixel = jax.lax.optimization_barrier(gradient).reshape(-1, filters)
    shares = jnp.inner(kernel.reshape(-1, filters), by_pixel)
    shares = shares.reshape(*kernel.shape[:3], count, rows, columns)
    shares = jnp.pad(shares, [(0, 0)] * 4 + [(above, above), (before, before)])
    rows, columns = rows + above, columns + before

    def phase(inner_y: int, inner_x: int) -> Array:
        shifted = [
            shares[y, x, :, :, above - y // stride[0] :, before - x // stride[1] :]
            for y in range(inner_y, size[0], stride[0])
            for x in range(inner_x, size[1], stride[1])
        ]
        nothing = jnp.zeros((kernel.shape[2], count, rows, columns), gradient.dtype)
        return functools.reduce(jnp.add, (each[..., :rows, :columns] for each in shifted), nothing)

    phases = jax.lax.optimization_barrier(jnp.stack([phase(*each) for each in np.ndindex(stride)]))
    grid = phases.reshape(*stride, *phases.shape[1:]).transpose(3, 4, 0, 5, 1, 2)
    return grid.reshape(count, rows * stride[0], columns * stride[1], -1)
