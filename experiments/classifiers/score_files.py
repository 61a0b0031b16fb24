"""One file of saved scores: which of its columns are classes, and which say something else."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from experiments.classifiers.probabilities import SAMPLE_ROWS, Logits, as_logits, scale_of
from experiments.storage.arrays import is_npy, read_array
from experiments.storage.headers import plain_name
from experiments.storage.label_files import (
    IMAGE_HEADINGS,
    LABEL_HEADINGS,
    LabelColumn,
    image_column,
    is_index,
)
from experiments.storage.sheet_files import read_sheet
from experiments.storage.sheets import Sheet, listed

_ABOUT_A_ROW = re.compile(
    r"(.*_)?(id|idx|index|row|fold|split|epoch|correct|argmax|pred|predicted|prediction)"
    r"|(pred|predicted|true)_(class|label|id|idx|index)"
)
_ABOUT_THE_SCORES = re.compile(
    r"(max|top|top1|pred)_(prob|probability|score|logit|softmax|conf|confidence)"
    r"|confidence|conf|entropy|margin|loss|latency|timestamp|.*_ms"
)
_NUMBERED = re.compile(r"(\D*)(\d+)(\D*)")
_ROWS_TO_TELL_BY = 20  # In fewer, a class's scores may all be whole by chance.


class ScoreFile(NamedTuple):
    """A file's logits, and the names that it gives to their rows and columns."""

    path: Path
    logits: Logits
    classes: tuple[str, ...]  # Empty if the columns have no headings.
    images: list[str] | None
    labels: LabelColumn | None  # From a column of the same file.
    notes: list[str]


def read_score_file(path: Path) -> ScoreFile:
    """Reads a .npy or CSV file with a row for each image, and keeps its columns of classes."""
    if is_npy(path):
        return _from_array(path)
    sheet = read_sheet(path)
    numeric = [n for n in range(len(sheet.columns)) if _may_be_a_class(sheet, n)]
    if not numeric:
        raise ValueError(f"{path} holds no numbers")
    first = sheet.take(np.arange(min(len(sheet), SAMPLE_ROWS)))
    # A bad cell matters only in a class, and is named when those are read in full.
    sample = np.column_stack([first.numbers(n, blanks=True) for n in numeric])
    columns = [numeric[n] for n in _classes(path, sample, [sheet.headings[n] for n in numeric])]
    scores = np.empty((len(sheet), len(columns)), np.float32, order="F")
    with np.errstate(over="ignore"):  # Infinity is refused later, by its row.
        for place, column in enumerate(columns):
            scores[:, place] = sheet.numbers(column)
    others = {n: sheet.columns[n] for n in range(len(sheet.columns)) if n not in columns}
    rest = Sheet(
        path, [sheet.headings[n] for n in others], [*others.values()], sheet.lines, sheet.notes
    )
    classes = tuple(filter(None, (sheet.headings[n] for n in columns)))
    del sheet, first
    pa.default_memory_pool().release_unused()  # The text is several times the size of the scores.
    label = rest.find(LABEL_HEADINGS)
    image = image_column(rest, [n for n in range(len(others)) if n != label])
    images = None if image is None else rest.texts(image)
    labels = None if label is None else LabelColumn(rest, rest.texts(label), None, [])
    notes = rest.account([image, label])
    return _finished(path, np.ascontiguousarray(scores), classes, images, labels, notes)


def _from_array(path: Path) -> ScoreFile:
    scores = read_array(path)
    if np.count_nonzero(np.array(scores.shape[1:]) > 1) > 1:
        raise ValueError(f"{path} must be [images, classes], but its shape is {scores.shape}")
    scores = scores.reshape(len(scores), -1)
    columns = _classes(path, scores[:SAMPLE_ROWS], [""] * scores.shape[1])
    others = [f"column {n + 1}" for n in sorted(set(range(scores.shape[1])) - set(columns))]
    notes = [f"{path.name}: not used: {listed(others)}."] if others else []
    return _finished(path, scores[:, columns] if others else scores, (), None, None, notes)


def _finished(
    path: Path,
    scores: np.ndarray,
    classes: tuple[str, ...],
    images: list[str] | None,
    labels: LabelColumn | None,
    notes: list[str],
) -> ScoreFile:
    if len(scores) > 3 and _sums_the_rest(scores):
        notes = [*notes, f"{path.name}: the last row holds totals, and is left out."]
        scores, images = scores[:-1], images and images[:-1]
        labels = labels and labels._replace(labels=labels.labels[:-1])
    logits = as_logits(path, scores)
    rows, count = logits.values.shape
    classes = classes if len(classes) == count else ()
    named = f" ({listed(classes)})" if classes else ""
    read = f"{path.name}: {rows:,} images and {count:,} classes{named}, read as {logits.form}."
    return ScoreFile(path, logits, classes, images, labels, [read, *notes])


