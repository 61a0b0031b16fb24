"""ONNX operators in JAX. Each takes a node's inputs in order and its attributes by name.

Where an operator's argument is an attribute in one opset and an input in a later one, it has one
parameter for both. Shapes and axes are always concrete, and types arrive as NumPy's.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.graphs import layers, quantisation
from experiments.classifiers.graphs.layers import ints
from experiments.classifiers.graphs.quantisation import quantised, straight_through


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
    product = jnp.matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    return alpha * product + (beta and beta * c)


def _reducing(function: Callable) -> Callable[..., Array]:
    def reduce(
        x: Array, axes: Any = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        chosen = ints(axes) or (() if noop_with_empty_axes else None)
        return function(x, axis=chosen, keepdims=bool(keepdims)).astype(x.dtype)

    return reduce


def _extreme(function: Callable, largest: bool) -> Callable[..., Array]:
    """A maximum or a minimum that is defined for no elements too."""

    def reduce(x: Array, **options: Any) -> Array:
        if x.size or x.dtype.kind not in "bf":
            return function(x, **options)
        start = not largest if x.dtype == bool else -np.inf if largest else np.inf
        return function(x, initial=start, **options)

    return _reducing(reduce)


def _length(x: Array, **options: Any) -> Array:
    """The L2 norm, whose gradient at 0 is 0 as in PyTorch, and not NaN."""
    squares = jnp.sum(jnp.square(x), **options)
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def _unit_length(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    norm = _length(x, axis=axis, keepdims=True) if p == 2 else abs(x).sum(axis, keepdims=True)
    return x / jnp.where(norm == 0, 1, norm)


def _place_of(function: Callable) -> Callable[..., Array]:
    def find(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if not select_last_index:
            return function(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - function(jnp.flip(x, axis), axis, keepdims=bool(keepdims))

    return find


def _reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(ints(shape))])


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    count, index = len(ints(starts)), [slice(None)] * x.ndim
    axes, steps = range(count) if axes is None else axes, [1] * count if steps is None else steps
    for axis, start, end, step in zip(*map(ints, (axes, starts, ends, steps)), strict=True):
        side = x.shape[axis]
        index[axis] = slice(min(max(start, -side), side), min(max(end, -side - 1), side), step)
    return x[tuple(index)]


def _pad(x: Array, pads: Any, value: Any = 0, axes: Any = None, *, mode: str = "constant") -> Array:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else list(ints(axes))] = np.reshape(ints(pads), (2, -1)).T

    def filled(x: Array, value: Any, widths: np.ndarray) -> Array:  # A negative width cuts.
        value = jnp.asarray(value, x.dtype).reshape(())
        return jax.lax.pad(x, value, [(before, after, 0) for before, after in widths.tolist()])

    if mode == "constant":
        return filled(x, value, widths)
    return jnp.pad(filled(x, 0, widths.clip(max=0)), widths.clip(min=0).tolist(), mode)


def _split(x: Array, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Array]:
    step = math.ceil(x.shape[axis] / max(num_outputs, 1))
    ends = np.arange(1, num_outputs) * step if split is None else np.cumsum(ints(split))[:-1]
    return jnp.split(x, ends.clip(max=x.shape[axis]).tolist(), axis)


def _gather(x: Array, indices: Any, *, axis: int = 0) -> Array:
    if isinstance(x, np.ndarray) and isinstance(indices, np.ndarray):
        return x.take(indices, axis)
    return jnp.take(x, indices, axis)


def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    index: list[Any] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return jnp.asarray(x)[tuple(index)]


def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return jnp.asarray(x)[(*batches, *jnp.moveaxis(indices, -1, 0))]


def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    index = tuple(jnp.moveaxis(indices, -1, 0))
    places = jnp.asarray(x).at[index]
    if reduction == "mean":  # The old value counts as one.
        total, count = places.add(updates), jnp.ones_like(x).at[index].add(1)
        return total / count if _is_float(x) else total // count
    return getattr(places, {"none": "set", "mul": "multiply"}.get(reduction, reduction))(updates)


def _cumulative_sum(x: Array, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Array:
    return jax.lax.cumsum(x, ints(axis)[0] % x.ndim, bool(reverse)) - exclusive * x


def _depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (count, _, height, width), block = x.shape, (blocksize, blocksize)
    if mode == "DCR":
        spread = x.reshape(count, *block, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        spread = x.reshape(count, -1, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return spread.reshape(count, -1, height * blocksize, width * blocksize)


def _space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    count, height, width = len(x), x.shape[2] // blocksize, x.shape[3] // blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape(count, -1, height, blocksize, width, blocksize)
    return blocks.transpose(order).reshape(count, -1, height, width)


def _is_float(x: Any) -> bool:
    return jnp.issubdtype(getattr(x, "dtype", x), jnp.floating)


def _divide(a: Array, b: Array) -> Array:
    return a / b if _is_float(a) else jnp.sign(a) * jnp.sign(b) * (abs(a) // abs(b))


def _power(x: Array, exponent: Any) -> Array:
    if isinstance(exponent, np.ndarray) and exponent.ndim == 0 and exponent in (2, 3):
        return x ** int(exponent)  # Far faster than a power of floats.
    return jnp.power(x, exponent).astype(x.dtype)


_truncated = straight_through(jnp.trunc)


def _cast(x: Array, *, to: Any, saturate: int = 1, round_mode: str = "up") -> Array:
    if not (_is_float(to) and to.itemsize > 1) and to.kind not in "biu":
        raise NotImplementedError(f"to {to}")
    if _is_float(to):  # Half precision is not rounded, which is its straight-through form.
        return x.astype(np.float32)
    if isinstance(x, np.ndarray):
        return x.astype(to)
    if _is_float(x) and to in (np.uint8, np.int8):  # Levels, which stay floats.
        return _truncated(x)
    return x.astype(jax.dtypes.canonicalize_dtype(to))


def _dropout(x: Array, ratio: Any = 0.5, training_mode: Any = False, *, seed: int = 0) -> list:
    if training_mode and ratio:
        raise NotImplementedError("in training mode; export the model after .eval()")
    return [x, np.ones(x.shape, bool)]


def _softmax(function: Callable, x: Array, *, axis: int | None = None, opset: int = 13) -> Array:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    # Before that it spans every axis from `axis` on.
    return function(x, tuple(range((1 if axis is None else axis) % x.ndim, x.ndim)))


def _hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return jnp.clip(alpha * x + beta, 0, 1)


def _selu(x: Array, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Array:
    return gamma * jax.nn.elu(x, alpha)


def _all_of(function: Callable) -> Callable:
    return lambda *inputs: functools.reduce(function, inputs)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": jnp.abs,
    "Add": jnp.add,
    "And": jnp.logical_and,
    "ArgMax": _place_of(jnp.argmax),
    "ArgMin": _place_of(jnp.argmin),
    "AveragePool": functools.partial(layers.pool, True),
    "BatchNormalization": layers.batch_norm,
    "Cast": _cast,
    "CastLike": lambda x, like, **options: _cast(x, to=like.dtype, **options),
    "Ceil": straight_through(jnp.ceil),
    "Celu": lambda x, alpha=1.0: jax.nn.celu(x, alpha),
    "Clip": lambda x, min=None, max=None: jnp.clip(x, min, max),
    "Concat": lambda *inputs, axis: jnp.concatenate(inputs, axis),
    "ConstantOfShape": lambda shape, value=0.0: np.full(ints(shape), np.ravel(value)[0]),
    "Conv": layers.conv,
    "ConvInteger": quantisation.integer_conv,
    "Cos": jnp.cos,
    "CumSum": _cumulative_sum,
    "DepthToSpace": _depth_to_space,
    "DequantizeLinear": quantisation.dequantise,
    "Div": _divide,
    "Dropout": _dropout,
    "DynamicQuantizeLinear": quantisation.dynamic_quantise,
    "Einsum": lambda *inputs, equation: jnp.einsum(equation, *inputs),
    "Elu": lambda x, alpha=1.0: jax.nn.elu(x, alpha),
    "Equal": jnp.equal,
    "Erf": jax.lax.erf,
    "Exp": jnp.exp,
    "Expand": lambda x, shape: jnp.broadcast_to(x, np.broadcast_shapes(x.shape, ints(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Floor": straight_through(jnp.floor),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate == "tanh"),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "Greater": jnp.greater,
    "GreaterOrEqual": jnp.greater_equal,
    "GroupNormalization": layers.group_norm,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": jax.nn.hard_swish,
    "Identity": lambda x: x,
    "InstanceNormalization": layers.group_norm,
    "IsNaN": jnp.isnan,
    "LayerNormalization": layers.layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "Less": jnp.less,
    "LessOrEqual": jnp.less_equal,
    "Log": jnp.log,
    "LogSoftmax": functools.partial(_softmax, jax.nn.log_softmax),
    "LpNormalization": _unit_length,
    "LRN": layers.local_response_norm,
    "MatMul": jnp.matmul,
    "MatMulInteger": quantisation.integer_matmul,
    "Max": _all_of(jnp.maximum),
    "MaxPool": functools.partial(layers.pool, False),
    "Mean": lambda *inputs: sum(inputs) / len(inputs),
    "Min": _all_of(jnp.minimum),
    "Mish": jax.nn.mish,
    "Mod": lambda a, b, fmod=0: jnp.fmod(a, b) if fmod else jnp.mod(a, b),
    "Mul": jnp.multiply,
    "Neg": jnp.negative,
    "Not": jnp.logical_not,
    "Or": jnp.logical_or,
    "Pad": _pad,
    "Pow": _power,
    "PRelu": lambda x, slope: jnp.where(x < 0, slope * x, x),
    "QLinearConv": quantisation.quantised_conv,
    "QLinearMatMul": quantisation.quantised_matmul,
    "QuantizeLinear": quantisation.quantise,
    "Range": lambda start, limit, delta, stash_type=1: np.arange(
        start, limit, delta, dtype=start.dtype
    ),
    "Reciprocal": jnp.reciprocal,
    "ReduceL1": _reducing(lambda x, **options: jnp.sum(abs(x), **options)),
    "ReduceL2": _reducing(_length),
    "ReduceLogSumExp": _reducing(jax.nn.logsumexp),
    "ReduceMax": _extreme(jnp.max, largest=True),
    "ReduceMean": _reducing(jnp.mean),
    "ReduceMin": _extreme(jnp.min, largest=False),
    "ReduceProd": _reducing(jnp.prod),
    "ReduceSum": _reducing(jnp.sum),
    "ReduceSumSquare": _reducing(lambda x, **options: jnp.sum(x * x, **options)),
    "Relu": jax.nn.relu,
    "Reshape": _reshape,
    "Resize": layers.resize,
    "RMSNormalization": functools.partial(layers.layer_norm, centred=False),
    "Round": quantisation.rounded,
    "ScatterND": _scatter_nd,
    "Selu": _selu,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Sigmoid": jax.nn.sigmoid,
    "Sign": jnp.sign,
    "Sin": jnp.sin,
    "Size": lambda x: np.array(x.size),
    "Slice": _slice,
    "Softmax": functools.partial(_softmax, jax.nn.softmax),
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Sqrt": jnp.sqrt,
    "Squeeze": lambda x, axes=(): jnp.squeeze(x, ints(axes) or None),
    "Sub": jnp.subtract,
    "Sum": _all_of(jnp.add),
    "Swish": lambda x, alpha=1.0: x * jax.nn.sigmoid(alpha * x),
    "Tanh": jnp.tanh,
    "Tile": lambda x, repeats: jnp.tile(x, ints(repeats)),
    "Transpose": lambda x, perm=None: x.transpose(perm or range(x.ndim)[::-1]),
    "Trilu": lambda x, k=0, upper=1: (jnp.triu if upper else jnp.tril)(x, ints(k)[0]),
    "Unsqueeze": lambda x, axes: jnp.expand_dims(x, ints(axes)),
    "Where": jnp.where,
    "Xor": jnp.logical_xor,
}

# What onnxruntime.quantization writes in its own domain, com.microsoft.
ONNXRUNTIME_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: OPERATORS[name] for name in ("DequantizeLinear", "Gelu", "QuantizeLinear")},
    **{f"QLinear{name}": quantised(OPERATORS[name], operands=2) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": quantised(OPERATORS[name])
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    "QGemm": quantisation.quantised_gemm,
    "QLinearConcat": quantisation.quantised_concat,
    "QLinearWhere": lambda condition, *inputs: quantised(
        lambda a, b: jnp.where(condition, a, b), operands=2
    )(*inputs),
}
