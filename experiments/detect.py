"""Score a folder of images with a detector, and write scores.csv.

Example: offgate detect --detector=cifar100-lite --images=DIR
"""

import dataclasses
from pathlib import Path

import jax
import numpy as np

import qes
from experiments import command, datasets, detectors
from experiments.common import terminal
from experiments.common.flags import flag
from experiments.common.rows import row
from experiments.common.tables import Column, listing
from experiments.datasets.contents import find_images, skipped_files
from experiments.datasets.folder import MAX_SIDE
from experiments.datasets.image_files import ImageFiles, shown_size
from experiments.detectors import detection, sources
from experiments.storage.results import Result, columns_to_csv

MIN_SIDE = 8
_PICTURES_TO_COMPARE = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate detect."""

    detector: str = flag("cifar100-d1", path=True)
    """cifar100-d1, cifar100-lite, either with -lossless, or what train_detector wrote."""
    images: Path | None = None
    """The folder. Its sub-folders are searched too."""
    image_size: int | None = flag(None, MIN_SIDE, MAX_SIDE)
    """Resize to this side first. By default pictures are resized only if the detector's own were,
    since resizing blurs a perturbation."""


@command.command
def run(config: Config) -> Result:
    """Runs a detector on a folder. The one row has the totals, and scores.csv has each image."""
    if config.images is None:
        raise ValueError("name the folder to score as --images")
    stored, folder = detectors.load(config.detector), Path(config.images)
    names, others = find_images(folder)
    framing = datasets.Framing(config.image_size) if config.image_size else stored.framing
    paths = np.array([folder / name for name in names])
    sizes = np.full((len(paths), 2), framing.image_size) if framing else _own_sizes(paths)
    found = _detect(stored.detector, paths, framing, sizes)
    other_size = np.any(sizes != stored.image_size, axis=1).sum()

    figures = row(
        {"images": len(paths), "other_files": len(others)},
        {"flagged_images": found.adversarial.sum()},
        detection.detection_row(found, found, len(stored.detector.layers)),
    )
    columns = (
        Column("Images", "images", ","),
        Column("Other files, skipped", "other_files", ","),
        Column("Flagged", "flagged_images", ","),
        Column("Share flagged", "flagged", ".1%"),
    )
    notes = [*skipped_files(others), *_cautions(stored, other_size)]
    notes += _unlike(stored, paths, framing, sizes)
    result = Result([figures], [listing(figures, *columns), *notes])
    result.files["scores.csv"] = columns_to_csv(
        file=[name.as_posix() for name in names],
        score=list(found.score),
        adversarial=found.adversarial.astype(int).tolist(),
        exit_layer=found.exit_layer.tolist(),
    )
    return result


def _own_sizes(paths: np.ndarray) -> np.ndarray:
    """Each picture's height and width, up to MAX_SIDE: only the middle of a larger one counts."""
    sizes = np.array([shown_size(path) for path in terminal.track(list(paths), "Scanning")])
    for path in paths[sizes.min(axis=1) < MIN_SIDE]:
        raise ValueError(f"{path} is too small to judge: a side needs {MIN_SIDE} pixels")
    return np.minimum(sizes, MAX_SIDE)


def _detect(
    detector: qes.Detector, paths: np.ndarray, framing: datasets.Framing | None, sizes: np.ndarray
) -> qes.Detection:
    """Detects on pictures of any sizes. Sides within a factor of 2 share one compilation."""
    _, canvas_of = np.unique(np.ceil(np.log2(sizes)), axis=0, return_inverse=True)
    parts = []
    for rows in (canvas_of == canvas for canvas in range(canvas_of.max() + 1)):
        height, width = sizes[rows].max(axis=0).tolist()
        own_sizes = [sizes[rows]] if np.any(sizes[rows] != (height, width)) else []
        images = ImageFiles(paths[rows], framing, (height, width))
        parts.append(detection.detect(detector, images, *own_sizes))
    places = np.argsort(np.argsort(canvas_of, kind="stable"))
    return jax.tree.map(lambda *each: np.concatenate(each)[places], *parts)


def _unlike(
    stored: detectors.Stored, paths: np.ndarray, framing: datasets.Framing | None, sizes: np.ndarray
) -> list[str]:
    """A caution if a sample of the pictures is unlike the images that set the boundaries."""
    rows = np.random.default_rng(0).permutation(len(paths))[:_PICTURES_TO_COMPARE]
    sample = (ImageFiles(paths, framing, tuple(sizes[n].tolist()))[n[None]][0] for n in rows)
    if not stored.usual or not (found := sources.differences(stored.usual, sample)):
        return []
    return [
        f"These pictures are unlike those that set its boundaries: {', and '.join(found)} than "
        "nearly all of those. Unless they are attacked, refit it to them with train_detector."
    ]


def _cautions(stored: detectors.Stored, other_size: int) -> list[str]:
    lines = [
        f"In its test, an attacker who knew this detector won on {each['evaded']:.0%} of images."
        for each in stored.figures
        if each["attack"] == "aware_pgd"
    ]
    if other_size:
        side = stored.image_size
        lines.append(
            f"{other_size:,} images are not {side}x{side}, as those that set its boundaries were. "
            "offgate train_detector refits them to another source."
        )
    return lines


if __name__ == "__main__":
    command.launch(Config, run)
