"""ONNX's convolution, pooling, normalisation and resizing, on tensors with channels first."""

import math
import string
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.convolution import convolve, max_pool, prepare, worth_preparing


def ints(values: Any) -> tuple[int, ...]:
    """A tensor or an attribute that must not depend on the image, as Python's integers."""
    return tuple(map(int, np.asarray(values).ravel().tolist()))


class _Windows:
    """The windows of a convolution or a pooling, with every attribute's default filled in."""

    def __init__(
        self,
        x: Array,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        pads: Sequence[int] = (),
        dilations: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> None:
        self.rank = rank = len(kernel_shape)
        self.size: Any = tuple(kernel_shape)
        self.stride: Any = tuple(strides) or (1,) * rank
        self.dilation: Any = tuple(dilations) or (1,) * rank
        self.reach = [(n - 1) * step + 1 for n, step in zip(self.size, self.dilation, strict=True)]
        pads = pads or (0,) * 2 * rank
        self.padding: Any = tuple(zip(pads[:rank], pads[rank:], strict=True))
        if auto_pad.startswith("SAME"):
            kind = "SAME_LOWER" if auto_pad == "SAME_LOWER" else "SAME"
            same = jax.lax.padtype_to_pads(x.shape[2:], self.reach, self.stride, kind)
            self.padding = tuple(map(ints, same))

    def reduce(self, x: Array, start: float, operation: Any, padding: Any) -> Array:
        size, stride, dilation = ((1, 1, *each) for each in (self.size, self.stride, self.dilation))
        around = ((0, 0), (0, 0), *padding)
        return jax.lax.reduce_window(x, start, operation, size, stride, around, None, dilation)


def conv(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    **attributes: Any,
) -> Array:
    """Conv, in any number of dimensions."""
    return arranged_conv(x, bias, jnp.moveaxis(kernel, (0, 1), (-1, -2)), **attributes)


def arrange(kernel: Array, *, strides: Sequence[int] = (1, 1), **attributes: Any) -> list[Array]:
    """A Conv's kernel with its channels last, and its two prepared forms, which may be empty."""
    kernel = kernel.transpose(*range(2, kernel.ndim), 1, 0)
    if kernel.ndim == 4 and attributes.get("group", 1) == 1 and worth_preparing(kernel):
        return [kernel, *prepare(None, kernel, (strides[0], strides[1]))]
    return [kernel, *[kernel[:0]] * 2]


def arranged_conv(
    x: Array,
    bias: Array | None,
    kernel: Array,
    *prepared: Array,
    group: int = 1,
    kernel_shape: Any = None,  # It follows from the kernel.
    **attributes: Any,
) -> Array:
    """Conv from what `arrange` gives. Two dimensions take the forms that are fast on a CPU."""
    windows, images = _Windows(x, kernel.shape[:-2], **attributes), jnp.moveaxis(x, 1, -1)
    shape = windows.stride, windows.padding
    if windows.rank == 2:
        forms: Any = prepared if prepared and len(prepared[0]) else None
        y = convolve(images, kernel, *shape, windows.dilation, forms)
    else:
        axes = string.digits[: windows.rank]
        layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
        y = jax.lax.conv_general_dilated(
            images, kernel, *shape, None, windows.dilation, layout, group
        )
    return jnp.moveaxis(y if bias is None else y + bias, -1, 1)


def pool(
    average: bool,
    x: Array,
    *,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    **attributes: Any,
) -> Array:
    """AveragePool or MaxPool, in any number of dimensions."""
    x, windows = jnp.asarray(x, np.float32), _Windows(x, **attributes)
    extra = [0] * windows.rank
    rounds_up = ceil_mode and attributes.get("auto_pad", "NOTSET") == "NOTSET"
    for axis, (before, after) in enumerate(windows.padding if rounds_up else ()):
        # One more window, if part of the image is left over for it to start in.
        side, reach, stride = x.shape[2 + axis], windows.reach[axis], windows.stride[axis]
        steps = math.ceil((side + before + after - reach) / stride)
        steps -= steps * stride >= side + before
        extra[axis] = steps * stride + reach - (side + before + after)
    padding: Any = tuple((a, b + n) for (a, b), n in zip(windows.padding, extra, strict=True))
    if average and count_include_pad and max(extra) > 0 and max(windows.dilation) > 1:
        raise NotImplementedError(
            "with dilations, ceil_mode and count_include_pad, where ONNX and onnxruntime disagree"
        )
    if average:
        ones, around = np.ones((1, 1, *x.shape[2:]), np.float32), [(0, 0), (0, 0), *windows.padding]
        counted = jnp.asarray(np.pad(ones, around, constant_values=count_include_pad))
        counts = windows.reduce(counted, 0.0, jax.lax.add, [(0, n) for n in extra])
        return windows.reduce(x, 0.0, jax.lax.add, padding) / counts
    if windows.dilation == (1, 1):
        pooled = max_pool(x.transpose(0, 2, 3, 1), windows.size, windows.stride, padding)
        return pooled.transpose(0, 3, 1, 2)
    # `reduce_window` has no gradient for a dilated maximum.
    x = jax.lax.pad(x, np.float32(-np.inf), [(0, 0, 0)] * 2 + [(a, b, 0) for a, b in padding])
    for axis, (reach, stride) in enumerate(zip(windows.reach, windows.stride, strict=True), 2):
        starts = np.arange(0, x.shape[axis] - reach + 1, stride)
        taps = starts[:, None] + np.arange(0, reach, windows.dilation[axis - 2])
        x = jnp.take(x, taps, axis).max(axis + 1)
    return x


def _by_channel(values: Array, x: Array) -> Array:
    return values.reshape((-1,) + (1,) * (x.ndim - 2))


def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Array]:
    """BatchNormalization. Its training mode is how NFNet standardises its kernels."""
    running = []
    if training_mode:
        axes, stored = (0, *range(2, x.ndim)), (mean, var)
        mean, var = x.mean(axes), x.var(axes)
        running = [
            momentum * a + (1 - momentum) * b for a, b in zip(stored, (mean, var), strict=True)
        ]
    gain = scale / (var + epsilon) ** 0.5
    if spatial:
        mean, gain, bias = (_by_channel(each, x) for each in (mean, gain, bias))
    return [(x - mean) * gain + bias, *running]


