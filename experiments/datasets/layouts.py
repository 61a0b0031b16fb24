"""The public data sets, as their authors lay them out."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.datasets.dataset import Batch
from experiments.datasets.framing import Framing
from experiments.datasets.image_files import ImageFiles

_IMAGES_IN_A_BATCH = 2000


class Layout(NamedTuple):
    """Where a public data set comes from, and how to read its unpacked archive."""

    credit: str
    url: str
    folder: str  # What the archive unpacks to.
    names_file: str
    classes: int
    side: int
    read: Callable[[Path, str], Iterator[Batch]]  # From the folder, `train` or `test`.
    checksum: tuple[int, str] | None = None  # The archive's size and SHA-256, as TFDS lists them.

    def class_names(self, folder: Path) -> tuple[str, ...]:
        names = tuple((folder / self.names_file).read_text(encoding="utf-8-sig").split())
        if len(names) != self.classes:
            raise ValueError(
                f"{folder / self.names_file} has {len(names)} names, not {self.classes}"
            )
        return names


def _read_cifar(
    files: dict[str, list[str]], classes: int, folder: Path, split: str
) -> Iterator[Batch]:
    """A record is its label, after a coarse one in CIFAR-100, and then three colour planes."""
    record = np.dtype(
        [("labels", np.uint8, (1 + (classes > 10),)), ("planes", np.uint8, (3, 32, 32))]
    )
    for path in (folder / name for name in files[split]):
        size = path.stat().st_size
        if size == 0 or size % record.itemsize:
            raise ValueError(f"{path} is damaged: {size} bytes is no whole number of records")
        records = np.fromfile(path, record)
        if records["labels"].max() >= classes:
            raise ValueError(f"{path} is damaged: it holds a label above {classes - 1}")
        for part in np.array_split(records, -(-len(records) // _IMAGES_IN_A_BATCH)):
            yield Batch(part["planes"].transpose(0, 2, 3, 1), part["labels"][:, -1])


def _read_tiny_imagenet(folder: Path, split: str) -> Iterator[Batch]:
    """Its test images have no labels, so its validation images are the test split."""
    numbers = {name: n for n, name in enumerate(LAYOUTS["tiny_imagenet"].class_names(folder))}
    if split == "train":
        named = [
            (path, name)
            for name in numbers
            for path in sorted(folder.glob(f"train/{name}/images/*.JPEG"))
        ]
    else:
        lines = (folder / "val/val_annotations.txt").read_text(encoding="utf-8-sig").splitlines()
        named = [
            (folder / "val/images" / cells[0], cells[1])
            for cells in map(str.split, lines)
            if cells[1:]
        ]
    if not named or any(name not in numbers for _, name in named):
        raise ValueError(
            f"{folder} is damaged: its {split} images are missing, or of unknown classes"
        )
    images = ImageFiles(np.array([path for path, _ in named]), Framing(64))
    labels = np.array([numbers[name] for _, name in named])
    for rows in np.array_split(np.arange(len(named)), -(-len(named) // _IMAGES_IN_A_BATCH)):
        yield Batch(images[rows], labels[rows])


_CIFAR10_FILES = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
LAYOUTS: dict[str, Layout] = {
    "cifar10": Layout(
        "CIFAR-10 (Krizhevsky, 2009)",
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "cifar-10-batches-bin",
        "batches.meta.txt",
        10,
        32,
        partial(_read_cifar, _CIFAR10_FILES, 10),
        (170052171, "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"),
    ),
    "cifar100": Layout(
        "CIFAR-100 (Krizhevsky, 2009)",
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "cifar-100-binary",
        "fine_label_names.txt",
        100,
        32,
        partial(_read_cifar, {"train": ["train.bin"], "test": ["test.bin"]}, 100),
        (168513733, "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"),
    ),
    "tiny_imagenet": Layout(
        "Tiny ImageNet (Stanford CS231n, from ImageNet)",
        "https://cs231n.stanford.edu/tiny-imagenet-200.zip",
        "tiny-imagenet-200",
        "wnids.txt",
        200,
        64,
        _read_tiny_imagenet,
    ),
}
