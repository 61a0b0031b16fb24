"""The one layer that every family is built from: a convolution, with or without batch norm."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from experiments.classifiers.convolution import convolve, prepare, same_padding, worth_preparing

PREPARED = "prepared"  # The Flax collection that holds kernels arranged for one size of image.


class Style(NamedTuple):
    """What all layers of one network share."""

    training: bool
    width: float  # Multiplies every number of channels.
    small_stem: bool  # Fewer strides at the start, for images of about 32 pixels.
    tensorflow: bool  # Trained there: lopsided SAME padding, and a larger epsilon.
    blank: bool = False  # New weights are zeros, where only their shapes are wanted.

    @property
    def epsilon(self) -> float:
        return 1e-3 if self.tensorflow else 1e-5

    def channels(self, full_width: float) -> int:
        return (
            full_width
            if self.width == 1 and isinstance(full_width, int)
            else multiple_of_8(full_width * self.width)
        )


def multiple_of_8(channels: float) -> int:
    """The nearest multiple of 8, but never a tenth too few, as the MobileNet papers round."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)


class Conv(nn.Module):
    """A convolution, named as in timm. Outside training it expects weights from `fold`."""

    style: Style
    features: int
    size: int
    stride: int = 1
    norm: str | None = None  # The name of its batch norm. Without one it has a bias.
    depthwise: bool = False
    padded: bool = True

    @nn.compact
    def __call__(self, images: Array) -> Array:
        shape = (self.size, self.size, 1 if self.depthwise else images.shape[-1], self.features)
        reach, stride = self.size // 2 * self.padded, (self.stride, self.stride)
        padding = ((reach, reach), (reach, reach))
        if self.style.tensorflow:
            padding = same_padding(images.shape[1:3], shape[:2], stride)
        # Flax traces the initialiser at every call, and a random one is slow to trace.
        drawn = self.is_initializing() and not self.style.blank
        start = nn.initializers.he_normal() if drawn else nn.initializers.zeros
        kernel = self.param("kernel", start, shape)
        if (
            not self.style.training
            and self.is_mutable_collection(PREPARED)
            and worth_preparing(kernel)
        ):
            self.put_variable(PREPARED, "kernels", prepare(images.shape[1], kernel, stride))
        prepared: Any = self.get_variable(PREPARED, "kernels")
        outputs = convolve(images, kernel, stride, padding, prepared=prepared)
        if self.norm and self.style.training:
            return nn.BatchNorm(False, momentum=0.9, epsilon=self.style.epsilon, name=self.norm)(
                outputs
            )
        return outputs + self.param("bias", nn.initializers.zeros, (self.features,))


def fold(variables: Mapping[str, Any], epsilon: float) -> dict[str, Any]:
    """Parameters for inference: each Conv's batch norm becomes part of its kernel and bias."""
    params = dict(variables["params"])
    for name, norms in variables.get("batch_stats", {}).items():
        ((norm_name, stats),) = norms.items()
        kernel, norm = params[name]["kernel"], params[name][norm_name]
        gain = norm["scale"] / (stats["var"] + epsilon) ** 0.5
        params[name] = {"kernel": kernel * gain, "bias": norm["bias"] - stats["mean"] * gain}
    return params
