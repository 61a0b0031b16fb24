"""Tables as people save them: any common separator, with titles, blank rows and stray spaces."""

import csv
import io
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_BYTES = 512 * 2**20
_SEPARATORS = ("\t", ";", ",", "|")
_ROWS_TO_SNIFF = 200


class Sheet(NamedTuple):
    path: Path
    header: list[str]  # In lower case, with underscores between words. Empty if there is none.
    cells: np.ndarray  # Of strings, [rows, columns].
    lines: np.ndarray  # Each row's line in the file.

    def column(self, name: str) -> int:
        if self.header.count(name) != 1:
            found = ", ".join(self.header[:8]) or "no header"
            raise ValueError(f"{self.path} needs one column named {name}, but has {found}")
        return self.header.index(name)

    def numbers(self, column: int) -> np.ndarray:
        texts = self.cells[:, column]
        try:
            return texts.astype(np.float64)
        except ValueError:
            pass
        # A comma is a decimal comma once some value shows that it cannot be grouping thousands.
        with_comma = [text for text in texts if "," in text]
        if with_comma and all(
            re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", t) for t in with_comma
        ):
            row = int(np.argmax(texts == with_comma[0]))
            raise self.complaint(row, column, "is ambiguous; write decimals with a point only")
        for row, text in enumerate(texts):
            if not _is_number(text):
                raise self.complaint(row, column, "is not a number")
        return np.array([float(text.replace(",", ".")) for text in texts])

    def complaint(self, row: int, column: int, problem: str) -> ValueError:
        return ValueError(
            f"{self.path}, line {self.lines[row]}: {self.cells[row, column]!r} {problem}"
        )


def read_sheet(path: Path) -> Sheet:
    """The data starts at the first full row of mostly numbers. The row above may be its header."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = path.read_text(encoding="utf-8-sig")
        reader = csv.reader(io.StringIO(text), delimiter=_separator(text), skipinitialspace=True)
        rows = [(reader.line_num, cells) for raw in reader if (cells := _trimmed(raw))]
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f"{path} is not a CSV file in UTF-8; save it as one") from None
    numeric = [len(cells) for _, cells in rows[:_ROWS_TO_SNIFF] if any(map(_is_number, cells))]
    if not numeric:
        raise ValueError(f"{path} holds no numbers")
    width = Counter(reversed(numeric)).most_common(1)[0][0]
    first = next(
        index
        for index, (_, cells) in enumerate(rows)
        if any(map(_is_number, cells)) and (len(cells) == width or _is_number(cells[0]))
    )
    above = rows[first - 1][1] if first else []
    header = [_name(cell) for cell in above] if len(above) >= width else []
    width = max(width, len(header))
    for line, cells in rows[first:]:
        if len(cells) > width:
            raise ValueError(f"{path}, line {line}: {len(cells)} values where others have {width}")
    table = np.array([cells + [""] * (width - len(cells)) for _, cells in rows[first:]], object)
    lines = np.array([line for line, _ in rows[first:]])
    if header[:1] == [""]:  # The row numbers that pandas and R write.
        header, table = header[1:], table[:, 1:]
    return Sheet(path, header, table, lines)


def _separator(text: str) -> str:
    lines = [line for line in text[:1_000_000].splitlines()[:_ROWS_TO_SNIFF] if line.strip()]
    return next((s for s in _SEPARATORS if 2 * sum(s in line for line in lines) > len(lines)), ",")


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return [] if cells and cells[0].startswith("#") else cells


def _name(heading: str) -> str:
    return "_".join(re.findall(r"\w+", heading.lower()))


def _is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True
