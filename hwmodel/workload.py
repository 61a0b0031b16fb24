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
    """One layer; a dense one has a single pixel. Any field may be an array, and they broadcast."""

    height: Size  # Of the output.
    width: Size
    channels: Size  # This and the next count all groups.
    filters: Size
    kernel: Size = 3
    stride: Size = 1
    groups: Size = 1  # As many as the channels, for a depthwise layer.
    lookups: Size = 0  # For each output, in a table that holds its non-linearity.
    head_macs: Size = 0  # Once an image, to weigh the filters' sums into a score.
    kernel_width: Size = None  # By default the kernel is square.
    input_pixels: Size = None  # Without padding. By default stride^2 for each output.

    def completed(self) -> "Convolution":
        """With the defaults worked out."""
        pixels = 1.0 * self.height * self.width * self.stride**2
        return self._replace(
            kernel_width=self.kernel if self.kernel_width is None else self.kernel_width,
            input_pixels=pixels if self.input_pixels is None else self.input_pixels,
        )

    @property
    def weights(self) -> Size:
        taps = (self.kernel, self.completed().kernel_width)
        return math.prod((1.0, *taps, self.channels, self.filters)) / self.groups

    @property
    def outputs(self) -> Size:
        return 1.0 * self.height * self.width * self.filters

    @property
    def macs(self) -> Size:
        return self.weights * self.height * self.width + self.head_macs


def convolution_stack(
    layers: Sequence[tuple[Size, Size]], kernel: Size, image_size: Size
) -> list[Convolution]:
    """The workload of `layers`, pairs of input and output channels, on a square image."""
    return [Convolution(image_size, image_size, *channels, kernel) for channels in layers]


def stacked(layers: Sequence[Convolution]) -> Convolution:
    """Checked, and as one layer whose fields are [layers, ...]: depth then costs no compilation."""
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