def layer_norm(
    x: Array,
    scale: Any = 1.0,
    bias: Any = 0.0,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    centred: bool = True,
) -> list[Array]:
    """LayerNormalization with its mean and inverse deviation or, uncentred, RMSNormalization."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    mean = x.mean(axes, keepdims=True) * centred
    inverse = jax.lax.rsqrt(jnp.square(x - mean).mean(axes, keepdims=True) + epsilon)
    return [(x - mean) * inverse * scale + bias, mean, inverse]


def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int = 0,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    """GroupNormalization or, with a group for each channel, InstanceNormalization."""
    groups = x.reshape(len(x), num_groups or x.shape[1], -1)
    normal = layer_norm(groups, epsilon=epsilon)[0].reshape(x.shape)
    # Before opset 21 there is a scale for each group.
    scale, bias = (_by_channel(each.repeat(x.shape[1] // len(each)), x) for each in (scale, bias))
    return normal * scale + bias


def local_response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    """LRN."""
    offsets = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    near = (offsets >= -((size - 1) // 2)) & (offsets <= size // 2)
    sums = jnp.einsum("oc,nc...->no...", near.astype(np.float32), jnp.square(x))
    return x / (bias + alpha / size * sums) ** beta


def resize(
    x: Array,
    roi: Any = (),
    scales: Any = (),
    sizes: Any = (),
    *,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0.0,
    **interpolation: Any,
) -> Array:
    """Resize, as a product with one matrix for each axis."""
    axes, mode = axes or range(x.ndim), coordinate_transformation_mode
    sides = np.array([x.shape[axis] for axis in axes])
    scales = np.asarray(sizes) / sides if len(sizes) else np.asarray(scales, float)
    if len(sizes) and keep_aspect_ratio_policy != "stretch":
        scales[:] = scales.min() if keep_aspect_ratio_policy == "not_larger" else scales.max()
    counts = np.floor(sides * scales + (0.5 if len(sizes) else 0)).astype(int)
    cropping = mode == "tf_crop_and_resize"
    regions = np.reshape(roi, (2, -1)).T if cropping else [(0, 1)] * len(sides)
    inside: Any = True
    each_axis = zip(axes, sides.tolist(), counts.tolist(), scales, regions, strict=True)
    for axis, side, count, scale, region in each_axis:
        places = _source_places(mode, side, count, scale, region)
        if not np.array_equal(places, np.arange(side)):
            matrix = _interpolation(places, side, scale, **interpolation)
            x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ matrix, -1, axis)
        within = (places >= 0) & (places <= side - 1)
        inside = inside & np.moveaxis(np.array(within, ndmin=x.ndim), -1, axis)
    return jnp.where(inside, x, extrapolation_value) if cropping else x


def _source_places(mode: str, side: int, count: int, scale: float, region: Any) -> np.ndarray:
    """Where in the input each of an axis's `count` outputs lies."""
    steps = np.arange(count)
    centres = (steps + 0.5) / scale - 0.5
    share = steps / (count - 1) if count > 1 else np.full(count, 0.5)
    return {
        "half_pixel": centres,
        "half_pixel_symmetric": centres + side / 2 * (1 - count / (side * scale)),
        "pytorch_half_pixel": centres * (count > 1),
        "align_corners": share * (side - 1) * (count > 1),
        "asymmetric": steps / scale,
        "tf_half_pixel_for_nn": centres + 0.5,
        "tf_crop_and_resize": (region[0] + share * (region[1] - region[0])) * (side - 1),
    }[mode]


def _interpolation(
    places: np.ndarray,
    side: int,
    scale: float,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
) -> np.ndarray:
    """The weights [side, places] of an axis's inputs in each of its outputs."""
    narrowing, a = min(scale, 1) if antialias else 1, cubic_coeff_a
    reach = math.ceil(2 / narrowing) + 1
    taps = np.floor(places).astype(int) + np.arange(-reach, reach + 1)[:, None]
    gap = np.abs(taps - places) * narrowing
    if mode == "nearest":
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(nearest_mode, 0)
        upward = nearest_mode in ("ceil", "round_prefer_floor")
        weights = 1.0 * (taps == (np.ceil if upward else np.floor)(places + shift))
    elif mode == "linear":
        weights = np.maximum(1 - gap, 0)
    else:
        near, far = ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (gap - 1) * (gap - 2) ** 2
        weights = np.where(gap <= 1, near, far * (gap < 2))
    if exclude_outside:
        weights *= (taps >= 0) & (taps < side)
    matrix = np.zeros((side, len(places)), np.float32)
    np.add.at(matrix, (taps.clip(0, side - 1), np.arange(len(places))), weights / weights.sum(0))
    return matrix
