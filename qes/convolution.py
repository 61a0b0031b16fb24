"""Convolutions with few channels, in the forms that XLA runs fastest."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_OUTPUTS_AT_FULL_SPEED = 32


def as_rows(inputs: Array) -> Array:
    """[..., H, W, C] as [..., H, W * C]: XLA vectorises only the last axis, and C is short."""
    return inputs.reshape(*inputs.shape[:-2], -1)


def patches(inputs: Array, size: int, padded: bool = True) -> Array:
    """The window round each output pixel: [..., H, W, C] to [..., H', W', size * size * C]."""
    reach = size // 2 * padded
    inputs = jnp.pad(inputs, [(0, 0)] * (inputs.ndim - 3) + [(reach, reach)] * 2 + [(0, 0)])
    height, width = (side - size + 1 for side in inputs.shape[-3:-1])
    offsets = [(top, left) for top in range(size) for left in range(size)]
    return jnp.concatenate([inputs[..., y : y + height, x : x + width, :] for y, x in offsets], -1)


def shifted_planes(inputs: Array, size: int, padded: bool = True) -> Array:
    """The `patches` of [N, H, W, C], as [size * size * C, N, H' * W'].

    With few channels they are three times as fast to cut and to multiply in this order.
    """
    reach = size // 2 * padded
    framed = jnp.pad(inputs.transpose(3, 0, 1, 2), [(0, 0)] * 2 + [(reach, reach)] * 2)
    framed = jax.lax.optimization_barrier(framed)  # Or it is transposed anew for every shift.
    height, width = (side - size + 1 for side in framed.shape[2:])
    shifted = [framed[..., y : y + height, x : x + width] for y, x in np.ndindex(size, size)]
    return jnp.concatenate(shifted).reshape(-1, len(inputs), height * width)


def planes(inputs: Array, kernel: Array) -> list[Array]:
    """The padded convolution of one image [H, W, C], as a plane [H, W] for each filter.

    It is written out term by term. XLA fuses the terms with whatever sums the planes, which for a
    small kernel is over twice as fast as `convolve`.
    """
    size, reach = len(kernel), len(kernel) // 2
    by_channel = _framed(inputs, reach, reach).transpose(2, 0, 1)
    height, width, _ = inputs.shape
    taps = [
        (by_channel[c, y : y + height, x : x + width], kernel[y, x, c])
        for c, y, x in np.ndindex(len(by_channel), size, size)
    ]
    return [
        functools.reduce(jnp.add, (window * weights[index] for window, weights in taps))
        for index in range(kernel.shape[-1])
    ]


def convolve(inputs: Array, kernel: Array, padded: bool = True) -> Array:
    """Convolves `inputs` [..., H, W, C] with an HWIO kernel of odd size, at stride 1."""
    return _convolve(inputs, kernel, len(kernel) // 2 * padded)


def _grouped(inputs: Array, kernel: Array, reach: int) -> Array:
    """Convolves with `reach` pixels of zero padding, a few neighbouring pixels at a time.

    XLA takes as long over 8 output channels as over 32. So the pixels of a group are treated as
    one, with all their channels, under a kernel that holds a shifted copy for each.
    """
    size, _, channels, filters = kernel.shape
    *batch, _, width, _ = inputs.shape
    group = min(4, max(1, _OUTPUTS_AT_FULL_SPEED // filters))
    output_width = width + 2 * reach - size + 1
    span, columns = -(-(group + size - 1) // group), -(-output_width // group)
    right = (columns + span - 1) * group - width - reach
    framed = _framed(inputs, reach, right)
    shifted = [
        jnp.pad(kernel, [(0, 0), (shift, span * group - size - shift), (0, 0), (0, 0)])
        for shift in range(group)
    ]
    outputs = jax.lax.conv_general_dilated(
        framed.reshape(-1, framed.shape[-3], columns + span - 1, group * channels),
        jnp.concatenate(shifted, -1).reshape(size, span, group * channels, -1),
        (1, 1),
        "VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest",
    )
    return outputs.reshape(*batch, -1, columns * group, filters)[..., :output_width, :]


def _framed(inputs: Array, reach: int, right: int) -> Array:
    """Pads [..., H, W, C] with zeros: `right` columns on the right, and `reach` on the other sides.

    XLA vectorises this form, and not `jnp.pad`.
    """
    *batch, _, width, channels = inputs.shape
    blank = jnp.zeros((*batch, reach, width * channels))
    rows = jnp.concatenate([blank, as_rows(inputs), blank], axis=-2)
    before, after = (jnp.zeros((*rows.shape[:-1], side * channels)) for side in (reach, right))
    return jnp.concatenate([before, rows, after], axis=-1).reshape(*rows.shape[:-1], -1, channels)


def _backward(reach: int, operands: tuple[Array, Array], gradient: Array) -> tuple:
    """The inputs' gradient as another convolution: in a loop, XLA's own is ten times slower."""
    inputs, kernel = operands
    by_kernel = jax.linear_transpose(lambda k: _grouped(inputs, k, reach), kernel)
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return _grouped(gradient, flipped, len(kernel) - 1 - reach), *by_kernel(gradient)


_convolve = jax.custom_vjp(_grouped, nondiff_argnums=(2,))
_convolve.defvjp(lambda x, k, reach: (_grouped(x, k, reach), (x, k)), _backward)
