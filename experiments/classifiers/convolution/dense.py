"""Dense convolution for a CPU.

XLA's own is several times slower on 3 channels than on 4, on few filters, and for the input's
gradient inside a loop, and a hundred times slower on a map smaller than the kernel.
"""

import jax
import jax.numpy as jnp
from jax import Array

from experiments.classifiers.convolution import whole_maps, winograd
from experiments.classifiers.convolution.colours import from_colours, to_colours
from experiments.classifiers.convolution.windows import (
    Padding,
    Pair,
    gather_back,
    in_one_batch,
    pad,
    resized,
    taps,
)

Prepared = tuple[Array, Array]  # The kernel, as the forward and the backward pass want it.
_CHANNEL_BLOCK, _SMALL_SIDE = 4, 4
_FILLED = ((12, 16), (16, 32))  # From so many filters, it is faster to fill them up to so many.
_MOST_COLOURS, _MOST_FILTERS_BY_PLANE = 3, 16
_SHORT_ROW, _MANY_CHANNELS = 7, 128  # XLA multiplies one row of outputs at a time.


def lax_conv(
    images: Array, kernel: Array, stride: Pair, padding: Padding, dilation: Pair = (1, 1)
) -> Array:
    """XLA's own convolution of NHWC images with an HWIO kernel."""
    layout, groups = ("NHWC", "HWIO", "NHWC"), images.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        images, kernel, stride, padding, None, dilation, layout, groups
    )


def worth_preparing(kernel: Array) -> bool:
    """Whether `prepare` speeds up this kernel: a wide 3x3 one, on a CPU."""
    wide = kernel.shape[:2] == (3, 3) and min(kernel.shape[2:]) >= 64
    return wide and jax.default_backend() == "cpu"


def prepare(side: int | None, kernel: Array, stride: Pair) -> Prepared:
    """The forward and backward kernels, which XLA would redo in a loop, for maps of this side.

    The side may be unknown. `suited` passes them over on images that they do not fit.
    """
    if stride == (1, 1) and side and side <= whole_maps.LARGEST_SIDE:
        matrix = whole_maps.as_matrix(kernel, side)
        return matrix, matrix.T
    if stride == (1, 1) and (side is None or winograd.pays_when_prepared(side)):
        return winograd.transform(kernel), winograd.transform(_reversed(kernel, stride))
    return kernel, _reversed(kernel, stride)


def suited(prepared: Prepared | None, images: Array, padding: Padding) -> Prepared | None:
    """`prepared`, unless it is a matrix for other maps, or for Winograd where that is slower."""
    _, height, width, channels = images.shape
    if prepared is None:
        return None
    if whole_maps.is_matrix(prepared[0]):
        fits = height == width and prepared[0].shape[1] == height * width * channels
        return prepared if fits and padding == whole_maps.PADDING else None
    slower = winograd.is_transformed(prepared[0]) and not winograd.pays_when_prepared(height)
    return None if slower else prepared


def _direct(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    inputs, outputs = kernel.shape[2:]
    side = max(images.shape[1:3])
    if side <= _SMALL_SIDE or (side <= _SHORT_ROW * stride[1] and inputs >= _MANY_CHANNELS):
        patches = jnp.concatenate(taps(pad(images, padding), kernel.shape[:2], stride), -1)
        return patches @ kernel.reshape(-1, outputs)
    more_inputs = -inputs % _CHANNEL_BLOCK
    more_outputs = next((most - outputs for least, most in _FILLED if least <= outputs < most), 0)
    images = jnp.pad(images, ((0, 0), (0, 0), (0, 0), (0, more_inputs)))
    kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, more_inputs), (0, more_outputs)))
    return lax_conv(images, kernel, stride, padding)[..., :outputs]


def _fastest(images: Array, kernel: Array, stride: Pair, padding: Padding) -> Array:
    if whole_maps.is_matrix(kernel):
        return in_one_batch(whole_maps.multiply, images, kernel)
    if winograd.is_transformed(kernel):
        return winograd.winograd(pad(images, padding), kernel)
    if stride == (1, 1) and winograd.pays(images, kernel):
        return winograd.winograd(pad(images, padding), winograd.transform(kernel))
    if kernel.shape[2] <= _MOST_COLOURS and kernel.shape[3] <= _MOST_FILTERS_BY_PLANE:
        return in_one_batch(from_colours, pad(images, padding), kernel, stride)
    return _direct(images, kernel, stride, padding)


def _reversed(kernel: Array, stride: Pair) -> Array:
    """What the gradient is convolved with or, under a stride, multiplied by."""
    if stride == (1, 1):
        return kernel[::-1, ::-1].swapaxes(2, 3)
    return kernel.reshape(-1, kernel.shape[3]).T


def _forward(
    images: Array, kernel: Array, prepared: Prepared | None, stride: Pair, padding: Padding
) -> Array:
    return _fastest(images, prepared[0] if prepared else kernel, stride, padding)


def _backward(stride: Pair, padding: Padding, inputs: tuple, gradient: Array) -> tuple:
    images, kernel, prepared = inputs
    by_kernel = jax.linear_transpose(lambda k: _direct(images, k, stride, padding), kernel)
    backward = prepared[1] if prepared else _reversed(kernel, stride)
    (top, bottom), (left, right) = padding
    rows, columns, channels, _ = kernel.shape
    reach = (top + images.shape[1], left + images.shape[2])
    if channels <= _MOST_COLOURS:
        whole = resized(in_one_batch(to_colours, gradient, kernel, stride), reach)
        return whole[:, top:, left:], *by_kernel(gradient), None
    if stride == (1, 1):
        rest = (rows - 1 - top, rows - 1 - bottom), (columns - 1 - left, columns - 1 - right)
        return _fastest(gradient, backward, stride, rest), *by_kernel(gradient), None

    def share(y: int, x: int, patches: Array) -> Array:
        return patches[..., (y * columns + x) * channels :][..., :channels]

    whole = gather_back(share, [gradient @ backward], (rows, columns), stride, reach)
    return whole[:, top:, left:], *by_kernel(gradient), None


dense = jax.custom_vjp(_forward, nondiff_argnums=(3, 4))
dense.defvjp(lambda x, k, p, *shape: (_forward(x, k, p, *shape), (x, k, p)), _backward)
