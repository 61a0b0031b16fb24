"""The shapes of the layers that the accelerator runs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hwmodel.checks import check_whole, concrete

Size = Any  # A whole number, or an array of them.


class Convolution(NamedTuple):
    """The shape of one layer's work. A dense layer is a 1x1 convolution of a single pixel.

    Any field may be an array, and they broadcast.

    Attributes:
      height: rows of the output.
      width: columns of the output.
      channels: input channels, over all groups.
      filters: output channels, over all groups.
      kernel: the kernel's height.
      stride: the same along both axes.
      groups: 1 for an ordinary layer, and as many as the channels for a depthwise one.
      lookups: reads, for each output, of a table that holds the layer's non-linearity.
      head_macs: MACs spent once an image, to weigh the filters' sums into a score.
      kernel_width: by default the kernel is square.
      input_pixels: the input's pixels without padding. By default stride^2 for each output pixel.
    """

    height: Size
    width: Size
    channels: Size
    filters: Size
    kernel: Size = 3
    stride: Size = 1
    groups: Size = 1
    lookups: Size = 0
    head_macs: Size = 0
    kernel_width: Size = None
    input_pixels: Size = None

    def completed(self) -> "Convolution":
        """The same layer, with `kernel_width` and `input_pixels` filled in where they are None."""
        pixels = 1.0 * self.height * self.width * self.stride**2
        return self._replace(
            kernel_width=self.kernel if self.kernel_width is None else self.kernel_width,
            input_pixels=pixels if self.input_pixels is None else self.input_pixels,
        )

    @property
    def weights(self) -> Size:
        """The number of weights in all kernels, without biases."""
        taps = (self.kernel, self.completed().kernel_width)
        return math.prod((1.0, *taps, self.channels, self.filters)) / self.groups

    @property
    def outputs(self) -> Size:
        """The number of output values for one image."""
        return 1.0 * self.height * self.width * self.filters

    @property
    def macs(self) -> Size:
        """The multiply-accumulates for one image, with the head's."""
        return self.weights * self.height * self.width + self.head_macs


def convolution_stack(
    layers: Sequence[tuple[Size, Size]], kernel: Size, image_size: Size
) -> list[Convolution]:
    """Padded convolutions of stride 1 on a square image, from (input, output) channel pairs."""
    return [Convolution(image_size, image_size, *channels, kernel) for channels in layers]


def stacked(layers: Sequence[Convolution]) -> Convolution:
    """Validates `layers`, and stacks them into one Convolution whose fields are [layers, ...].

    They can then be mapped over, so that a deeper network takes no longer to compile.
    """
    if not layers:
        raise ValueError("the workload has no convolution or dense layer to price")
    arrays: Any = np if concrete(layers) else jnp
    stack = jax.tree.map(
        lambda *by_layer: arrays.stack(arrays.broadcast_arrays(*by_layer)),
        *(layer.completed() for layer in layers),
    )
    for name, value in stack._asdict().items():
        check_whole(f"a layer's {name}", value, low=0 if name in ("lookups", "head_macs") else 1)
    for layer in layers:
        if concrete(layer) and np.any(layer.channels % layer.groups + layer.filters % layer.groups):
            raise ValueError("a layer's groups must divide its channels and its filters")
    return stack
