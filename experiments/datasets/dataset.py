"""Images in three disjoint splits."""

import zlib
from typing import NamedTuple

import numpy as np


class Split(NamedTuple):
    images: np.ndarray  # uint8 [N, H, W, 3]
    labels: np.ndarray  # int32 [N]: indices into the data set's class names.

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.images[rows], self.labels[rows])

    def sample(self, count: int, seed: int) -> "Split":
        """`count` images without repeats, or all of them if there are fewer."""
        return self.take(np.random.default_rng(seed).permutation(len(self.images))[:count])


class Dataset(NamedTuple):
    name: str
    description: str
    class_names: tuple[str, ...]  # Empty without labels, and the splits' labels then mean nothing.
    train: Split  # Weights are fitted here,
    validation: Split  # temperatures, thresholds and boundaries here,
    test: Split  # and nothing here.


def partition(split: Split, *tenths: int) -> list[Split]:
    """Divides `split` by a checksum of each image, in shares of so many tenths.

    An image lands in the same part and order whatever the seed or the order of the files, and its
    copies land with it. So a stored model's training images never reach a later validation split.
    """
    checksums = np.array([zlib.crc32(image.tobytes()) for image in split.images], np.int64)
    order = np.argsort(checksums, kind="stable")
    part = np.searchsorted(np.cumsum(tenths), checksums[order] % 10, side="right")
    return [split.take(order[part == index]) for index in range(len(tenths))]
