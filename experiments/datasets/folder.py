"""A user's folder of images, as one set or as three splits."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.common import terminal
from experiments.datasets.contents import SPLITS, Contents, list_contents
from experiments.datasets.dataset import Dataset, Split, partition
from experiments.datasets.framing import Framing
from experiments.datasets.image_files import ImageFiles, opened, shown_size

MAX_SIDE = 1024
BYTES_KEPT_IN_MEMORY = 2**29  # A folder that decodes to more is read from disk as it is needed.


class Folder(NamedTuple):
    """All of a folder's images, unsplit, and read as they are needed."""

    names: list[Path]  # Relative to the folder.
    class_names: tuple[str, ...]
    images: ImageFiles
    labels: np.ndarray
    notes: list[str]  # On the files that are left out, and on the splits.
    parts: list[np.ndarray] | None  # The training, validation and test rows, if folders give them.


def read_folder(
    folder: Path, framing: Framing | None, labels: Path | None = None, split_seed: int = 0
) -> Folder:
    """Lists a folder's images. Unless all are of one size, they are read through `framing`.

    `labels` is a CSV file that gives each image's class.
    """
    found = list_contents(folder, labels)
    paths = np.array([folder / name for name in found.names])
    size, *others = {shown_size(path) for path in terminal.track(list(paths), "Scanning")}
    if not others and max(size) <= MAX_SIDE:
        framing = None
    elif framing is None:
        raise ValueError(f"the images in {folder} need resizing: give the side as --image_size")
    parts, notes = None, found.notes
    if found.split is not None:
        parts, how = _parts(found, map(Path.read_bytes, paths), split_seed)
        notes = [*notes, how]
    files = ImageFiles(paths, framing, size)
    return Folder(found.names, found.class_names, files, found.labels, notes, parts)


def load_folder(
    folder: Path, framing: Framing | None, split_seed: int, labels: Path | None = None
) -> Dataset:
    """A folder's images, split as its sub-folders are or else 6:2:2 by their content.

    They are resized by `framing`, unless all are square, of one size and no larger than it asks.
    """
    found = list_contents(folder, labels)
    paths = np.array([folder / name for name in found.names])
    sizes: set[tuple[int, int]] = set()

    def content(path: Path) -> bytes:
        with opened(path) as image:
            sizes.add(image.size)
        return path.read_bytes()

    parts, how = _parts(found, map(content, terminal.track(list(paths), "Scanning")), split_seed)
    side = max(map(max, sizes))
    if sizes == {(side, side)} and side <= (framing.image_size if framing else MAX_SIDE):
        framing = None
    elif framing is None:
        raise ValueError(f"the images in {folder} need resizing: give the side as --image_size")
    reading = framing or Framing(side)
    splits = [Split(ImageFiles(paths[rows], reading), found.labels[rows]) for rows in parts]
    if len(paths) * reading.image_size**2 * 3 <= BYTES_KEPT_IN_MEMORY:
        terminal.say(f"Reading {len(paths):,} images")
        splits = [Split(*split.take(np.arange(len(split.labels)))) for split in splits]
    description = f"{len(paths):,} images from {folder}, at {reading.image_size} pixels"
    if notes := " ".join(filter(None, [how, *found.notes])):
        description += f" ({notes.removesuffix('.')})"
    name, (train, validation, test) = folder.resolve().name, splits
    return Dataset(name, description, found.class_names, train, validation, test, framing)


def _parts(found: Contents, contents: Iterable[bytes], seed: int) -> tuple[list[np.ndarray], str]:
    """The rows of each split, and a sentence on them if sub-folders give them.

    A split that has no folder takes a fifth of the first that has one, by the images' content.
    """
    if found.split is None:
        return partition(contents, seed, 6, 2, 2), ""
    given = np.unique(found.split).tolist()
    tenths = [0 if index in given else 2 for index in range(len(SPLITS))]
    tenths[given[0]] = 10 - sum(tenths)
    dealt, split = partition(contents, seed, *tenths), found.split.copy()
    for index, rows in enumerate(dealt):
        split[rows[found.split[rows] == given[0]]] = index
    order = np.concatenate(dealt)
    parts = [order[split[order] == index] for index in range(len(SPLITS))]
    counts = [
        f"{len(parts[index]):,} {name}" + ("" if index in given else f" out of {SPLITS[given[0]]}")
        for index, name in enumerate(SPLITS)
    ]
    return parts, f"Its folders give the splits: {', '.join(counts)}."
