"""Users' saved scores and labels, joined by the names of their images and classes."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

import attacks
from experiments.classifiers.probabilities import SAMPLE_ROWS
from experiments.classifiers.score_files import ScoreFile, read_score_file
from experiments.storage.arrays import check_rows, is_npy, read_array
from experiments.storage.headers import is_number, plain_name
from experiments.storage.label_files import (
    LabelColumn,
    is_one_hot,
    label_column,
    match_images,
    read_label_sheet,
)
from experiments.storage.sheets import listed

# Of the calibrated probability, and of the labels. On EdgeBoost's scores, 0.6% moves T by 2%.
_MOST_UNKNOWN = 0.01
_LEAST_AGREEMENT = 0.98
_DECIMAL = re.compile(r"\d+(\.\d*)?(e\+\d+)?", re.IGNORECASE)


class SavedScores(NamedTuple):
    """Scores and labels whose rows are the same images, and whose columns the same classes."""

    logits: np.ndarray  # [images, classes]
    cloud_logits: np.ndarray | None
    labels: np.ndarray | None  # int32 [images]
    notes: list[str]  # How each file was read, and what was left out of it.


def read_saved(
    scores: Path,
    cloud_scores: Path | None = None,
    labels: Path | None = None,
    *,
    temperature: float | None = None,
) -> SavedScores:
    """Reads an edge model's scores, and joins a cloud model's and the labels to them.

    Without `labels`, a column of labels in `scores` is used. Probabilities that are rounded too
    coarsely for `temperature` are refused; by default that is the one which fits the labels.
    """
    edge = read_score_file(Path(scores))
    notes, cloud_logits, truth = list(edge.notes), None, None
    if labels is not None:
        truth = _read_labels(Path(labels), edge, notes)
    if edge.labels is not None:
        use = "is not used, as --labels is given" if labels else "is used as the labels"
        notes.append(f"{edge.path.name}: its column of labels {use}.")
        if truth is None:
            truth = _class_numbers(edge.path, edge.labels.labels, edge, notes)
    _check_rounding(edge, truth, temperature)
    if cloud_scores is not None:
        cloud_logits = _read_alike(Path(cloud_scores), edge, notes)
    for path, logits in ((scores, edge.logits.values), (cloud_scores, cloud_logits)):
        if truth is not None and logits is not None and _no_better_than_chance(logits, truth):
            notes.append(
                f"Warning: {path} is no more accurate than chance. Check that its rows and "
                "classes are in the labels' order."
            )
    return SavedScores(edge.logits.values, cloud_logits, truth, notes)


def recovered_temperature(scores: Path, copy: Path) -> tuple[attacks.TemperatureFit, list[str]]:
    """The temperature that turns `scores` into their calibrated `copy`, and notes on the copy."""
    edge = read_score_file(Path(scores))
    notes: list[str] = []
    logits, targets = edge.logits.values, _read_alike(Path(copy), edge, notes)
    if np.mean(targets.argmax(axis=1) == logits.argmax(axis=1)) < _LEAST_AGREEMENT:
        raise ValueError(f"{copy} predicts other classes than {scores}")
    return attacks.fit_temperature(logits, softmax(targets, axis=1)), notes


def _read_alike(path: Path, edge: ScoreFile, notes: list[str]) -> np.ndarray:
    """Another file's logits, in the order of `edge`'s images and classes."""
    other = read_score_file(path)
    notes += other.notes
    logits, expected = other.logits.values, edge.logits.values.shape
    if logits.shape[1] != expected[1]:
        raise ValueError(f"{path} has shape {logits.shape}, but --scores calls for {expected}")
    rows = _rows_for(edge, path, other.images, len(logits), notes)
    ours, theirs = _bare(edge.classes), _bare(other.classes)
    if ours != theirs and sorted(set(ours)) == sorted(theirs):
        logits = logits[:, [theirs.index(name) for name in ours]]
        notes.append(f"{path.name}: its classes are in another order, and are matched by name.")
    elif ours != theirs and not all(map(str.isdecimal, set(ours) & set(theirs))):
        differing = listed(sorted(set(ours) ^ set(theirs)))
        raise ValueError(f"{path} and {edge.path} differ in their classes: {differing}")
    return logits[rows]


def _rows_for(
    edge: ScoreFile, path: Path, images: list[str] | None, count: int, notes: list[str]
) -> np.ndarray | slice:
    """For each of `edge`'s images, its row among the `count` in the file at `path`."""
    if edge.images and images:
        rows = match_images(edge.images, images, path)
        if rows.min() >= 0:
            spare = count - len(np.unique(rows))
            left = f"; {spare:,} rows of other images are left out" if spare else ""
            notes.append(f"{path.name}: joined by the images' names{left}.")
            return slice(None) if np.array_equal(rows, np.arange(count)) else rows
        if rows.max() >= 0:
            raise ValueError(
                f"{path} lacks {np.sum(rows < 0):,} of the images in {edge.path}, such as "
                f"{edge.images[rows.argmin()]!r}"
            )
    if count != len(edge.logits.values):
        raise ValueError(
            f"{path} has {count:,} rows, but --scores calls for {len(edge.logits.values):,}"
        )
    if edge.images or images:
        notes.append(f"{path.name}: no image's name is in both files, so rows are paired in order.")
    return slice(None)


