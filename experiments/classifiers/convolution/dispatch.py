"""Chooses a convolution's form."""

import jax
from jax import Array

from experiments.classifiers.convolution.dense import Prepared, dense, lax_conv, suited
from experiments.classifiers.convolution.depthwise import depthwise
from experiments.classifiers.convolution.windows import NO_PADDING, Padding, Pair, pad

# Within `with as_written(True)`, a jaxpr shows each convolution as one, for pricing.
as_written = jax.make_user_context(False)


def convolve(
    images: Array,
    kernel: Array,
    stride: Pair = (1, 1),
    padding: Padding = NO_PADDING,
    dilation: Pair = (1, 1),
    prepared: Prepared | None = None,
) -> Array:
    """Convolves NHWC images with an HWIO kernel, in groups if it has fewer input channels."""
    if jax.default_backend() == "cpu" and dilation == (1, 1) and not as_written.value:
        if kernel.shape[:3] == (1, 1, images.shape[-1]):
            return pad(images, padding)[:, :: stride[0], :: stride[1]] @ kernel[0, 0]
        if kernel.shape[:3] == images.shape[1:] and padding == NO_PADDING:  # A dense layer.
            return images.reshape(len(images), 1, 1, -1) @ kernel.reshape(-1, kernel.shape[3])
        if kernel.shape[2] == images.shape[-1]:
            return dense(images, kernel, suited(prepared, images, padding), stride, padding)
        if kernel.shape[2:] == (1, images.shape[-1]):
            return depthwise(pad(images, padding), kernel[:, :, 0], stride)
    return _plain(images, kernel, stride, padding, dilation)


def _plain_backward(
    stride: Pair, padding: Padding, dilation: Pair, inputs: tuple, gradient: Array
) -> tuple:
    """Decisions need full precision, but a gradient is twice as fast on a GPU without it."""
    with jax.default_matmul_precision("default"):
        return jax.vjp(lambda x, k: lax_conv(x, k, stride, padding, dilation), *inputs)[1](gradient)


_plain = jax.custom_vjp(lax_conv, nondiff_argnums=(2, 3, 4))
_plain.defvjp(lambda x, k, *shape: (lax_conv(x, k, *shape), (x, k)), _plain_backward)
