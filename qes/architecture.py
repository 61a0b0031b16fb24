"""A detector's shape, from which both its network and its hardware workload follow."""

from itertools import pairwise
from typing import NamedTuple


class Architecture(NamedTuple):
    """Convolutions with bias, stride 1 and zero padding, and a ReLU between them."""

    channels: tuple[int, ...]  # The image's, then each layer's.
    kernel: int = 3

    @property
    def layers(self) -> list[tuple[int, int]]:
        """Each layer's input and output channels."""
        return list(pairwise(self.channels))


ARCHITECTURES = {
    "d1": Architecture((3, 8, 16, 32)),
    "d2": Architecture((3, 16, 32, 64)),
    "d3": Architecture((3, 32, 32, 64)),
}
"""RobustEdge's Figure 9."""
