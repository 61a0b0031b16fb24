"""Tables as people save them: any common separator, with titles, blank rows and stray spaces."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_BYTES = 256 * 2**20
_SEPARATORS = ("\t", ";", ",", "|")
_LINES_TO_SNIFF = 200
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_Rows = list[tuple[int, list[str]]]  # Each with its line in the file.


class Sheet(NamedTuple):
    """A table as text, with each row's line in its file so that errors can name it."""

    path: Path
    header: list[str]  # In lower case, with underscores between words. Empty if there is none.
    cells: np.ndarray  # Of strings, [rows, columns].
    lines: np.ndarray

    def column(self, name: str) -> int:
        """The index of the one column that has this name."""
        if self.header.count(name) != 1:
            found = ", ".join(self.header[:8]) or "no header"
            raise ValueError(f"{self.path} needs one column named {name}, but has {found}")
        return self.header.index(name)

    def columns_of_numbers(self) -> list[int]:
        """The indices of the columns that hold any number, or that have a name and are empty."""
        return [
            index
            for index, texts in enumerate(self.cells.T)
            if any(map(_is_number, texts))
            or (self.header and self.header[index] and not any(texts))
        ]

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats. A decimal comma is read as one unless that is ambiguous."""
        texts = self.cells[:, column]
        try:
            return texts.astype(np.float64)
        except ValueError:
            self.check(column, np.array([_is_number(text) for text in texts]), "is not a number")
        # A comma is a decimal comma once some value shows that it cannot be grouping thousands.
        commas = np.array(["," in text for text in texts])
        if all(map(_THOUSANDS.fullmatch, texts[commas])):
            self.check(column, ~commas, "is ambiguous; write decimals with a point only")
        self.check(column, np.array([t.count(",") + t.count(".") < 2 for t in texts]), "is unclear")
        return np.array([float(text.replace(",", ".")) for text in texts])

    def check(self, column: int, valid: np.ndarray, problem: str) -> None:
        """Raises a ValueError that names the first row that is not `valid`, and its cell."""
        for row in np.flatnonzero(~valid)[:1]:
            value = self.cells[row, column]
            raise ValueError(f"{self.path}, line {self.lines[row]}: {value!r} {problem}")


def read_sheet(path: Path, wanted: Collection[str] = ()) -> Sheet:
    """Reads the table under the line that names the `wanted` columns, or else the numbers."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = path.read_text(encoding="utf-8-sig")
        header, rows = _under_header(text, wanted) or _block_of_numbers(text)
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f"{path} is not a CSV file in UTF-8; save it as one") from None
    if not rows:
        raise ValueError(f"{path} holds no numbers")
    width = len(header or rows[0][1])
    for line, cells in rows:
        if len(cells) > width:
            raise ValueError(f"{path}, line {line}: {len(cells)} values where others have {width}")
    table = np.array([cells + [""] * (width - len(cells)) for _, cells in rows], object)
    if header[:1] == [""]:  # The row numbers that pandas and R write.
        header, table = header[1:], table[:, 1:]
    return Sheet(path, list(map(_name, header)), table, np.array([line for line, _ in rows]))


def _under_header(text: str, wanted: Collection[str]) -> tuple[list[str], _Rows] | None:
    for number, line in enumerate(_first_lines(text) if wanted else [], start=1):
        separator = max(_SEPARATORS, key=line.count)
        header = [cell for _, cells in _rows(line, separator) for cell in cells]
        if set(wanted) <= set(map(_name, header)):
            return header, [row for row in _rows(text, separator) if row[0] > number]
    return None


def _block_of_numbers(text: str) -> tuple[list[str], _Rows]:
    lines = [line for line in _first_lines(text) if line.strip()]
    separator = next((s for s in _SEPARATORS if 2 * sum(s in x for x in lines) > len(lines)), ",")
    rows = _rows(text, separator)
    numeric = [
        i for i, (_, cells) in enumerate(rows[:_LINES_TO_SNIFF]) if any(map(_is_number, cells))
    ]
    if not numeric:
        return [], []
    width = Counter(len(rows[i][1]) for i in reversed(numeric)).most_common(1)[0][0]
    first = next(i for i in numeric if len(rows[i][1]) == width or _is_number(rows[i][1][0]))
    numbered = [str(index) for index in range(width)]
    if rows[first][1] == ["", *numbered[:-1]] or (width > 2 and rows[first][1] == numbered):
        first += 1  # The header that pandas gives to columns without names.
    above = rows[first - 1][1] if first else []
    return above if len(above) >= width else [], rows[first:]


def _first_lines(text: str) -> list[str]:
    return text[:1_000_000].split("\n")[:_LINES_TO_SNIFF]


def _rows(text: str, separator: str) -> _Rows:
    """The cells of each line, without blank lines, comments, or empty cells at a line's end."""
    reader, rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith("# "):
            rows.append((reader.line_num, cells))
    return rows


def _name(heading: str) -> str:
    return "_".join(re.findall(r"\w+", heading.lower()))


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "" if _THOUSANDS.fullmatch(text) else "."))
    except ValueError:
        return False
    return True
