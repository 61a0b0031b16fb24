"""Sliding windows over NHWC images, by padding, reshaping and slicing alone."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # Before and after, for the height and the width.
NO_PADDING: Padding = ((0, 0), (0, 0))


@jax.jit(static_argnames=("form", "stride"))  # Unjitted, `vmap` also fails on a NumPy array.
def in_one_batch(
    form: Callable[..., Array], images: Array, kernel: Array, stride: Pair | None = None
) -> Array:
    """`form(images, kernel)`, with any `stride`. Under `vmap`, the images still form one batch.

    XLA would transpose the operands of any product that gained an axis.
    """
    convolve = functools.partial(form, stride=stride) if stride else form
    merged = jax.custom_batching.custom_vmap(convolve)

    @merged.def_vmap
    def rule(size: int, mapped: Sequence[bool], images: Array, kernel: Array) -> tuple[Array, bool]:
        if mapped[1]:
            return jax.vmap(convolve, (0 if mapped[0] else None, 0))(images, kernel), True
        outputs = merged(jax.lax.collapse(images, 0, 2), kernel)
        return outputs.reshape(*images.shape[:2], *outputs.shape[1:]), True

    # `custom_vmap` has no reverse mode, which a gradient's own gradient needs.
    differentiable = jax.custom_jvp(lambda *both: merged(*both))
    differentiable.defjvp(functools.partial(jax.jvp, convolve))
    return differentiable(images, kernel)


def same_padding(shape: tuple[int, ...], size: tuple[int, ...], stride: Pair) -> Padding:
    """TensorFlow's SAME for images of this height and width: any odd pixel goes after."""
    height, width = jax.lax.padtype_to_pads(shape, size, stride, "SAME")
    return height, width


def output_size(images: Array, size: tuple[int, ...], stride: Pair) -> Pair:
    """How many rows and columns of windows of `size` fit into the images."""
    rows, columns = (
        (n - k) // s + 1 for n, k, s in zip(images.shape[1:], size, stride, strict=False)
    )
    return rows, columns


def taps(images: Array, size: tuple[int, ...], stride: Pair) -> list[Array]:
    """For each position in the window, row by row, the pixel that it covers at every output."""
    grid = cells(images, size, stride)
    rows, columns = output_size(images, size, stride)
    return [
        grid[:, y : y + rows, inner_y, x : x + columns, inner_x]
        for y, inner_y in (divmod(i, stride[0]) for i in range(size[0]))
        for x, inner_x in (divmod(j, stride[1]) for j in range(size[1]))
    ]


def gather_back(
    share: Callable[..., Array],
    outputs: Sequence[Array],
    size: tuple[int, ...],
    stride: Pair,
    shape: tuple[int, ...],
) -> Array:
    """The reverse of `taps`, for images of `shape`, without scattering.

    Each pixel sums `share(y, x, *outputs)` over the windows that cover it at position (y, x).
    """
    rows, columns = (-(-n // step) for n, step in zip(size, stride, strict=True))
    reach = ((rows - 1,) * 2, (columns - 1,) * 2)
    shifted = [taps(pad(each, reach), (rows, columns), (1, 1))[::-1] for each in outputs]

    def phase(inner_y: int, inner_x: int) -> Array:
        shares = [
            share(y, x, *(each[y // stride[0] * columns + x // stride[1]] for each in shifted))
            for y in range(inner_y, size[0], stride[0])
            for x in range(inner_x, size[1], stride[1])
        ]
        # A stride longer than the window skips some pixels.
        return functools.reduce(jnp.add, shares) if shares else jnp.zeros_like(phase(0, 0))

    by_row = [jnp.stack([phase(y, x) for x in range(stride[1])], 3) for y in range(stride[0])]
    grid = jnp.stack(by_row, 2)
    return resized(grid.reshape(len(grid), grid.shape[1] * stride[0], -1, grid.shape[-1]), shape)


def cells(images: Array, size: tuple[int, ...], stride: Pair) -> Array:
    """The part that windows of `size` cover, as [N, rows, stride, columns, stride, C]."""
    rows, columns = (
        (n - k) // s - (-k // s) for n, k, s in zip(images.shape[1:], size, stride, strict=False)
    )
    covered = resized(images, (rows * stride[0], columns * stride[1]))
    return covered.reshape(len(images), rows, stride[0], columns, stride[1], -1)


def resized(images: Array, shape: tuple[int, ...]) -> Array:
    """The images cut, or filled with zeros, to `shape`, at the bottom and the right."""
    return pad(images, ((0, shape[0] - images.shape[1]), (0, shape[1] - images.shape[2])))


def pad(images: Array, padding: Padding, value: float = 0.0) -> Array:
    """NHWC images with `value` added around their rows and columns."""
    widths = [(0, 0, 0), (*padding[0], 0), (*padding[1], 0), (0, 0, 0)]
    return jax.lax.pad(images, jnp.array(value, images.dtype), widths)