def _sums_the_rest(scores: np.ndarray) -> bool:
    totals, last = scores[:-1].sum(axis=0, dtype=float), scores[-1]
    return np.abs(last).sum() > np.abs(scores[0]).sum() and np.allclose(totals, last, 1e-3, 0.01)


def _may_be_a_class(sheet: Sheet, column: int) -> bool:
    """A column of numbers. Or an empty one with a name, which is refused rather than dropped."""
    if sheet.is_numeric(column):
        return not is_index(sheet, column)
    unfilled = not any(sheet.columns[column][:SAMPLE_ROWS].to_pylist())
    return unfilled and bool(sheet.headings[column])


def _classes(path: Path, sample: np.ndarray, headings: list[str]) -> list[int]:
    """The columns of `sample` that are classes, in the order of their class numbers.

    Columns that sum to a whole are the classes, whatever their names. Of logits, nothing proves
    that, so a column is dropped for what it is called or for what it holds.
    """
    everything, numbered = np.arange(sample.shape[1]), _numbered(headings)
    stray, doubtful = _stray(sample, headings), []
    if len(numbered) > max(1, len(headings) / 2):
        outside = ~np.isin(everything, numbered)
        if headings[numbered[0]].isdecimal():  # Beside 0 to 9, `blank` may be a class too.
            doubtful = [headings[n] for n in everything[outside & ~stray]]
        stray = outside
    likely = everything[~stray]
    choices = [likely, everything]
    if len(sample) >= _ROWS_TO_TELL_BY:
        rest = np.nan_to_num(sample[:, likely], posinf=0, neginf=0)
        # One unknown column beside probabilities is what the sum exceeds 1 by.
        excess = rest.sum(axis=1, keepdims=True) - 1
        extra = np.all(np.abs(rest - excess) < 1e-3, axis=0) & (np.ptp(excess) > 0.01)
        choices += [likely[np.all((rest >= 0) & (rest <= 1), axis=0)], likely[~extra]]
    chosen = min(choices, key=lambda each: _misfit(sample[:, each])).tolist()
    if not chosen:
        raise ValueError(f"{path} needs a column for each class, but has {listed(headings)}")
    if doubtful and np.isinf(_misfit(sample[:, chosen])):
        raise ValueError(
            f"{path} has {listed(doubtful)} beside its numbered classes; number what is a class "
            "too, and remove what is not"
        )
    return numbered if sorted(numbered) == chosen else chosen


def _stray(sample: np.ndarray, headings: list[str]) -> np.ndarray:
    """Whether each column's heading or values suggest that it is no class."""
    whole = np.all(sample == sample.round(), axis=0) & np.isfinite(sample).all(axis=0)
    stray = np.array([_is_no_class(*each) for each in zip(headings, whole, strict=True)])
    if len(sample) < _ROWS_TO_TELL_BY:
        return stray
    constant = np.all(sample == sample[0], axis=0)
    counting = np.all(sample[1:] == sample[:-1] + 1, axis=0) & whole & ~constant
    fractions = np.sum(~whole & ~constant & ~stray)
    if fractions > 1 or fractions == whole.sum() == 1:
        # A class that never occurs may be 0 throughout, or a very low logit.
        stray |= np.where(constant, sample[0] > 0, whole)
    return stray | counting


def _misfit(scores: np.ndarray) -> float:
    """How far the rows are from summing to a whole, in thousandths, if they are probabilities."""
    scale = scale_of(scores) if scores.shape[1] > 1 and np.isfinite(scores).all() else None
    return round(1000 * np.abs(scores.sum(axis=1) / scale - 1).mean()) if scale else np.inf


def _is_no_class(heading: str, whole: bool) -> bool:
    name = plain_name(heading)
    about_a_row = name in (*LABEL_HEADINGS, *IMAGE_HEADINGS) or _ABOUT_A_ROW.fullmatch(name)
    return bool((whole and about_a_row) or _ABOUT_THE_SCORES.fullmatch(name))


def _numbered(headings: list[str]) -> list[int]:
    """The columns of a series such as p0, p1, p2, by their numbers, if it has no gap."""
    parts = {n: found for n, text in enumerate(headings) if (found := _NUMBERED.fullmatch(text))}
    for pattern, _ in Counter(part.group(1, 3) for part in parts.values()).most_common(1):
        series = sorted((int(x[2]), n) for n, x in parts.items() if x.group(1, 3) == pattern)
        if [number - series[0][0] for number, _ in series] == [*range(len(series))]:
            return [n for _, n in series] if series[0][0] <= 1 else []
    return []
