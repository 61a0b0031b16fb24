"""Tables of labels, and the matching of rows by the names of their images."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.storage.sheet_files import read_sheet
from experiments.storage.sheets import Sheet

LABEL_HEADINGS = (
    *("y_true", "true_label", "true_class", "ground_truth", "gt", "truth", "actual", "label"),
    *("labels", "target", "class", "y", "category", "class_name", "class_id", "label_id"),
)
IMAGE_HEADINGS = (
    *("file", "file_name", "file_path", "path", "image", "image_path", "image_name", "image_id"),
    *("img", "fname", "name", "id", "sample_id"),
)


class LabelColumn(NamedTuple):
    """Each row's label as text and, if the table names them, its image."""

    sheet: Sheet
    labels: list[str]
    images: list[str] | None
    notes: list[str]
    classes: tuple[str, ...] = ()  # The headings of one-hot columns, which the labels then number.


def read_label_sheet(path: Path) -> Sheet:
    """A table of labels. A header of unknown names above text is left as its first row."""
    return read_sheet(path, {*LABEL_HEADINGS, *IMAGE_HEADINGS} - {"y"})  # Beside n, y is a label.


def label_column(sheet: Sheet) -> LabelColumn:
    """The labels in a column named for them, in one-hot columns, or in the only one left."""
    column, everything = sheet.find(LABEL_HEADINGS), range(len(sheet.columns))
    images = image_column(sheet, [n for n in everything[:-1] if n != column])
    others = [n for n in everything if n != images and not is_index(sheet, n)]
    if column is None and len(others) == 1:
        (column,) = others
    names = None if images is None else sheet.texts(images)
    if column is not None:
        sheet.check(column, np.array(sheet.texts(column)) != "", "is no label")
        return LabelColumn(sheet, sheet.texts(column), names, sheet.account([column, images]))
    numeric = [n for n in others if sheet.is_numeric(n)]
    marks = np.array([sheet.numbers(n) for n in numeric]).reshape(-1, len(sheet)).T
    one_hot = is_one_hot(marks)
    if len(numeric) < 2 or not one_hot.any():
        raise ValueError(f"{sheet.path} needs a column named label, but has {sheet.header}")
    sheet.check(numeric[0], one_hot, "begins a row that is not one-hot")
    labels, classes = marks.argmax(axis=1).astype(str), [sheet.headings[n] for n in numeric]
    notes = sheet.account([*numeric, images])
    return LabelColumn(sheet, labels.tolist(), names, notes, tuple(filter(None, classes)))


def is_one_hot(marks: np.ndarray) -> np.ndarray:
    """Whether each row of `marks` [rows, classes] has one 1, and otherwise only 0."""
    return np.isin(marks, (0, 1)).all(axis=1) & (marks.sum(axis=1) == 1)


def is_index(sheet: Sheet, column: int) -> bool:
    """Whether this is a column of row numbers, as pandas and R write under no heading."""
    heading = sheet.headings[column]
    unnamed = heading.startswith("Unnamed: ") or (not heading and any(sheet.headings))
    return unnamed and sheet.is_numeric(column)


def image_column(sheet: Sheet, candidates: Sequence[int]) -> int | None:
    """The column headed as images' names or else, of `candidates`, the first of distinct texts."""
    column = sheet.find(IMAGE_HEADINGS)
    if column is not None:
        return column
    texts = (n for n in candidates if not sheet.is_numeric(n))
    return next((n for n in texts if len(sheet.coded(n)[1]) == len(sheet)), None)


def match_images(wanted: Sequence[str], listed: Sequence[str], path: Path) -> np.ndarray:
    """For each `wanted` image, its row among those `listed` in the file at `path`, or -1.

    Names are compared whole, without their folders, or without their suffixes too: whichever way
    matches the most and still tells the images apart.
    """
    if list(wanted) == list(listed):
        return np.arange(len(wanted))
    for name, count in Counter(listed).most_common(1):
        if count > 1:
            raise ValueError(f"{path} lists the image {name!r} {count} times")
    best = np.full(len(wanted), -1)
    for key in _KEYS:
        rows, keys = {key(name): n for n, name in enumerate(listed)}, list(map(key, wanted))
        if len(rows) == len(listed) and len(set(keys)) == len(set(wanted)):
            found = np.array([rows.get(each, -1) for each in keys])
            best = max(best, found, key=lambda each: np.sum(each >= 0))
        if best.min() >= 0:
            break
    return best


def _whole(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _last(parts: int) -> Callable[[str], str]:
    return lambda name: "/".join(_whole(name).split("/")[-parts:])


_KEYS = (_whole, _last(2), _last(1), lambda name: _last(1)(name).rsplit(".", 1)[0])
