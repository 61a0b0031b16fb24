"""A user's table as columns of text, and the checks that name the line of a bad cell."""

import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from experiments.storage.headers import is_number, squeezed

_BLANKS = ("", "-", "na", "n/a", "nan", "null", "none")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+(\.\d*)?$"  # Such as 1,234, which is one of two numbers.
_NAMES_LISTED = 8


@dataclasses.dataclass(frozen=True)
class Sheet:
    """A table, with each row's line in its file, and notes on the lines that are not rows."""

    path: Path
    headings: list[str]  # As written. All are empty if the table has no header.
    columns: list[pa.ChunkedArray]  # Of strings, without spaces around them.
    lines: np.ndarray
    notes: list[str]

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, names: Iterable[str]) -> int | None:
        """The column with the first of these `names` that any has, which must be unique."""
        own = list(map(squeezed, self.headings))
        for name in names:
            if own.count(joined := squeezed(name)) > 1:
                raise ValueError(f"{self.path} has more than one column named {name}")
            if joined in own:
                return own.index(joined)
        return None

    def column(self, name: str) -> int:
        """The index of the one column that has this name."""
        found = self.find([name])
        if found is None:
            raise ValueError(f"{self.path} needs one column named {name}, but has {self.header}")
        return found

    @property
    def header(self) -> str:
        """The first headings, for a message."""
        return listed(filter(None, self.headings)) or "no header"

    def title(self, column: int) -> str:
        """A column's heading or, without one, its place."""
        return self.headings[column] or f"column {column + 1}"

    def texts(self, column: int) -> list[str]:
        """A column's cells, as a list."""
        return self.columns[column].to_pylist()

    def coded(self, column: int) -> tuple[np.ndarray, list[str]]:
        """For each row an int32 index into the column's distinct texts, and those texts."""
        coded = pc.dictionary_encode(self.columns[column].combine_chunks())
        return coded.indices.to_numpy(), coded.dictionary.to_pylist()

    def blank(self, column: int) -> np.ndarray:
        """Whether each cell is empty, or says that it has no value."""
        return pc.is_in(pc.ascii_lower(self.columns[column]), pa.array(_BLANKS)).to_numpy()

    def is_numeric(self, column: int) -> bool:
        """Whether at least half of the column's first cells are numbers."""
        first = self.columns[column][:50].to_pylist()
        return 2 * sum(map(is_number, first)) >= len(first)

    def numbers(self, column: int, blanks: bool = False) -> np.ndarray:
        """A column as floats. A decimal comma is read as one unless that is ambiguous.

        With `blanks`, a cell without a value is NaN, and otherwise an error.
        """
        texts = self.columns[column]
        if blanks:
            texts = pc.if_else(self.blank(column), "nan", texts)
        try:
            return pc.cast(texts, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pointed = pc.replace_substring(texts, ",", ".")
        # A comma is a decimal comma once some value shows that it cannot be grouping thousands.
        by_commas, by_points = (matches(texts, _GROUPED % mark) for mark in (",", r"\."))
        self.check(column, matches(pointed, _NUMBER) | by_commas, "is not a number")
        decimal = matches(texts, ",") & ~by_commas
        unclear = by_points | ~matches(pointed, _NUMBER) if decimal.any() else by_commas
        self.check(column, ~unclear, "is ambiguous; write decimals with a point, and no other mark")
        return pc.cast(pointed, pa.float64()).to_numpy()

    def check(self, column: int, valid: np.ndarray, problem: str) -> None:
        """Raises a ValueError that names the first row that is not `valid`, and its cell."""
        for row in np.flatnonzero(~valid)[:1]:
            value = self.columns[column][row].as_py()[:60]
            raise ValueError(
                f"{self.path}, line {self.lines[row]}: {value!r} {problem} ({self.title(column)})"
            )

    def take(self, rows: np.ndarray) -> "Sheet":
        """The table with only these `rows`."""
        columns = [column.take(rows) for column in self.columns]
        return dataclasses.replace(self, columns=columns, lines=self.lines[rows])

    def under_first_row(self) -> "Sheet":
        """The table with its first row as the header."""
        headings = [column[0].as_py() for column in self.columns]
        return dataclasses.replace(self.take(np.arange(1, len(self))), headings=headings)

    def account(self, used: Collection[int | None]) -> list[str]:
        """The notes, and one that names the columns outside `used`."""
        unused = [self.title(n) for n in range(len(self.columns)) if n not in used]
        return self.notes + [f"{self.path.name}: not used: {listed(unused)}."] * bool(unused)


def matches(texts: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Whether each of `texts` holds the regular expression."""
    return pc.match_substring_regex(texts, pattern).to_numpy()


def listed(names: Iterable[str]) -> str:
    """The first few names between commas, and how many more there are."""
    names = list(names)
    first, more = [name[:40] for name in names[:_NAMES_LISTED]], len(names[_NAMES_LISTED:])
    return ", ".join(first) + (f" and {more:,} more" if more else "")
