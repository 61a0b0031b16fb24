"""A command's result, and its folder: results.json, results.csv and any further files."""

import csv
import dataclasses
import importlib.metadata
import io
import json
import math
import os
import platform
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments import __version__
from experiments.reports.tables import Table

FORMAT = 1
Row = dict[str, Any]
_RESULTS = "results.json"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclasses.dataclass
class Result:
    rows: list[Row]
    summary: list[str | Table]  # What the command prints.
    files: dict[str, bytes] = dataclasses.field(default_factory=dict)
    folders: dict[str, Path] = dataclasses.field(default_factory=dict)  # Saving moves them in.
    broken_limits: list[str] = dataclasses.field(default_factory=list)  # Of those the user gave.


def row(*parts: Mapping[str, Any], **values: Any) -> Row:
    """A flat row of plain Python values. What is undefined or infinite becomes None."""
    merged = {key: value for part in (*parts, values) for key, value in part.items()}
    return {key: _plain(value) for key, value in merged.items()}


def check_writable(folder: Path, overwrite: bool) -> None:
    """Fails now, before any work, if a result could not be saved in `folder`."""
    _refuse_to_replace([folder / _RESULTS], overwrite)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"cannot write results to {folder}: {nearest} is a file")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"cannot write results to {folder}: {nearest} is read-only")


def check_replaceable(folder: Path, name: str, command: str) -> None:
    """A folder within a result is replaced whole, so only one that this command wrote may be."""
    if (folder / name).exists():
        earlier = (
            json.loads((folder / _RESULTS).read_bytes()) if (folder / _RESULTS).exists() else {}
        )
        if earlier.get("command") != command:
            raise FileExistsError(
                f"{folder / name} exists and is not from offgate {command}; pass another --out"
            )


def save(result: Result, command: str, config: Any, folder: Path, overwrite: bool) -> None:
    """Writes every file aside and then moves them in, results.json last."""
    document = {
        "format": FORMAT,
        "command": command,
        "config": row(vars(config)),
        "versions": versions(),
        "rows": result.rows,
    }
    files = result.files | {
        "results.csv": to_csv(result.rows),
        _RESULTS: json.dumps(document, indent=1, allow_nan=False).encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    # The staging folder outlives a clash, so that a long run's output is not lost to one.
    staging = Path(tempfile.mkdtemp(dir=folder, prefix="unsaved-"))
    for name, content in files.items():
        partial = staging / f"{name}.partial"
        partial.write_bytes(content)
        partial.rename(staging / name)
    for name, source in result.folders.items():
        shutil.move(source, staging / name)
    names = [*result.folders, *files]
    _refuse_to_replace([folder / name for name in names], overwrite, kept_in=staging)
    for name in names:
        if name in result.folders and (folder / name).exists():
            (folder / name).rename(staging / f"earlier-{name}")
        (staging / name).replace(folder / name)
    shutil.rmtree(staging)


def to_csv(rows: Sequence[Row]) -> bytes:
    keys = dict.fromkeys(key for each in rows for key in each)
    return columns_to_csv(**{key: [each.get(key) for each in rows] for key in keys})


def columns_to_csv(**columns: Sequence[Any]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    writer.writerows(zip(*(map(_inert, column) for column in columns.values()), strict=True))
    return buffer.getvalue().encode()


def _inert(value: Any) -> Any:
    """`value` in a form that a spreadsheet will not run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def versions() -> dict[str, str]:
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


def _plain(value: Any) -> Any:
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        scalar = np.asarray(value)[()]
        # Through its shortest text, float32 0.46 stays 0.46 and not 0.46000000834.
        value = float(str(scalar)) if isinstance(scalar, np.floating) else scalar.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
