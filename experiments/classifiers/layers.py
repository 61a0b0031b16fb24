"""Convolution with batch norm, in the forms that XLA runs fastest on a CPU."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_EPSILON = 1e-5


def _convolve(images: Array, kernel: Array) -> Array:
    # XLA's CPU kernel is ten times slower on 3 input channels than on 4.
    extra = -images.shape[-1] % 4
    images = jnp.pad(images, ((0, 0), (0, 0), (0, 0), (0, extra)))
    kernel = jnp.pad(kernel, ((0, 0), (0, 0), (0, extra), (0, 0)))
    return jax.lax.conv_general_dilated(
        images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _convolve_backward(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    images, kernel = inputs
    (kernel_gradient,) = jax.linear_transpose(lambda k: _convolve(images, k), kernel)(gradient)
    # Written as a plain convolution: inside a loop, XLA's own transpose is five times slower.
    return _convolve(gradient, kernel[::-1, ::-1].swapaxes(2, 3)), kernel_gradient


convolve = jax.custom_vjp(_convolve)
"""Stride-1 convolution of NHWC images with an odd HWIO kernel, padded to keep their size."""
convolve.defvjp(lambda *inputs: (_convolve(*inputs), inputs), _convolve_backward)


class ConvNorm(nn.Module):
    """A 3x3 convolution and batch norm. Outside training it expects weights from `fold`."""

    features: int
    training: bool

    @nn.compact
    def __call__(self, images: Array) -> Array:
        shape = (3, 3, images.shape[-1], self.features)
        outputs = convolve(images, self.param("kernel", nn.initializers.he_normal(), shape))
        if self.training:
            norm = nn.BatchNorm(False, momentum=0.9, epsilon=_EPSILON, name="norm")
            return norm(outputs)
        return outputs + self.param("bias", nn.initializers.zeros, (self.features,))


def fold(params: Mapping[str, Any], batch_stats: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters for inference: each ConvNorm's batch norm becomes part of its kernel and bias."""
    if "norm" in params:
        norm, stats = params["norm"], batch_stats["norm"]
        gain = norm["scale"] / (stats["var"] + _EPSILON) ** 0.5
        return {"kernel": params["kernel"] * gain, "bias": norm["bias"] - stats["mean"] * gain}
    return {
        name: fold(child, batch_stats[name]) if name in batch_stats else child
        for name, child in params.items()
    }
