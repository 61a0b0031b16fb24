"""Score a folder of images with a detector, and write scores.csv.

Example: offgate detect --detector=cifar100-lite --images=DIR
"""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import qes
from experiments import command, datasets, detectors, terminal
from experiments.checks import bounded
from experiments.datasets.folder import MAX_SIDE, find_images
from experiments.datasets.image_files import ImageFiles, shown_size
from experiments.reports.tables import Column, listing
from experiments.stages import detection
from experiments.storage.results import Result, columns_to_csv, row

MIN_SIDE = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate detect."""

    detector: str = "cifar100-d1"
    """cifar100-d1, cifar100-lite, or what train_detector wrote."""
    images: Path | None = None
    """The folder. Its sub-folders are searched too."""
    image_size: int | None = bounded(None, MIN_SIDE, MAX_SIDE)
    """Resize to this side first. By default pictures are resized only if the detector's own were,
    since resizing blurs a perturbation."""


@command.command
def run(config: Config) -> Result:
    if config.images is None:
        raise ValueError("name the folder to score as --images")
    stored, folder = detectors.load(config.detector), Path(config.images)
    names, skipped = find_images(folder)
    framing = datasets.Framing(config.image_size) if config.image_size else stored.framing
    paths = np.array([folder / name for name in names])
    blanks: list[Any] = [np.zeros(len(paths), kind) for kind in (np.float32, bool, int)]
    found = qes.Detection(*blanks)
    other_size = 0
    for size, rows in _by_size(paths, framing).items():
        part = detection.detect(stored.detector, _Centres(paths[rows], framing, size))
        for whole, values in zip(found, part, strict=True):
            whole[rows] = values
        other_size += len(rows) * (size != (stored.image_size,) * 2)

    figures = row(
        {"images": len(paths), "other_files": skipped, "flagged_images": found.adversarial.sum()},
        detection.detection_row(found, found, len(stored.detector.layers)),
    )
    columns = (
        Column("Images", "images", ","),
        Column("Other files, skipped", "other_files", ","),
        Column("Flagged", "flagged_images", ","),
        Column("Share flagged", "flagged", ".1%"),
    )
    result = Result([figures], [listing(figures, *columns), *_cautions(stored, other_size)])
    result.files["scores.csv"] = columns_to_csv(
        file=[name.as_posix() for name in names],
        score=list(found.score),
        adversarial=found.adversarial.astype(int).tolist(),
        exit_layer=found.exit_layer.tolist(),
    )
    return result


class _Centres(ImageFiles):
    """Of a picture with a side above MAX_SIDE, the middle."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *(min(side, MAX_SIDE) for side in self.size), 3

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        top, left = (max(0, side - MAX_SIDE) // 2 for side in self.size)
        whole = ImageFiles(self.paths, self.framing, self.size)[rows]
        return whole[:, top : top + MAX_SIDE, left : left + MAX_SIDE]


def _by_size(paths: np.ndarray, framing: datasets.Framing | None) -> dict[tuple[int, int], list]:
    if framing:
        return {(framing.image_size, framing.image_size): list(range(len(paths)))}
    groups = collections.defaultdict(list)
    for index, path in enumerate(terminal.track(list(paths), "Scanning")):
        size = shown_size(path)
        if min(size) < MIN_SIDE:
            raise ValueError(f"{path} is too small to judge: a side needs {MIN_SIDE} pixels")
        groups[size].append(index)
    return groups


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
