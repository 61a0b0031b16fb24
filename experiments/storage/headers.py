"""Where a table starts in a text file, what separates its cells, and what its headings mean."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

_SEPARATORS = ("\t", ";", ",", "|")  # Of equals the first, so 27,5 in one column is a number.
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)(e[-+]?\d+)?|[-+]?(inf|infinity|nan)", re.IGNORECASE)


class TableStart(NamedTuple):
    """How to read a table's rows."""

    separator: str
    headings: list[str]  # As written, one for each column. All are empty if there is no header.
    first_line: int  # Of the rows, counted from 0.
    titles: int  # Lines of text above them that are not the header.


def table_start(lines: list[str], known: Collection[str]) -> TableStart:
    """Finds the table in a file's first `lines`, of which at least one has text.

    Its header is the line with the most `known` names or else, if there is one, the row of text
    above the numbers.
    """
    readings = {each: [cells_of(line, each) for line in lines] for each in _SEPARATORS}
    known = {*map(squeezed, known)}
    named = {
        (separator, number): (count, len(cells), separator in lines[number])
        for separator, rows in readings.items()
        for number, cells in enumerate(rows)
        if known and (count := len(known.intersection(map(squeezed, cells))))
    }
    header: int | None
    if named:
        separator, header = max(named, key=named.__getitem__)
        first = header + 1
    else:
        last = next(line.rstrip("\r\n") for line in reversed(lines) if line.strip())
        separator = max(_SEPARATORS, key=lambda x: (_evenly_split(readings[x]), last.endswith(x)))
        header, first = _above_the_numbers(readings[separator])
    rows = readings[separator]
    headings = [""] * _usual_width(rows[first:]) if header is None else rows[header]
    headings = [re.sub("^# +", "", heading) for heading in headings]  # As NumPy writes a header.
    titles = sum(map(bool, rows[:first])) - (header is not None)
    return TableStart(separator, headings, first, titles)


def cells_of(line: str, separator: str) -> list[str]:
    """One line's cells, without spaces around them or empty ones at its end."""
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def plain_name(heading: str) -> str:
    """A heading as lower-case words between underscores: `ServiceMs` and `Service (ms)` agree."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return "_".join(re.findall(r"[^\W_]+", folded(spaced)))


def folded(word: str) -> str:
    """A word without what typing varies: its case, its letters' forms and a last full stop."""
    return unicodedata.normalize("NFKC", word).casefold().strip().removesuffix(".")


def squeezed(heading: str) -> str:
    """A heading's letters and digits alone, by which two headings are compared."""
    return plain_name(heading).replace("_", "")


def is_number(text: str) -> bool:
    """Whether `text` is a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(text))


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(cells) for cells in reversed(rows) if cells)
    return widths.most_common(1)[0][0] if widths else 0


def _evenly_split(rows: list[list[str]]) -> int:
    """How many rows have the usual width, if that is more than one cell."""
    width = _usual_width(rows)
    return sum(len(cells) == width for cells in rows) * (width > 1)


def _above_the_numbers(rows: list[list[str]]) -> tuple[int | None, int]:
    """The header's line, if there is one, and the first line of the rows."""
    width = _usual_width(rows)
    full = [number for number, cells in enumerate(rows) if len(cells) >= width]
    sample = [rows[number] for number in full[-20:]]
    numeric = [n for n in range(width) if 2 * sum(is_number(x[n]) for x in sample) >= len(sample)]
    whole = all(x[n].isdecimal() for x in sample for n in numeric)

    def is_heading(cells: list[str]) -> bool:
        numbers = [cells[n] for n in numeric if is_number(cells[n])]
        # pandas numbers columns that have no names. Among whole numbers, 0 or 0,1 may be data.
        counted = any(numbers == [str(n + first) for n in range(len(numbers))] for first in (0, 1))
        sure = len(numbers) > 2 or len(numbers) < len(numeric) or not whole
        return not numbers or (counted and sure and (numbers[0] == "0" or len(numbers) > 2))

    if not numeric:
        return None, full[0]
    first = next((n for n, number in enumerate(full) if not is_heading(rows[number])), len(full))
    if not first:  # A short row of numbers is no title, and must be refused in its place.
        return None, next(n for n, x in enumerate(rows) if n == full[0] or (x and is_number(x[0])))
    header = max(full[:first], key=lambda number: len(set(rows[number]) - {""}))
    return header, header + 1
