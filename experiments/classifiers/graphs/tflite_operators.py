"""TFLite's operators on real values, mostly as the ONNX operators that they equal.

Each takes its node's options, as the schema names them, and then its inputs in order.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.graphs import layers
from experiments.classifiers.graphs.layers import ints
from experiments.classifiers.graphs.onnx_operators import OPERATORS as ONNX


def _windowed(function: Callable, options: Any, x: Array, *inputs: Any, **shape: Any) -> Array:
    """An ONNX convolution or pooling of NHWC images."""
    shape["strides"] = options.strideH, options.strideW
    shape["auto_pad"] = "VALID" if options.padding else "SAME_UPPER"
    return function(x.transpose(0, 3, 1, 2), *inputs, **shape).transpose(0, 2, 3, 1)


def _conv(order: tuple[int, ...], options: Any, x: Array, kernel: Array, bias: Any = None) -> Array:
    dilations = options.dilationHFactor, options.dilationWFactor
    return _windowed(layers.conv, options, x, kernel.transpose(order), bias, dilations=dilations)


def _pool(name: str, options: Any, x: Array) -> Array:
    size = options.filterHeight, options.filterWidth
    return _windowed(ONNX[name], options, x, kernel_shape=size)


def _dense(options: Any, x: Array, kernel: Array, bias: Any = None) -> Array:
    rows = x if options and options.keepNumDims else x.reshape(-1, kernel.shape[1])
    return jnp.matmul(rows, kernel.T) + (0 if bias is None else bias)


def _reduce(name: str, options: Any, x: Array, axes: Any) -> Array:
    return ONNX[name](x, axes, keepdims=options and options.keepDims, noop_with_empty_axes=1)


def _strided_slice(options: Any, x: Array, *bounds: Any) -> Array:
    index: list[Any] = []
    for axis, (start, end, step) in enumerate(zip(*map(ints, bounds), strict=True)):
        bit = 1 << axis
        stop = None if options.endMask & bit else end + start * options.offset
        if options.ellipsisMask & bit or options.newAxisMask & bit:
            index.append(... if options.ellipsisMask & bit else None)
        elif options.shrinkAxisMask & bit:
            index.append(0 if options.beginMask & bit else start)
        else:
            index.append(slice(None if options.beginMask & bit else start, stop, step))
    return x[tuple(index)]


def _slice(options: Any, x: Array, starts: Any, sizes: Any) -> Array:
    pairs = zip(ints(starts), ints(sizes), strict=True)
    return x[tuple(slice(start, None if size < 0 else start + size) for start, size in pairs)]


def _pad(mode: str, x: Array, widths: Any, value: Any = 0) -> Array:
    return ONNX["Pad"](x, np.transpose(widths), value, mode=mode)


def _gather(options: Any, x: Array, indices: Array) -> Array:
    if options.batchDims:
        raise NotImplementedError("with batch dimensions")
    return ONNX["Gather"](x, indices, axis=options.axis)


def _resize(mode: str, options: Any, x: Array, size: Any) -> Array:
    centred = "half_pixel" if options.halfPixelCenters else "asymmetric"
    places = "align_corners" if options.alignCorners else centred
    return layers.resize(
        x,
        sizes=size,
        axes=(1, 2),
        mode=mode,
        coordinate_transformation_mode=places,
        nearest_mode="floor" if places == "asymmetric" else "round_prefer_ceil",
    )


def _without_options(function: Callable) -> Callable:
    return lambda options, *inputs: function(*inputs)


_LIKE_ONNX = {
    **{name.upper(): name for name in ("Abs", "Add", "Div", "Exp", "Log", "Mul", "Neg", "Pow")},
    **{name.upper(): name for name in ("PRelu", "Relu", "Shape", "Sqrt", "Sub", "Tanh", "Tile")},
    "BROADCAST_TO": "Expand",
    "DEQUANTIZE": "Identity",
    "EXPAND_DIMS": "Unsqueeze",
    "GATHER_ND": "GatherND",
    "HARD_SWISH": "HardSwish",
    "LOG_SOFTMAX": "LogSoftmax",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "QUANTIZE": "Identity",
}
_REDUCTIONS = {"MEAN": "Mean", "SUM": "Sum", "REDUCE_MAX": "Max", "REDUCE_PROD": "Prod"}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _without_options(ONNX[other]) for name, other in _LIKE_ONNX.items()},
    **{name: functools.partial(_reduce, f"Reduce{kind}") for name, kind in _REDUCTIONS.items()},
    "AVERAGE_POOL_2D": functools.partial(_pool, "AveragePool"),
    "BATCH_MATMUL": lambda o, a, b: jnp.matmul(a.mT if o.adjX else a, b.mT if o.adjY else b),
    "CAST": lambda to, x: ONNX["Cast"](x, to=to),  # It has no options, and gets its type instead.
    "CONCATENATION": lambda o, *inputs: jnp.concatenate(inputs, o.axis),
    "CONV_2D": functools.partial(_conv, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": functools.partial(_conv, (3, 0, 1, 2)),
    "FILL": lambda o, shape, value: jnp.full(ints(shape), value),
    "FULLY_CONNECTED": _dense,
    "GATHER": _gather,
    "GELU": lambda o, x: jax.nn.gelu(x, bool(o and o.approximate)),
    "LEAKY_RELU": lambda o, x: jax.nn.leaky_relu(x, o.alpha),
    "MAX_POOL_2D": functools.partial(_pool, "MaxPool"),
    "MIRROR_PAD": lambda o, *inputs: _pad("symmetric" if o.mode else "reflect", *inputs),
    "PACK": lambda o, *inputs: jnp.stack(inputs, o.axis),
    "PAD": lambda o, *inputs: _pad("constant", *inputs),
    "PADV2": lambda o, *inputs: _pad("constant", *inputs),
    "RELU6": lambda o, x: jax.nn.relu6(x),
    "RELU_0_TO_1": lambda o, x: jnp.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda o, x: jnp.clip(x, -1, 1),
    "RESHAPE": lambda o, x, shape=None: x.reshape(ints(o.newShape if shape is None else shape)),
    "RESIZE_BILINEAR": functools.partial(_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": functools.partial(_resize, "nearest"),
    "REVERSE_V2": lambda o, x, axes: jnp.flip(x, ints(axes)),
    "RSQRT": lambda o, x: jax.lax.rsqrt(x),
    "SLICE": _slice,
    "SOFTMAX": lambda o, x: jax.nn.softmax(o.beta * x),
    "SPLIT": lambda o, axis, x: jnp.split(x, o.numSplits, ints(axis)[0]),
    "SQUARE": lambda o, x: x * x,
    "SQUARED_DIFFERENCE": lambda o, a, b: jnp.square(a - b),
    "SQUEEZE": lambda o, x: ONNX["Squeeze"](x, () if o.squeezeDims is None else o.squeezeDims),
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": lambda o, x, order: x.transpose(ints(order)),
    "UNPACK": lambda o, x: list(jnp.unstack(x, axis=o.axis)),
}
