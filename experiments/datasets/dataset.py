"""Images in three disjoint splits."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from experiments.datasets.framing import Framing
from experiments.datasets.image_files import ImageFiles

Images = np.ndarray | ImageFiles  # uint8 [N, H, W, 3]


class Batch(NamedTuple):
    """8-bit images [N, H, W, 3] in memory, and their labels [N]."""

    images: np.ndarray
    labels: np.ndarray


class Split(NamedTuple):
    """One split's images, which may still be on disk, and their labels."""

    images: Images
    labels: np.ndarray  # int32 [N]: indices into the data set's class names.

    def take(self, rows: np.ndarray) -> Batch:
        """The images and labels at `rows`, read into memory."""
        return Batch(self.images[rows], self.labels[rows])

    def sample(self, count: int, seed: int) -> Batch:
        """`count` random images without repeats, or all of them if there are fewer."""
        return self.take(np.random.default_rng(seed).permutation(len(self.images))[:count])


class Dataset(NamedTuple):
    """Named images in three disjoint splits: for training, for validation and for testing."""

    name: str
    description: str
    class_names: tuple[str, ...]  # Empty without labels, and the splits' labels then mean nothing.
    train: Split  # Weights are fitted here,
    validation: Split  # temperatures, thresholds and boundaries here,
    test: Split  # and nothing here.
    framing: Framing | None = None  # How the pictures were resized on reading, if they were.


def partition(contents: Iterable[Any], seed: int, *tenths: int) -> list[np.ndarray]:
    """The rows of each part, in shares of so many tenths, by a checksum of each image's bytes.

    An image lands in the same part and order whatever the order of the files, and its copies land
    with it. So a stored model's training images never reach a later validation split.
    """
    checksums = np.array([zlib.crc32(content, seed) for content in contents], np.int64)
    order = np.argsort(checksums, kind="stable")
    part = np.searchsorted(np.cumsum(tenths), checksums[order] % 10, side="right")
    return [order[part == index] for index in range(len(tenths))]
