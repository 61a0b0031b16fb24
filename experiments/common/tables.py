"""Result rows as tables of text, for the terminal and the report alike."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Column(NamedTuple):
    """A table's heading, and the key and format of the values under it."""

    heading: str
    key: str
    spec: str = ""  # A format specification.


class Table(NamedTuple):
    """Headings and rows of cells, all as text."""

    headings: list[str]
    cells: list[list[str]]


def text(value: Any, spec: str = "") -> str:
    """`value` formatted, or a dash where there is none."""
    missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "-" if missing else format(value, spec)


def table(rows: Iterable[Mapping[str, Any]], *columns: Column) -> Table:
    """A table with a line for each row, and a dash where a row lacks a column's key."""
    cells = [[text(row.get(column.key), column.spec) for column in columns] for row in rows]
    return Table([column.heading for column in columns], cells)


def listing(row: Mapping[str, Any], *columns: Column) -> Table:
    """A table of one row, with a line for each figure that it has."""
    headings, (values,) = table([row], *columns)
    lines = [list(line) for line in zip(headings, values, strict=True) if line[1] != text(None)]
    return Table(["Figure", "Value"], lines)


def markdown(shown: Table) -> str:
    """The table as Markdown. Its cells must be our own text, since none is escaped."""
    lines = [shown.headings, ["---"] * len(shown.headings), *shown.cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
