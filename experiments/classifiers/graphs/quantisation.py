"""Quantised arithmetic with straight-through gradients, and ONNX's operators for it.

An integer that depends on the image is carried as a float, so that a gradient can pass. Rounding
has the identity's gradient, and saturation has none: it often stands for a ReLU.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from experiments.classifiers.graphs import layers


def straight_through(step: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """`step`, with the identity's gradient."""
    function = jax.custom_jvp(lambda x: step(x))  # Or it would also take the defaults of `step`.
    function.defjvp(lambda primals, tangents: (step(primals[0]), tangents[0]))
    return function


rounded = straight_through(jnp.round)


def _spread(values: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point as floats that broadcast against `x`."""
    values = np.float32(0) if values is None else values.astype(np.float32)
    if block_size and values.ndim:
        return values.take(np.arange(x.shape[axis]) // block_size, axis)
    if values.ndim == 1 and values.size > 1:
        return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return values.reshape(()) if values.size == 1 else values


def quantise(
    x: Array,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = np.uint8,
    saturate: int = 1,
    precision: int = 0,
) -> Array:
    """The nearest level to each value, among those of the zero point's type."""
    kind = output_dtype if zero is None else zero.dtype
    if not jnp.issubdtype(kind, jnp.integer):
        raise NotImplementedError("to floats of 8 bits or fewer")
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    levels = jnp.iinfo(kind)
    return rounded(jnp.clip(x / scale, levels.min - zero, levels.max - zero)) + zero


def dequantise(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Any = None,
) -> Any:
    """The real values of levels. NumPy's arrays stay NumPy's, so weights compile nothing."""
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    return (x.astype(np.float32) - zero) * scale


def dynamic_quantise(x: Array) -> list[Array]:
    """DynamicQuantizeLinear: 256 levels over the range of `x`, their scale and their zero point."""
    fixed = jax.lax.stop_gradient(x)
    low, high = jnp.minimum(fixed.min(), 0), jnp.maximum(fixed.max(), 0)
    scale = jnp.where(high > low, (high - low) / 255, 1)
    zero = jnp.round(-low / scale)
    # Nothing lies beyond this range, so no gradient is cut off.
    return [straight_through(lambda y: y.clip(0, 255))(rounded(x / scale) + zero), scale, zero]


_ONE = np.float32(1)


def integer_conv(x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **shape: Any) -> Array:
    """ConvInteger."""
    return layers.conv(dequantise(x, _ONE, x_zero), dequantise(w, _ONE, w_zero, axis=0), **shape)


def integer_matmul(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Array:
    """MatMulInteger."""
    return jnp.matmul(dequantise(a, _ONE, a_zero, axis=-2), dequantise(b, _ONE, b_zero, axis=-1))


def quantised_conv(*inputs: Any, **shape: Any) -> Array:
    """QLinearConv: the image, the kernel and the output with their scales, and then a bias."""
    x, kernel = dequantise(*inputs[:3]), dequantise(*inputs[3:6], axis=0)
    bias = inputs[8] if len(inputs) > 8 else None
    bias = None if bias is None else dequantise(bias, inputs[1] * inputs[4], axis=0)
    return quantise(layers.conv(x, kernel, bias, **shape), *inputs[6:8])


def quantised_matmul(*inputs: Any) -> Array:
    """QLinearMatMul."""
    product = jnp.matmul(dequantise(*inputs[:3], axis=-2), dequantise(*inputs[3:6], axis=-1))
    return quantise(product, *inputs[6:], axis=-2)


def quantised_gemm(*inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Array:
    """onnxruntime's QGemm, whose bias and output scale may be left out."""
    a, b = dequantise(*inputs[:3]), dequantise(*inputs[3:6], axis=1 - transB)
    bias, scale, zero = (*inputs[6:], None, None, None)[:3]
    y = jnp.matmul(a.T if transA else a, b.T if transB else b)
    y = alpha * (y if bias is None else y + dequantise(bias, inputs[1] * inputs[4], axis=-1))
    return y if scale is None else quantise(y, scale, zero)


def quantised_concat(scale: Any, zero: Any, *inputs: Any, axis: int) -> Array:
    """onnxruntime's QLinearConcat."""
    parts = [dequantise(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return quantise(jnp.concatenate(parts, axis), scale, zero)


def quantised(operator: Callable[..., Array], operands: int = 1) -> Callable[..., Array]:
    """onnxruntime's QLinear form of `operator`: a scale and a zero point follow each tensor."""

    def apply(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Array:
        real = [dequantise(*inputs[3 * n : 3 * n + 3]) for n in range(operands)]
        if channels_last:
            y = jnp.moveaxis(operator(jnp.moveaxis(real[0], -1, 1), **attributes), 1, -1)
        else:
            y = operator(*real, **attributes)
        return quantise(y, *inputs[3 * operands :])

    return apply
