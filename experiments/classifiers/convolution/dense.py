"""Dense convolution for a CPU.

XLA's own is up to ten times slower on 3 channels than on 4, on large kernels, and for the input's
gradient inside a loop. So that gradient is written as another forward convolution.
"""

import jax
import jax.numpy as jnp
from jax import Array

from experiments.classifiers.convolution import winograd
from experiments.classifiers.convolution.windows import Padding, Pair, cells, pad, resized, taps

_FEW_CHANNELS = 4


def lax_conv(
    images: Array, kernel: Array, stride: Pair, padding: Padding, dilation: Pair = (1, 1)
) -> Array:
    layout, groups = ("NHWC", "HWIO", "NHWC"), images.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        images, kernel, stride, padding, None, dilation, layout, groups
    )


def _direct(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    extra = -images.shape[-1] % _FEW_CHANNELS
    images = jnp.pad(images, ((0, 0), (0, 0), (0, 0), (0, extra)))
    return lax_conv(images, jnp.pad(kernel, ((0, 0), (0, 0), (0, extra), (0, 0))), stride, padding)


def _forward(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    if stride == (1, 1) and winograd.pays(images, kernel):
        return winograd.winograd(pad(images, padding), kernel)
    if images.shape[-1] <= _FEW_CHANNELS and kernel.shape[0] > 3:
        # As one matrix product with the patches, gathered along the width and then the height.
        wide = jnp.concatenate(taps(pad(images, padding), (1, kernel.shape[1]), (1, stride[1])), -1)
        patches = jnp.concatenate(taps(wide, (kernel.shape[0], 1), (stride[0], 1)), -1)
        return patches @ kernel.reshape(-1, kernel.shape[3])
    return _direct(images, kernel, stride, padding)


def _backward(
    stride: Pair, padding: Padding, inputs: tuple[Array, Array], gradient: Array
) -> tuple:
    images, kernel = inputs
    by_kernel = jax.linear_transpose(lambda k: _direct(images, k, stride, padding), kernel)
    # Each position within a stride has its own part of the kernel, and becomes a block of channels.
    parts = cells(kernel.reshape(1, *kernel.shape[:2], -1), kernel.shape[:2], stride)[0]
    rows, columns = parts.shape[0], parts.shape[2]
    flipped = (
        parts.swapaxes(1, 2).reshape(rows, columns, -1, kernel.shape[3])[::-1, ::-1].swapaxes(2, 3)
    )
    (top, bottom), (left, right) = padding
    if stride == (1, 1):
        rest = (rows - 1 - top, rows - 1 - bottom), (columns - 1 - left, columns - 1 - right)
        return _forward(gradient, flipped, stride, rest), *by_kernel(gradient)
    blocks = _forward(gradient, flipped, (1, 1), ((rows - 1,) * 2, (columns - 1,) * 2))
    count, height, width, _ = blocks.shape
    spread = blocks.reshape(count, height, width, *stride, -1).swapaxes(2, 3)
    whole = spread.reshape(count, height * stride[0], width * stride[1], -1)
    return resized(whole[:, top:, left:], images.shape[1:3]), *by_kernel(gradient)


dense = jax.custom_vjp(_forward, nondiff_argnums=(2, 3))
dense.defvjp(lambda x, k, *shape: (_forward(x, k, *shape), (x, k)), _backward)
