"""Convolution and pooling of NHWC images, in the forms that XLA runs fastest on a CPU.

Measured against `lax.conv` and its own gradient, XLA's CPU kernels are about ten times slower for
3 channels than for 4, for depthwise kernels, and for a transposed convolution inside a loop.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # Before and after, for the height and the width.
_NONE: Padding = ((0, 0), (0, 0))


def convolve(
    images: Array,
    kernel: Array,
    stride: Pair = (1, 1),
    padding: Padding = _NONE,
    dilation: Pair = (1, 1),
) -> Array:
    """`kernel` is HWIO. With fewer input channels than the images have, it is grouped."""
    groups = images.shape[-1] // kernel.shape[2]
    depthwise = groups > 1 and groups == images.shape[-1] == kernel.shape[3]
    if jax.default_backend() != "cpu" or dilation != (1, 1) or (groups > 1 and not depthwise):
        return _lax_conv(images, kernel, padding, stride, dilation, groups)
    if depthwise:
        return _depthwise(_pad(images, padding), kernel[:, :, 0], stride)
    if kernel.shape[:2] == (1, 1):
        return _pad(images, padding)[:, :: stride[0], :: stride[1]] @ kernel[0, 0]
    if stride == (1, 1) and all(max(padding[i]) < kernel.shape[i] for i in (0, 1)):
        return _dense(images, kernel, padding)
    # Pixels of one stride become channels, and the convolution becomes one of stride 1.
    cells = _cells(_pad(images, padding), kernel.shape[:2], stride)
    kernel_cells = _cells(kernel.reshape(1, *kernel.shape[:2], -1), kernel.shape[:2], stride)
    folded_kernel = _fold_cells(kernel_cells)[0]
    return _dense(
        _fold_cells(cells),
        folded_kernel.reshape(*folded_kernel.shape[:2], -1, kernel.shape[3]),
        _NONE,
    )


def max_pool(images: Array, size: Pair, stride: Pair, padding: Padding = _NONE) -> Array:
    """By slicing, whose gradient is faster on a CPU than that of `lax.reduce_window`."""
    padded = _pad(images, padding, -jnp.inf)
    if size == stride:
        return _cells(padded, size, stride).max(axis=(2, 4))
    return functools.reduce(jnp.maximum, _taps(padded, size, stride))


def same_padding(shape: tuple[int, ...], size: tuple[int, ...], stride: Pair) -> Padding:
    """TensorFlow's SAME for images of this height and width: any odd pixel goes after."""
    height, width = jax.lax.padtype_to_pads(shape, size, stride, "SAME")
    return height, width


def _lax_conv(
    images: Array,
    kernel: Array,
    padding: Padding,
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        images, kernel, stride, padding, None, dilation, layout, groups
    )


def _dense_forward(images: Array, kernel: Array, padding: Padding) -> Array:
    extra = -images.shape[-1] % 4
    images = jnp.pad(images, ((0, 0), (0, 0), (0, 0), (0, extra)))
    return _lax_conv(images, jnp.pad(kernel, ((0, 0), (0, 0), (0, extra), (0, 0))), padding)


def _dense_backward(padding: Padding, inputs: tuple[Array, Array], gradient: Array) -> tuple:
    images, kernel = inputs
    transpose = jax.linear_transpose(lambda k: _dense_forward(images, k, padding), kernel)
    height, width = (
        (n - 1 - a, n - 1 - b) for n, (a, b) in zip(kernel.shape, padding, strict=False)
    )
    flipped = kernel[::-1, ::-1].swapaxes(2, 3)
    return _dense_forward(gradient, flipped, (height, width)), *transpose(gradient)


_dense = jax.custom_vjp(_dense_forward, nondiff_argnums=(2,))
_dense.defvjp(lambda x, k, padding: (_dense_forward(x, k, padding), (x, k)), _dense_backward)


def _depthwise_forward(images: Array, kernel: Array, stride: Pair) -> Array:
    """Shifted multiply-adds, which XLA fuses into one pass. `kernel` is [H, W, channels]."""
    taps = _taps(images, kernel.shape[:2], stride)
    weights = kernel.reshape(len(taps), -1)
    return functools.reduce(
        jnp.add, [tap * weight for tap, weight in zip(taps, weights, strict=True)]
    )


def _depthwise_backward(stride: Pair, inputs: tuple[Array, Array], gradient: Array) -> tuple:
    """Each position within a stride gets a convolution with the taps that land on it."""
    images, kernel = inputs
    taps = _taps(images, kernel.shape[:2], stride)
    by_kernel = jnp.stack([jnp.sum(tap * gradient, (0, 1, 2)) for tap in taps]).reshape(
        kernel.shape
    )
    rows, columns = (-(-n // step) - 1 for n, step in zip(kernel.shape, stride, strict=False))
    padded = _pad(gradient, ((rows, rows), (columns, columns)))

    def phase(y: int, x: int) -> Array:
        part = kernel[y :: stride[0], x :: stride[1]][::-1, ::-1]
        if part.size == 0:
            return jnp.zeros_like(padded[:, rows:, columns:])
        start = rows + 1 - part.shape[0], columns + 1 - part.shape[1]
        return _depthwise_forward(padded[:, start[0] :, start[1] :], part, (1, 1))

    cells = jnp.stack(
        [jnp.stack([phase(y, x) for x in range(stride[1])], 3) for y in range(stride[0])], 2
    )
    whole = cells.reshape(len(cells), cells.shape[1] * stride[0], -1, cells.shape[-1])
    return _resized(whole, images.shape[1:3]), by_kernel


_depthwise = jax.custom_vjp(_depthwise_forward, nondiff_argnums=(2,))
_depthwise.defvjp(lambda x, k, s: (_depthwise_forward(x, k, s), (x, k)), _depthwise_backward)


def _taps(images: Array, size: tuple[int, ...], stride: Pair) -> list[Array]:
    """For each position in the window, row by row, the pixel that it covers at every output."""
    cells = _cells(images, size, stride)
    rows, columns = (
        (n - k) // s + 1 for n, k, s in zip(images.shape[1:], size, stride, strict=False)
    )
    return [
        cells[:, y : y + rows, inner_y, x : x + columns, inner_x]
        for y, inner_y in (divmod(i, stride[0]) for i in range(size[0]))
        for x, inner_x in (divmod(j, stride[1]) for j in range(size[1]))
    ]


def _cells(images: Array, size: tuple[int, ...], stride: Pair) -> Array:
    """The part that windows of `size` cover, as [N, rows, stride, columns, stride, C]."""
    rows, columns = (
        (n - k) // s - (-k // s) for n, k, s in zip(images.shape[1:], size, stride, strict=False)
    )
    covered = _resized(images, (rows * stride[0], columns * stride[1]))
    return covered.reshape(len(images), rows, stride[0], columns, stride[1], -1)


def _fold_cells(cells: Array) -> Array:
    return cells.swapaxes(2, 3).reshape(len(cells), cells.shape[1], cells.shape[3], -1)


def _resized(images: Array, shape: tuple[int, ...]) -> Array:
    """Cut or filled with zeros, at the bottom and the right."""
    return _pad(images, ((0, shape[0] - images.shape[1]), (0, shape[1] - images.shape[2])))


def _pad(images: Array, padding: Padding, value: float = 0.0) -> Array:
    widths = [(0, 0, 0), (*padding[0], 0), (*padding[1], 0), (0, 0, 0)]
    return jax.lax.pad(images, jnp.array(value, images.dtype), widths)