def _read_labels(path: Path, edge: ScoreFile, notes: list[str]) -> np.ndarray:
    """The class number of each of `edge`'s images."""
    images = None
    if is_npy(path):
        labels = _labels_in_array(path, edge.logits.values.shape[1])
    else:
        column = _labels_in_table(path, edge)
        labels, images = column.labels, column.images
        notes += column.notes
        if column.classes and set(_bare(column.classes)) == set(_bare(edge.classes)):
            labels = [_bare(column.classes)[int(label)] for label in labels]
    rows = _rows_for(edge, path, images, len(labels), notes)
    return _class_numbers(path, np.array(labels)[rows].tolist(), edge, notes)


def _labels_in_array(path: Path, classes: int) -> list[str]:
    labels = read_array(path, text=True)
    if labels.ndim == 2 and labels.shape[1] == classes:
        check_rows(path, ~is_one_hot(labels), "is not one-hot")
        labels = labels.argmax(axis=1)
    if labels.size != len(labels):
        raise ValueError(f"{path} must hold one label for each image, but has shape {labels.shape}")
    return labels.ravel().astype(str).tolist()


def _labels_in_table(path: Path, edge: ScoreFile) -> LabelColumn:
    """A header such as pandas' `0` looks like a row, and shows only as one row too many."""
    sheet = read_label_sheet(path)
    if not any(sheet.headings) and len(sheet) == len(edge.logits.values) + 1:
        first = [sheet.columns[n][0].as_py() for n in range(len(sheet.columns))]
        numbered = first == [*map(str, range(len(first)))]
        if numbered or not (is_number(first[-1]) or first[-1] in sheet.texts(-1)[1:]):
            note = f"{path.name}: its first row is taken for a header."
            column = label_column(sheet.under_first_row())
            return column._replace(notes=[*column.notes, note])
    return label_column(sheet)


def _class_numbers(path: Path, labels: list[str], edge: ScoreFile, notes: list[str]) -> np.ndarray:
    """Labels as int32 columns of `edge`: by its headings if they name them, or else as numbers."""
    distinct, rows = np.unique(labels, return_inverse=True)
    count, problem = edge.logits.values.shape[1], f"is not a class in the header of {edge.path}"
    names = [f"{float(x):.15g}" if _DECIMAL.fullmatch(x) else str(x) for x in distinct]
    are_numbers = 2 * sum(map(is_number, names)) > len(names)
    places = {name: n for n, name in enumerate(_bare(edge.classes))}
    places |= {plain_name(name): n for n, name in enumerate(edge.classes)}
    exact = {name: n for n, name in enumerate(edge.classes)}
    found = [
        exact.get(x, places.get(plain_name(y), -1)) for x, y in zip(distinct, names, strict=True)
    ]
    in_range = set(names) <= set(map(str, range(count)))
    if are_numbers and (in_range or min(found) < 0 or any(x[0] == "-" for x in names)):
        found = [int(name) if name.isdecimal() and int(name) < count else -1 for name in names]
        problem = f"is not a class number from 0 to {count - 1}"
    elif max(found) < 0 and len(names) == count and all(map(str.isdecimal, _bare(edge.classes))):
        found = [*range(count)]
        notes.append(
            f"{edge.path.name} does not name its classes, so they are taken to be the labels "
            f"in sorted order: {listed(names)}."
        )
    numbers = np.array(found, np.int32)[rows]
    for row in np.flatnonzero(numbers < 0)[:1]:
        raise ValueError(f"{path}: the label {names[rows[row]]!r} of image {row + 1} {problem}")
    return numbers


def _bare(headings: Sequence[str]) -> list[str]:
    """Classes' names without the words that all share: `prob_cat` and `P(cat)` are `cat`."""
    names = [re.sub(r"(?<=\D)(\d+)$", r"_\1", plain_name(heading)) for heading in headings]
    words = [[*filter(None, name.split("_"))] for name in names]
    before = _shared([each[:-1] for each in words])
    after = _shared([each[:before:-1] for each in words])
    return ["_".join(each[before : len(each) - after]) for each in words]


def _shared(words: list[list[str]]) -> int:
    """How many words all of the lists begin with."""
    return len([*itertools.takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False))])


def _check_rounding(edge: ScoreFile, labels: np.ndarray | None, temperature: float | None) -> None:
    """A temperature above 1 raises the probabilities that were rounded to 0, which nobody knows."""
    logits, _, step, unknown = edge.logits
    if unknown is None or (temperature is None and labels is None):
        return
    unknown_labels = 0.0
    if temperature is None and labels is not None:
        temperature = float(attacks.fit_temperature(logits, labels).temperature)
        unknown_labels = unknown[np.arange(len(labels)), labels].mean()
    rows = slice(None, None, -(-len(logits) // SAMPLE_ROWS))
    before, after = (softmax(logits[rows] / t, 1)[unknown[rows]].sum() for t in (1, temperature))
    gained = (after - before) / len(logits[rows])
    if max(gained, unknown_labels) > _MOST_UNKNOWN:
        raise ValueError(
            f"{edge.path} holds probabilities rounded to steps of {step:.3g}, so "
            f"{unknown.mean():.0%} of them are 0, and calibration depends on what those were; save "
            "the logits, or write the probabilities with an exponent, such as 1.234e-09"
        )


def _no_better_than_chance(logits: np.ndarray, labels: np.ndarray) -> bool:
    """Whether accuracy is within three standard errors of that of the same answers, shuffled."""
    answers, classes = logits.argmax(axis=1), logits.shape[1]
    chance = np.bincount(answers, minlength=classes)[labels].mean() / len(labels)
    limit = chance + 3 * np.sqrt(chance * (1 - chance) / len(labels))
    return len(labels) >= 50 and np.mean(answers == labels) <= limit < 1
