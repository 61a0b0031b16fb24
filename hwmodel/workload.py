"""The shapes of the layers that the accelerator runs."""

from collections.abc import Sequence
from typing import NamedTuple

from jax.typing import ArrayLike


class Convolution(NamedTuple):
    """Stride 1 with zero padding. Every field may be an array, and they broadcast."""

    height: ArrayLike
    width: ArrayLike
    channels: ArrayLike
    filters: ArrayLike
    kernel: ArrayLike = 3


def convolution_stack(
    layers: Sequence[tuple[ArrayLike, ArrayLike]], kernel: ArrayLike, image_size: ArrayLike
) -> list[Convolution]:
    """The workload of `layers`, pairs of input and output channels, on a square image."""
    return [Convolution(image_size, image_size, *channels, kernel) for channels in layers]
