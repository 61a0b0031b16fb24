"""A detector's shape, from which both its network and its hardware workload follow."""

from itertools import pairwise
from typing import NamedTuple

from qes.checks import AnyArray, check_range


class Architecture(NamedTuple):
    """The shape of a detector: convolutions with bias and stride 1, and a ReLU between them.

    Attributes:
      channels: the image's channels, then each layer's output channels.
      kernel: the side of every kernel.
      padded: whether inputs are padded with zeros. If not, each layer shrinks the image.
      head: whether a score weighs each channel's mean by a learned number, of either sign.
      input_bits: the width at which the first layer reads pixels, or None for that of its weights.
    """

    channels: tuple[int, ...]
    kernel: int = 3
    padded: bool = True
    head: bool = False
    input_bits: int | None = None

    @property
    def layers(self) -> list[tuple[int, int]]:
        """Each layer's input and output channels."""
        return list(pairwise(self.channels))

    def layer(self, index: int) -> "Architecture":
        """The shape of the layer at `index` alone."""
        input_bits = None if index else self.input_bits
        return self._replace(channels=self.layers[index], input_bits=input_bits)

    def output_sides(self, image_size: int) -> list[int]:
        """The side of each layer's output, in pixels, for a square image."""
        lost = 0 if self.padded else self.kernel - 1
        return [image_size - lost * depth for depth in range(1, len(self.channels))]

    def macs(self, image_size: int) -> list[int]:
        """Each layer's multiply-accumulates for one square image."""
        return [
            outputs * (inputs * (self.kernel * side) ** 2 + self.head)
            for (inputs, outputs), side in zip(
                self.layers, self.output_sides(image_size), strict=True
            )
        ]

    def check(self, images: AnyArray) -> None:
        """Raises ValueError unless `images` are floats [N, H, W, C] in [0, 1] that fit it."""
        if images.dtype.kind in "iub":
            raise ValueError(f"images must be floats in [0, 1], not {images.dtype}")
        if images.ndim != 4 or images.shape[3] != self.channels[0]:
            raise ValueError(f"images must be [N, H, W, {self.channels[0]}], not {images.shape}")
        if self.output_sides(min(images.shape[1:3]))[-1] < 1:
            raise ValueError(f"images of {images.shape[1:3]} are too small for this detector")
        check_range("images", images, 0, 1)

    @property
    def parameters(self) -> int:
        """The number of weights and biases in all layers, with the head's."""
        return sum(
            outputs * (inputs * self.kernel**2 + 1 + self.head) for inputs, outputs in self.layers
        )


ARCHITECTURES = {
    "d1": Architecture((3, 8, 16, 32)),
    "d2": Architecture((3, 16, 32, 64)),
    "d3": Architecture((3, 32, 32, 64)),
    "lite": Architecture((3, 4), padded=False, head=True),
    "lite10": Architecture((3, 10), padded=False, head=True),
}
"""Shapes by name: the three of RobustEdge's Figure 9, and our own `lite`, with 4 or 10 filters."""
