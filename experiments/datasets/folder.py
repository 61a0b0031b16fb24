"""A user's folder of images: one sub-folder for each class, or no labels at all."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.common import terminal
from experiments.datasets.dataset import Dataset, Split, partition
from experiments.datasets.framing import Framing
from experiments.datasets.image_files import SUFFIXES, ImageFiles, opened, shown_size

MAX_IMAGES = 2_000_000
MAX_SIDE = 1024
BYTES_KEPT_IN_MEMORY = 2**29  # A folder that decodes to more is read from disk as it is needed.
_UNDECODED = "[\udc80-\udcff]"  # What Python makes of stray bytes in a name.


class Folder(NamedTuple):
    """All of a folder's images, unsplit, and read as they are needed."""

    names: list[Path]  # Relative to the folder.
    class_names: tuple[str, ...]
    images: ImageFiles
    labels: np.ndarray


def read_folder(folder: Path, framing: Framing | None) -> Folder:
    """Lists a folder's images. Unless all are of one size, they are read through `framing`."""
    paths, _ = find_images(folder)
    class_names, labels = _labels(folder, paths)
    size, *others = {shown_size(folder / path) for path in terminal.track(paths, "Scanning")}
    if not others and max(size) <= MAX_SIDE:
        framing = None
    elif framing is None:
        raise ValueError(f"the images in {folder} need resizing: give the side as --image_size")
    files = ImageFiles(np.array([folder / path for path in paths]), framing, size)
    return Folder(paths, class_names, files, labels)


def load_folder(folder: Path, framing: Framing | None, split_seed: int) -> Dataset:
    """A folder's images, split 6:2:2 by their content.

    They are resized by `framing`, unless all are square, of one size and no larger than it asks.
    """
    paths, skipped = find_images(folder)
    class_names, labels = _labels(folder, paths)
    sizes: set[tuple[int, int]] = set()

    def content(path: Path) -> bytes:
        with opened(folder / path) as image:
            sizes.add(image.size)
        return (folder / path).read_bytes()

    parts = partition(map(content, terminal.track(paths, "Scanning")), split_seed, 6, 2, 2)
    side = max(map(max, sizes))
    if sizes == {(side, side)} and side <= (framing.image_size if framing else MAX_SIDE):
        framing = None
    elif framing is None:
        raise ValueError(f"the images in {folder} need resizing: give the side as --image_size")
    reading, everything = framing or Framing(side), np.array([folder / path for path in paths])
    splits = [Split(ImageFiles(everything[rows], reading), labels[rows]) for rows in parts]
    if len(paths) * reading.image_size**2 * 3 <= BYTES_KEPT_IN_MEMORY:
        terminal.say(f"Reading {len(paths):,} images")
        splits = [Split(*split.take(np.arange(len(split.labels)))) for split in splits]
    description = f"{len(paths):,} images from {folder}, at {reading.image_size} pixels"
    if skipped:
        description += f" ({skipped:,} other files skipped)"
    return Dataset(
        folder.resolve().name, description, class_names, splits[0], splits[1], splits[2], framing
    )


def find_images(folder: Path) -> tuple[list[Path], int]:
    """The images' relative paths, and how many other files there are."""
    if not folder.is_dir():
        raise FileNotFoundError(f"--images must be a folder, and {folder} is not one")
    paths: list[Path] = []
    files = 0
    for parent, _, names in os.walk(folder, onerror=_raise, followlinks=True):
        place, files = Path(parent), files + len(names)
        within = place.relative_to(folder)
        if place.is_symlink() and any(place.samefile(folder / up) for up in within.parents):
            raise ValueError(f"{place} is a link to a folder that holds it; remove the link")
        if files > MAX_IMAGES:
            raise ValueError(f"{folder} holds more than the limit of {MAX_IMAGES:,} files")
        paths += filter(_is_image, (within / name for name in names))
    for path in filter(lambda path: re.search(_UNDECODED, str(path)), paths):
        raise ValueError(f"the name {os.fsencode(folder / path)!r} is not in UTF-8; rename it")
    if not paths:
        raise ValueError(f"{folder} holds no images ({', '.join(sorted(SUFFIXES))})")
    return sorted(paths), files - len(paths)


def _raise(error: OSError) -> None:
    """Or a sub-folder that cannot be read would be passed over in silence."""
    raise error


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not any(part[0] == "." for part in path.parts)


def _labels(folder: Path, paths: list[Path]) -> tuple[tuple[str, ...], np.ndarray]:
    loose = [path for path in paths if len(path.parts) == 1]
    if len(loose) == len(paths):
        return (), np.zeros(len(paths), np.int32)
    if loose:
        raise ValueError(f"{folder / loose[0]} has no class: move it into one of the sub-folders")
    names, labels = np.unique([path.parts[0] for path in paths], return_inverse=True)
    if {"train", "test", "val"} >= {name.lower() for name in names}:
        raise ValueError(f"{folder} holds splits, not classes; pass {folder / names[0]} instead")
    return tuple(names.tolist()), labels.astype(np.int32)
