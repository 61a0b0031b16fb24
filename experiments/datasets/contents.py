"""What a user's folder holds: its pictures, their classes and splits, and what is left out."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.datasets.image_files import is_picture
from experiments.storage.headers import folded

MAX_IMAGES = 2_000_000
SPLITS = ("training", "validation", "test")
_SPLIT_FOLDER = re.compile(
    r"(?:\w+[_ -])?(?:(train|training)|(val|valid|validation|dev)|(test|testing|eval))"
    r"(?:[_ -]?(?:set|data|images|\d{4}))?",
    re.IGNORECASE,
)
_UNDECODED = "[\udc80-\udcff]"  # What Python makes of stray bytes in a name.


class Contents(NamedTuple):
    """A folder's pictures in sorted order, and sentences on the files that are not among them."""

    names: list[Path]  # Relative to the folder.
    class_names: tuple[str, ...]  # Empty without labels.
    labels: np.ndarray  # int32: indices into `class_names`.
    split: np.ndarray | None  # Indices into SPLITS, if the first sub-folders name splits.
    notes: list[str]


def list_contents(folder: Path, labels: Path | None = None) -> Contents:
    """A folder's pictures, with classes from the CSV file `labels`, or else from sub-folders."""
    names, others = find_images(folder)
    notes = skipped_files([x for x in others if not (labels and _same(folder / x, Path(labels)))])
    splits = _split_folders(names)
    if labels is not None:
        classes = _listed_classes(names, Path(labels), notes)
    else:
        classes = _class_folders(folder, names, in_splits=bool(splits))
        if not any(classes) and any(name.suffix.lower() == ".csv" for name in others):
            notes.append("The images have no labels; --image_labels reads them from a CSV file.")
    kept = np.array([not splits or name.parts[0] in splits for name in names])
    if not kept.all():
        notes.append(f"{np.sum(~kept):,} images outside the splits' folders are left out.")
    labelled = kept & (np.array(classes) != "")
    if labelled.any() and (unlabelled := np.flatnonzero(kept & ~labelled)).size:
        example = names[unlabelled[0]]
        notes.append(f"{len(unlabelled):,} images without a label are left out, such as {example}.")
    rows = np.flatnonzero(labelled if labelled.any() else kept)
    distinct = sorted({classes[row] for row in rows})
    if labels is not None and all(map(str.isdecimal, distinct)):
        distinct.sort(key=int)
    numbers = {name: number for number, name in enumerate(distinct)}
    return Contents(
        [names[row] for row in rows],
        tuple(filter(None, distinct)),
        np.array([numbers[classes[row]] for row in rows], np.int32),
        np.array([splits[names[row].parts[0]] for row in rows]) if splits else None,
        notes,
    )


def find_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """The relative paths of the pictures under `folder`, and of its other and hidden files."""
    if not folder.is_dir():
        raise FileNotFoundError(f"--images must be a folder, and {folder} is not one")
    paths: list[Path] = []
    others: list[Path] = []
    for parent, _, names in os.walk(folder, onerror=_raise, followlinks=True):
        place = Path(parent)
        within = place.relative_to(folder)
        if place.is_symlink() and any(place.samefile(folder / up) for up in within.parents):
            raise ValueError(f"{place} is a link to a folder that holds it; remove the link")
        if len(paths) + len(others) + len(names) > MAX_IMAGES:
            raise ValueError(f"{folder} holds more than the limit of {MAX_IMAGES:,} files")
        for path in (within / name for name in names):
            hidden = any(part[0] == "." for part in path.parts)
            (others if hidden or not is_picture(folder / path) else paths).append(path)
    for path in filter(lambda path: re.search(_UNDECODED, str(path)), paths):
        raise ValueError(f"the name {os.fsencode(folder / path)!r} is not in UTF-8; rename it")
    if not paths:
        raise ValueError(" ".join([f"{folder} holds no images.", *skipped_files(others)]))
    return sorted(paths), sorted(others)


def skipped_files(others: list[Path]) -> list[str]:
    """A sentence that counts these files by their suffixes, if there are any."""
    kinds = Counter(ascii(path.suffix.lower() or path.name)[1:-1] for path in others)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(5))
    return [f"{len(others):,} other files are skipped: {counts}."] if others else []


def _raise(error: OSError) -> None:
    """Or a sub-folder that cannot be read would be passed over in silence."""
    raise error


def _same(one: Path, other: Path) -> bool:
    return one.name == other.name and one.resolve() == other.resolve()


def _split_folders(names: list[Path]) -> dict[str, int]:
    """The split of each first sub-folder that is one. A class may be called train, too."""
    tops = {name.parts[0] for name in names if name.parts[1:]}
    matches = {top: _SPLIT_FOLDER.fullmatch(top) for top in tops}
    splits = {
        top: found.lastindex - 1 for top, found in matches.items() if found and found.lastindex
    }
    kinds = len(set(splits.values()))
    if len(splits) == len(tops) and (kinds > 1 or len(tops) == 1):
        return splits
    nested = any(name.parts[2:] for name in names if name.parts[0] in splits)
    return splits if kinds > 1 and nested else {}


def _class_folders(folder: Path, names: list[Path], in_splits: bool) -> list[str]:
    """Each picture's first sub-folder, below that of its split, or "" if it has none."""
    classes = [name.parts[in_splits] if name.parts[in_splits + 1 :] else "" for name in names]
    if not in_splits and any(classes) and not all(classes):
        loose = folder / names[classes.index("")]
        raise ValueError(f"{loose} has no class: move it into one of the sub-folders")
    lone = in_splits and len(set(classes) - {""}) == 1  # Such as train/images, which is no class.
    return [""] * len(names) if lone else classes


def _listed_classes(names: list[Path], path: Path, notes: list[str]) -> list[str]:
    """Each picture's label in the CSV file at `path`, or "" if it has none."""
    from experiments.storage import label_files  # pyarrow is slow to import.

    sheet, wanted = label_files.read_label_sheet(path), [name.as_posix() for name in names]
    column = label_files.label_column(sheet)
    if column.images is None:
        raise ValueError(f"{path} needs a column of the images' names, headed file")
    rows = label_files.match_images(wanted, column.images, path)
    if rows.max() < 0:
        raise ValueError(f"{path} lists {column.images[0]!r}, but no image such as {wanted[0]!r}")
    notes += column.notes
    is_header = not (any(sheet.headings) or 0 in rows or column.labels[0] in column.labels[1:])
    if is_header:
        notes.append(f"The first row of {path.name} is taken for a header.")
    if spare := len(sheet) - is_header - np.sum(rows >= 0):
        notes.append(f"{spare:,} rows of {path.name} name no image in the folder.")
    labels = [column.classes[int(x)] for x in column.labels] if column.classes else column.labels
    spelling = _usual_spellings(labels)
    if slips := sum(spelling[label] != label for label in labels):
        notes.append(f"{slips:,} labels are taken for a commoner spelling of the same word.")
    return [spelling[labels[row]] if row >= 0 else "" for row in rows]


def _usual_spellings(labels: list[str]) -> dict[str, str]:
    """A rare `Cat` among many `cat` is a slip. `A` and `a` in like numbers are two classes."""
    counts, spelling = Counter(labels), {}
    commonest: dict[str, str] = {}
    for label, count in counts.most_common():
        usual = commonest.setdefault(folded(label), label)
        spelling[label] = usual if 5 * count <= counts[usual] else label
    return spelling
