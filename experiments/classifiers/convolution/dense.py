"""Dense convolution for a CPU.

XLA's own is up to ten times slower on 3 channels than on 4, on large kernels, and for the input's
gradient inside a loop, and a hundred times slower on a map smaller than the kernel. So that gradient
is written as another forward convolution.
"""

import jax
import jax.numpy as jnp
from jax import Array

from experiments.classifiers.convolution import winograd
from experiments.classifiers.convolution.windows import Padding, Pair, cells, pad, resized, taps

Prepared = tuple[Array, Array]  # The kernel, as the forward and the backward pass want it.
_FEW_CHANNELS, _SMALL_SIDE = 4, 4


def lax_conv(
    images: Array, kernel: Array, stride: Pair, padding: Padding, dilation: Pair = (1, 1)
) -> Array:
    layout, groups = ("NHWC", "HWIO", "NHWC"), images.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        images, kernel, stride, padding, None, dilation, layout, groups
    )


def worth_preparing(kernel: Array) -> bool:
    wide = kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= 64
    return wide and jax.default_backend() == "cpu"


def prepare(side: int, kernel: Array, stride: Pair) -> Prepared:
    """For maps of this side. XLA would redo this work at each step of a loop."""
    if stride == (1, 1) and winograd.pays_when_prepared(side):
        return winograd.transform(kernel), winograd.transform(_reversed(kernel, stride))
    return kernel, _reversed(kernel, stride)


def _direct(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    if max(images.shape[1:3]) <= _SMALL_SIDE:
        return _by_patches(images, kernel, stride, padding)
    extra = -images.shape[-1] % _FEW_CHANNELS
    images = jnp.pad(images, ((0, 0), (0, 0), (0, 0), (0, extra)))
    return lax_conv(images, jnp.pad(kernel, ((0, 0), (0, 0), (0, extra), (0, 0))), stride, padding)


def _by_patches(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    """One matrix product with the patches, gathered along the width and then the height."""
    wide = jnp.concatenate(taps(pad(images, padding), (1, kernel.shape[1]), (1, stride[1])), -1)
    patches = jnp.concatenate(taps(wide, (kernel.shape[0], 1), (stride[0], 1)), -1)
    return patches @ kernel.reshape(-1, kernel.shape[3])


def _fastest(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    if kernel.ndim == 4 and stride == (1, 1) and winograd.pays(images, kernel):
        kernel = winograd.transform(kernel)
    if kernel.ndim == 3:
        return winograd.winograd(pad(images, padding), kernel)
    if images.shape[-1] <= _FEW_CHANNELS and kernel.shape[0] > 3:
        return _by_patches(images, kernel, stride, padding)
    return _direct(images, kernel, stride, padding)


def _reversed(kernel: Array, stride: Pair) -> Array:
    """Each position within a stride has its own part of the kernel, as a block of channels."""
    parts = cells(kernel.reshape(1, *kernel.shape[:2], -1), kernel.shape[:2], stride)[0]
    shape = (parts.shape[0], parts.shape[2], -1, kernel.shape[3])
    return parts.swapaxes(1, 2).reshape(shape)[::-1, ::-1].swapaxes(2, 3)


def _forward(
    images: Array, kernel: Array, prepared: Prepared | None, stride: Pair, padding: Padding
) -> Array:
    return _fastest(images, prepared[0] if prepared else kernel, stride, padding)


def _backward(stride: Pair, padding: Padding, inputs: tuple, gradient: Array) -> tuple:
    images, kernel, prepared = inputs
    by_kernel = jax.linear_transpose(lambda k: _direct(images, k, stride, padding), kernel)
    backward = prepared[1] if prepared else _reversed(kernel, stride)
    (top, bottom), (left, right) = padding
    rows, columns = (-(-size // step) - 1 for size, step in zip(kernel.shape, stride, strict=False))
    if stride == (1, 1):
        rest = (rows - top, rows - bottom), (columns - left, columns - right)
        return _fastest(gradient, backward, stride, rest), *by_kernel(gradient), None
    blocks = _fastest(gradient, backward, (1, 1), ((rows, rows), (columns, columns)))
    count, height, width, _ = blocks.shape
    spread = blocks.reshape(count, height, width, *stride, -1).swapaxes(2, 3)
    whole = spread.reshape(count, height * stride[0], width * stride[1], -1)
    return resized(whole[:, top:, left:], images.shape[1:3]), *by_kernel(gradient), None


dense = jax.custom_vjp(_forward, nondiff_argnums=(3, 4))
dense.defvjp(lambda x, k, p, *shape: (_forward(x, k, p, *shape), (x, k, p)), _backward)
