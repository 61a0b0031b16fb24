"""Reads a table from a CSV or JSON Lines file, and accounts for every line that is not a row."""

import codecs
import csv
import io
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from experiments.storage.headers import TableStart, cells_of, table_start
from experiments.storage.sheets import Sheet, matches

MAX_BYTES = 256 * 2**20
_HEAD_BYTES, _HEAD_LINES = 2**20, 60
_ROWS_IN_A_BATCH = 2**16
_TOTALS = re.compile(r"((grand )?totals?|sum|average)\W*", re.IGNORECASE)


def read_sheet(path: Path, known: Collection[str] = ()) -> Sheet:
    """The table in a file, which may be compressed. `known` names help to find its header."""
    with path.open("rb") as file:
        packing = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(path.suffix.lower())
        content = pa.input_stream(file, packing).read(MAX_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        content.decode()
        head = content[:_HEAD_BYTES].splitlines(keepends=True)[:_HEAD_LINES]
        lines = [line.decode(errors="ignore") for line in head]
        if not any(re.search(r"\w", line) for line in lines):
            raise ValueError(f"{path} is empty: it holds no numbers or names")
        if re.search(r'^[\s\[]*\{\s*"', "".join(lines[:3]), re.MULTILINE):
            return _from_json_lines(path, content)
        start = table_start(lines, known)
        body = pa.py_buffer(content)[sum(map(len, head[: start.first_line])) :]
        quoted = b'"' in content
        del content
        columns, numbers = _parse(path, body, start, quoted)
    except (UnicodeDecodeError, csv.Error):
        raise ValueError(f"{path} is not a CSV file in UTF-8; save it as one") from None
    del body
    return _without_other_lines(path, start, columns, numbers)


def _parse(
    path: Path, body: pa.Buffer, start: TableStart, quoted: bool
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The columns of all records in `body`, blank ones too, and the line on which each begins."""
    names, ragged = [str(n) for n in range(len(start.headings))], {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    if not body.size or not names:
        raise ValueError(f"{path} has a header and no rows")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        # In one block, since a quote that never closes may run to the file's end.
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=body.size + 1 if quoted else 2**24, column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=start.separator,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    is_ragged = np.zeros(len(table) + len(ragged), bool)
    is_ragged[list(ragged)] = True
    mended = [[x[:3]] if x[:2] == "# " else cells_of(x, start.separator) for x in ragged.values()]
    if mended:
        padded = zip(*((cells + [""] * len(names))[: len(names)] for cells in mended), strict=True)
        table = pa.concat_tables([table, pa.table(list(map(list, padded)), names)])
        table = table.take(np.argsort(np.argsort(is_ragged, kind="stable")))
    columns, breaks = table.columns, np.zeros(len(table), int)
    del table
    for column in columns if quoted else ():
        breaks += pc.count_substring(column, "\n").to_numpy()
    numbers = start.first_line + 1 + np.arange(len(breaks)) + np.cumsum(breaks) - breaks
    for row in np.flatnonzero(breaks):
        cells = [column[row].as_py() for column in columns]
        if any("\n" in x and x.count(start.separator) >= len(names) - 1 for x in cells):
            raise ValueError(
                f"{path}, line {numbers[row]}: a quote opens, and takes in the rows below it"
            )
    for row, cells in zip(ragged, mended, strict=True):
        if len(cells) > len(names):
            raise ValueError(
                f"{path}, line {numbers[row]}: {len(cells)} values where others have {len(names)}"
            )
    return columns, numbers


def _without_other_lines(
    path: Path, start: TableStart, columns: list[pa.ChunkedArray], lines: np.ndarray
) -> Sheet:
    """The Sheet without blank rows, comments and a last row of totals. It empties `columns`."""
    kept, notes = np.zeros(len(lines), bool), []
    for index, column in enumerate(columns):  # In place, as two copies may not fit in memory.
        columns[index] = pc.utf8_trim_whitespace(column)
        kept |= pc.binary_length(columns[index]).to_numpy() > 0
    comments = matches(columns[0], "^#( |$)")
    kept &= ~comments
    if others := start.titles + comments.sum():
        notes.append(f"{path.name}: {others:,} lines of titles or comments are left out.")
    for last in np.flatnonzero(kept)[-1:]:
        if _TOTALS.fullmatch(next(filter(None, (column[last].as_py() for column in columns)))):
            kept[last] = False
            notes.append(f"{path.name}: line {lines[last]} holds totals, and is left out.")
    if not kept.any():
        raise ValueError(f"{path} has a header and no rows")
    for index, column in enumerate(() if kept.all() else columns):
        columns[index] = column.filter(kept)
    return Sheet(path, start.headings, columns, lines[kept], notes)


def _from_json_lines(path: Path, content: bytes) -> Sheet:
    """A column for each key of any line, with nested keys as `outer.inner`."""
    # Numbers stay text: a key may hold a number in one line and "-" in the next.
    decode, lines = json.JSONDecoder(parse_float=str, parse_int=str).decode, []

    def records() -> Iterator[dict[str, str]]:
        for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), start=1):
            try:
                if line.strip():
                    lines.append(number)
                    yield _flat(decode(line))
            except (ValueError, AttributeError, RecursionError):
                raise ValueError(
                    f"{path}, line {number} is not one whole JSON object, as in JSON Lines"
                ) from None

    rows = records()
    batches = iter(lambda: list(itertools.islice(rows, _ROWS_IN_A_BATCH)), [])
    tables = [pa.Table.from_struct_array(pa.array(batch)) for batch in batches]
    table = pa.concat_tables(tables, promote_options="default")
    columns = [pc.utf8_trim_whitespace(column.fill_null("")) for column in table.columns]
    return Sheet(path, table.column_names, columns, np.array(lines), [])


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = "" if value is None else str(value)
    return flat
