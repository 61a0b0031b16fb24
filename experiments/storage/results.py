"""A command's result, and its folder: results.json, results.csv and any further files."""

import contextlib
import csv
import dataclasses
import importlib.metadata
import io
import itertools
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from experiments import __version__
from experiments.common.rows import Row, row
from experiments.common.tables import Table

FORMAT = 1
RESULTS = "results.json"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclasses.dataclass
class Result:
    """What a command's `run` returns: its rows, what it prints, and its further files by name."""

    rows: list[Row]
    summary: list[str | Table]  # What the command prints.
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    folders: dict[str, Path] = dataclasses.field(default_factory=dict)  # Saving moves them in.
    saved_in: Path | None = None
    broken_limits: list[str] = dataclasses.field(default_factory=list)  # Of those the user gave.


def check_writable(folder: Path, overwrite: bool) -> None:
    """Fails now, before any work, if a result could not be saved in `folder`."""
    _refuse_to_replace([folder / RESULTS], overwrite)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot write results to {folder}: {nearest} is a file")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot write results to {folder}: {nearest} is read-only")


def check_replaceable(folder: Path, name: str, command: str) -> None:
    """A folder within a result is replaced whole, so only one that this command wrote may be."""
    if (folder / name).exists() and command_of(folder) != command:
        raise FileExistsError(
            f"{folder / name} exists and is not from offgate {command}; pass another --out"
        )


def command_of(folder: Path) -> str | None:
    """Which command wrote the result in `folder`, if there is one that can be read."""
    return _document(folder).get("command")


def _document(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / RESULTS).read_bytes()))
    return {}


def _outdated(folder: Path, document: dict[str, Any]) -> list[Path]:
    """The files of the same command's earlier result that this one neither replaces nor read."""
    earlier = _document(folder)
    names = earlier.get("files", []) if earlier.get("command") == document["command"] else []
    flags = [str(value) for name, value in document["config"].items() if name != "out"]
    return [
        path
        for path in folder.iterdir()
        if path.name in names and path.name not in document["files"] and path.is_file()
        if not any(_holds(flag, path) for flag in flags)
    ]


def _holds(flag: str, path: Path) -> bool:
    """Whether a flag's value names this file, or its folder."""
    with contextlib.suppress(OSError, ValueError):
        return Path(flag).samefile(path) or Path(flag).samefile(path.parent)
    return False


def save(result: Result, command: str, config: Any, folder: Path, overwrite: bool) -> None:
    """Writes every file aside and then moves them in, results.json last."""
    document = {
        "format": FORMAT,
        "command": command,
        "config": row(vars(config)),
        "versions": versions(),
        "files": sorted(result.files),
        "rows": result.rows,
    }
    files = result.files | {"results.csv": to_csv(result.rows), RESULTS: _to_json(document)}
    folder.mkdir(parents=True, exist_ok=True)
    # The staging folder outlives a clash, so that a long run's output is not lost to one.
    staging = Path(tempfile.mkdtemp(dir=folder, prefix="unsaved-"))
    try:
        for name, content in files.items():
            partial = staging / f"{name}.partial"
            partial.write_bytes(content)
            partial.rename(staging / name)
    except BaseException:  # After a full disk or Ctrl-C, half a result only takes up room.
        shutil.rmtree(staging)
        raise
    for name, source in result.folders.items():
        shutil.move(source, staging / name)
    names = [*result.folders, *files]
    _refuse_to_replace([folder / name for name in names], overwrite, kept_in=staging)
    for path in _outdated(folder, document) if overwrite else ():
        path.unlink()
    for name in names:
        if name in result.folders and (folder / name).exists():
            (folder / name).rename(staging / f"earlier-{name}")
        (staging / name).replace(folder / name)
    shutil.rmtree(staging)
    result.saved_in = folder


def _to_json(document: dict[str, Any]) -> bytes:
    """A row on each line: with `indent`, Python's encoder is several times slower."""
    encode = json.JSONEncoder(allow_nan=False).encode
    head = "".join(f'"{key}": {encode(x)},\n' for key, x in document.items() if key != "rows")
    rows = ",\n".join(map(encode, document["rows"]))
    return f'{{\n{head}"rows": [\n{rows}\n]}}\n'.encode()


def to_csv(rows: Sequence[Row]) -> bytes:
    """Rows as a CSV file, with a column for every key that any of them has."""
    keys = dict.fromkeys(itertools.chain.from_iterable(rows))
    return columns_to_csv(**{key: [each.get(key) for each in rows] for key in keys})


def columns_to_csv(**columns: Sequence[Any]) -> bytes:
    """Columns of equal length as a CSV file, in which no text can run as a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows(zip(*map(inert, columns.values()), strict=True))
    return buffer.getvalue().encode()


def inert(column: Sequence[Any]) -> list[Any]:
    """The column with an apostrophe before any text that a spreadsheet would run."""
    return [f"'{x}" if isinstance(x, str) and x.startswith(_FORMULA_STARTS) else x for x in column]


def versions() -> dict[str, str]:
    """The versions of offgate, Python and the main libraries, and the kind of device."""
    packages = ("jax", "flax", "optax", "numpy")
    return {name: importlib.metadata.version(name) for name in packages} | {
        "offgate": __version__,
        "python": platform.python_version(),
        "device": jax.devices()[0].device_kind,
    }


def _refuse_to_replace(paths: list[Path], overwrite: bool, kept_in: Path | None = None) -> None:
    existing = [path for path in paths if path.exists()]
    if existing and not overwrite:
        remedy = f"this result is in {kept_in}" if kept_in else "pass another --out, or --overwrite"
        raise FileExistsError(f"{existing[0]} already exists; {remedy}")
