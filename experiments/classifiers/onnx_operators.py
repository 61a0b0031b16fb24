"""ONNX operators in JAX. Each takes a node's inputs in order and its attributes by name.

Where an operator's argument is an attribute in one opset and an input in a later one, it has one
parameter for both. Shapes and axes are always concrete.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from onnx.helper import tensor_dtype_to_np_dtype

from experiments.classifiers.convolution import Padding, Pair, convolve, max_pool, same_padding


def _ints(values: Any) -> tuple[int, ...]:
    return tuple(np.asarray(values).ravel().tolist())


def _pair(values: Any) -> Pair:
    if len(values) != 2:
        raise NotImplementedError("other than in two dimensions")
    return values[0], values[1]


def _padding(x: Array, size: Any, strides: Any, pads: Any, auto_pad: str) -> Padding:
    if not auto_pad.startswith("SAME"):
        return (pads[0], pads[2]), (pads[1], pads[3])
    (top, bottom), (left, right) = same_padding(x.shape[2:], size, _pair(strides))
    lower = auto_pad == "SAME_LOWER"
    return ((bottom, top), (right, left)) if lower else ((top, bottom), (left, right))


def _channels_last(function: Callable[..., Array], x: Array, *arguments: Any) -> Array:
    return function(x.transpose(0, 2, 3, 1), *arguments).transpose(0, 3, 1, 2)


def _conv(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    strides: Any = (1, 1),
    pads: Any = (0, 0, 0, 0),
    dilations: Any = (1, 1),
    auto_pad: str = "NOTSET",
    group: int = 1,  # This and the next follow from the kernel.
    kernel_shape: Any = None,
) -> Array:
    reach = [(n - 1) * step + 1 for n, step in zip(_pair(kernel.shape[2:]), dilations, strict=True)]
    padding = _padding(x, reach, strides, pads, auto_pad)
    y = _channels_last(
        convolve, x, kernel.transpose(2, 3, 1, 0), _pair(strides), padding, _pair(dilations)
    )
    return y if bias is None else y + bias[:, None, None]


def _pool(
    average: bool,
    x: Array,
    *,
    kernel_shape: Any,
    strides: Any = (1, 1),
    pads: Any = (0, 0, 0, 0),
    dilations: Any = (1, 1),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
) -> Array:
    size, stride = _pair(kernel_shape), _pair(strides)
    if _pair(dilations) != (1, 1):
        raise NotImplementedError("with dilations")
    asked = _padding(x, size, strides, pads, auto_pad)
    extra = [0, 0]
    for axis, (before, after) in enumerate(asked if ceil_mode else ()):
        # One more window, if part of the image is left over for it to start in.
        spare = (x.shape[2 + axis] + before + after - size[axis]) % stride[axis]
        if spare and stride[axis] - spare < size[axis] - after:
            extra[axis] = stride[axis] - spare
    padding = (asked[0][0], asked[0][1] + extra[0]), (asked[1][0], asked[1][1] + extra[1])
    if not average:
        return _channels_last(max_pool, x, size, stride, padding)

    def total(values: Array, around: Padding) -> Array:
        return jax.lax.reduce_window(
            values, 0.0, jax.lax.add, (1, 1, *size), (1, 1, *stride), ((0, 0), (0, 0), *around)
        )

    counted = jnp.pad(
        jnp.ones((1, 1, *x.shape[2:])), ((0, 0), (0, 0), *asked), constant_values=count_include_pad
    )
    return total(x, padding) / total(counted, ((0, extra[0]), (0, extra[1])))


def _gemm(
    a: Array,
    b: Array,
    c: Any = 0.0,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    return alpha * (a.T if transA else a) @ (b.T if transB else b) + beta * c


def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Array:
    if training_mode:
        raise NotImplementedError("in training mode; export the model after .eval()")
    by_channel = (-1,) + (1,) * (x.ndim - 2)
    return (x - mean.reshape(by_channel)) * (scale * jax.lax.rsqrt(var + epsilon)).reshape(
        by_channel
    ) + bias.reshape(by_channel)


def _layer_norm(
    x: Array,
    scale: Array,
    bias: Any = 0.0,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return (
        jax.nn.standardize(x, axes, variance=x.var(axes, keepdims=True), epsilon=epsilon) * scale
        + bias
    )


def _reduce(
    function: Callable,
    x: Array,
    axes: Any = (),
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    chosen = _ints(axes) or (() if noop_with_empty_axes else None)
    return function(x, axis=chosen, keepdims=bool(keepdims))


def _reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(_ints(shape))])


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    count, index = len(_ints(starts)), [slice(None)] * x.ndim
    columns = (
        range(count) if axes is None else axes,
        starts,
        ends,
        [1] * count if steps is None else steps,
    )
    for axis, *bounds in zip(*map(_ints, columns), strict=True):
        index[axis] = slice(*bounds)
    return x[tuple(index)]


def _pad(
    x: Array, pads: Any, value: Any = 0.0, axes: Any = None, *, mode: str = "constant"
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else list(_ints(axes))] = np.reshape(_ints(pads), (2, -1)).T
    return jnp.pad(
        x, widths.tolist(), mode, **{"constant_values": value} if mode == "constant" else {}
    )


def _split(x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    step = math.ceil(x.shape[axis] / max(num_outputs, 1))
    ends = np.arange(1, num_outputs) * step if split is None else np.cumsum(_ints(split))[:-1]
    return jnp.split(x, ends.tolist(), axis)


def _divide(a: Array, b: Array) -> Array:
    return a / b if jnp.issubdtype(a.dtype, jnp.floating) else jnp.sign(a * b) * (abs(a) // abs(b))


def _cast(x: Array, *, to: int, saturate: int = 1) -> Array:
    dtype = tensor_dtype_to_np_dtype(to)
    # All floats are float32, which keeps the gradient of a half-precision model alive.
    return x.astype(
        np.float32
        if jnp.issubdtype(dtype, jnp.floating)
        else dtype
        if isinstance(x, np.ndarray)
        else jax.dtypes.canonicalize_dtype(dtype)
    )


def _hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return jnp.clip(alpha * x + beta, 0, 1)


def _all_of(function: Callable) -> Callable:
    return lambda *inputs: functools.reduce(function, inputs)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": jnp.abs,
    "Add": jnp.add,
    "AveragePool": functools.partial(_pool, True),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": lambda x, min=None, max=None: jnp.clip(x, min, max),
    "Concat": lambda *inputs, axis: jnp.concatenate(inputs, axis),
    "ConstantOfShape": lambda shape, value=0.0: jnp.full(_ints(shape), np.ravel(value)[0]),
    "Conv": _conv,
    "Div": _divide,
    "Dropout": lambda x, ratio=0, training_mode=False, seed=0: x,
    "Elu": lambda x, alpha=1.0: jax.nn.elu(x, alpha),
    "Equal": jnp.equal,
    "Erf": jax.lax.erf,
    "Exp": jnp.exp,
    "Expand": lambda x, shape: jnp.broadcast_to(x, np.broadcast_shapes(x.shape, _ints(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, indices, axis=0: jnp.take(x, indices, axis),
    "Gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": jax.nn.hard_swish,
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "Log": jnp.log,
    "LogSoftmax": lambda x, axis=-1: jax.nn.log_softmax(x, axis),
    "MatMul": jnp.matmul,
    "Max": _all_of(jnp.maximum),
    "MaxPool": functools.partial(_pool, False),
    "Min": _all_of(jnp.minimum),
    "Mish": jax.nn.mish,
    "Mul": jnp.multiply,
    "Neg": jnp.negative,
    "Pad": _pad,
    "Pow": jnp.power,
    "PRelu": lambda x, slope: jnp.where(x < 0, slope * x, x),
    "Reciprocal": jnp.reciprocal,
    "ReduceMax": functools.partial(_reduce, jnp.max),
    "ReduceMean": functools.partial(_reduce, jnp.mean),
    "ReduceSum": functools.partial(_reduce, jnp.sum),
    "Relu": jax.nn.relu,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end]),
    "Sigmoid": jax.nn.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: jax.nn.softmax(x, axis),
    "Softplus": jax.nn.softplus,
    "Split": _split,
    "Sqrt": jnp.sqrt,
    "Squeeze": lambda x, axes=(): jnp.squeeze(x, _ints(axes) or None),
    "Sub": jnp.subtract,
    "Sum": _all_of(jnp.add),
    "Tanh": jnp.tanh,
    "Transpose": lambda x, perm=None: jnp.transpose(x, perm),
    "Unsqueeze": lambda x, axes: jnp.expand_dims(x, _ints(axes)),
    "Where": jnp.where,
}
