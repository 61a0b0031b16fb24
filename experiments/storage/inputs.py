"""Users' scores, labels, service times, platforms and quality, each checked as it is read."""

import math
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import attacks
import hwmodel
from experiments.checks import check_choice
from experiments.storage.sheets import Sheet, read_sheet

_SUM_TOLERANCE = 0.02  # Allows for probabilities that were rounded on saving.
_BATCH_SIZE = ("batch_size", "batchsize")
_NOT_CLASSES = {"id", "index", "label", "target", "class", "prediction"}
_PLATFORM_FORMAT = 1
_MOST_PLATFORM_BYTES = 2**20
_QUALITY_COLUMNS = ("detector", "bits", "roc_auc")


class Measured(NamedTuple):
    """What a user found for one detector at one width."""

    roc_auc: float
    exit_fractions: tuple[float, ...]  # Empty if not given.


def read_logits(path: Path) -> np.ndarray:
    """Scores [images, classes] as logits. Rows that sum to 1, or to 100, are probabilities."""
    scores = _read_array(path)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(
            f"{path} must have a column for each class, but its shape is {scores.shape}"
        )
    _check_rows(path, np.isnan(scores) | np.isposinf(scores), "holds NaN or infinity")
    _check_rows(path, np.isneginf(scores.max(axis=1)), "has no finite score")
    sums = scores.sum(axis=1)
    for whole in (1, 100):
        if scores.min() >= 0 and np.allclose(sums, whole, rtol=_SUM_TOLERANCE):
            return np.asarray(attacks.logits_from_probabilities(scores / sums[:, None]))
    if scores.min() >= 0 and scores.max() <= 1:
        off = ~np.isclose(sums, 1, rtol=_SUM_TOLERANCE)
        _check_rows(path, off, "does not sum to 1, although the scores look like probabilities")
    # A log-probability of minus infinity is a probability of 0.
    shifted = scores - scores.max(axis=1, keepdims=True)
    floor = float(attacks.logits_from_probabilities(0.0))
    return np.where(np.isneginf(shifted), min(floor, shifted[np.isfinite(shifted)].min()), shifted)


def read_labels(path: Path, classes: int) -> np.ndarray:
    """Class numbers from 0, one for each image, or one-hot rows."""
    labels = _read_array(path)
    if labels.ndim == 2 and labels.shape[1] == classes and np.all(labels.sum(axis=1) == 1):
        _check_rows(path, ~np.isin(labels, (0, 1)), "is not one-hot")
        return labels.argmax(axis=1)
    if labels.size != len(labels):
        raise ValueError(f"{path} must hold one label for each image, but has shape {labels.shape}")
    unknown = ~np.isin(labels, np.arange(classes))
    _check_rows(path, unknown, f"is not a class number from 0 to {classes - 1}")
    return labels.ravel().astype(np.int32)


def read_service_times(path: Path) -> dict[int, np.ndarray]:
    """Milliseconds by rising batch size, from 1, which is the size if there is no `batch_size`.

    They are in the column `service_ms`, or in a file's only one if it is unnamed or named in `ms`.
    """
    if _is_npy(path):
        times = _read_array(path)
        if times.size != len(times):
            raise ValueError(f"{path} must hold a list of times, but has shape {times.shape}")
        _check_rows(path, ~(np.isfinite(times) & (times > 0)), "is not a time above 0")
        return {1: times.ravel()}
    sheet = read_sheet(path, ["service_ms"])
    in_ms = not sheet.header or "ms" in sheet.header[0].split("_")
    alone = sheet.cells.shape[1] == 1 and in_ms
    times = service_column(sheet, 0 if alone else sheet.column("service_ms"))
    column = next((sheet.column(name) for name in _BATCH_SIZE if name in sheet.header), None)
    if column is None:
        return {1: times}
    sizes = sheet.numbers(column)
    sheet.check(
        column, np.isfinite(sizes) & (sizes >= 1) & (sizes == sizes.round()), "is not a batch size"
    )
    if 1 not in sizes:
        raise ValueError(f"{path} needs times for a batch_size of 1 too")
    return {int(size): times[sizes == size] for size in np.unique(sizes)}


def service_column(sheet: Sheet, column: int) -> np.ndarray:
    times = sheet.numbers(column)
    sheet.check(column, np.isfinite(times) & (times > 0), "is not a time above 0")
    return times


def read_platform(name: str) -> hwmodel.Platform | hwmodel.Board:
    """A built-in platform, or a TOML file of the fields in which it differs from its `base`."""
    if name in hwmodel.PLATFORMS:
        return hwmodel.PLATFORMS[name]
    known = ", ".join(hwmodel.PLATFORMS)
    if not Path(name).is_file():
        raise ValueError(f"--platform must be a TOML file or one of {known}, but is {name!r}")
    if Path(name).stat().st_size > _MOST_PLATFORM_BYTES:
        raise ValueError(f"{name} is larger than the limit of 1 MiB for a platform file")
    try:
        fields = tomllib.loads(Path(name).read_text(encoding="utf-8-sig"))
        if (version := fields.pop("format", _PLATFORM_FORMAT)) != _PLATFORM_FORMAT:
            raise ValueError(
                f"its format is {version!r}, but this offgate reads {_PLATFORM_FORMAT}"
            )
        base = fields.pop("base", "robustedge")
        check_choice("base", base, list(hwmodel.PLATFORMS))
        allowed = hwmodel.PLATFORMS[base]._fields
        for field, value in fields.items():
            if field not in allowed:
                raise ValueError(f"{field} is not one of {base}'s fields: {', '.join(allowed)}")
            if isinstance(value, list) and field not in hwmodel.LISTS:
                raise ValueError(f"{field} must be one number")
            if isinstance(value, list) and any(type(each) not in (int, float) for each in value):
                raise ValueError(f"{field} must be a list of numbers, but is {value}")
        platform = hwmodel.PLATFORMS[base]._replace(**fields)
        hwmodel.check_platform(platform)
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not a TOML file in UTF-8; save it as one") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return platform


def read_quality(path: Path) -> dict[tuple[str, int], Measured]:
    """By detector and bits. Columns `exit_at_layer_N` are optional, and blank past the last."""
    sheet = read_sheet(path, _QUALITY_COLUMNS)
    names, widths, areas = map(sheet.column, _QUALITY_COLUMNS)
    bits, roc_auc = sheet.numbers(widths), sheet.numbers(areas)
    sheet.check(widths, np.isin(bits, hwmodel.BIT_WIDTHS), "is not a supported bit width")
    sheet.check(areas, (roc_auc >= 0) & (roc_auc <= 1), "is not a ROC AUC from 0 to 1")
    depth = sum(name.startswith("exit_at_layer_") for name in sheet.header)
    exits = [sheet.column(f"exit_at_layer_{n + 1}") for n in range(depth)]
    filled = sheet._replace(cells=np.where(sheet.cells == "", "nan", sheet.cells))
    by_layer = np.reshape([filled.numbers(column) for column in exits], (depth, len(bits))).T
    measured = {}
    for n, line in enumerate(sheet.lines):
        name, given = sheet.cells[n, names], by_layer[n, : np.isfinite(by_layer[n]).sum()]
        if (name, bits[n]) in measured:
            raise ValueError(f"{path}, line {line}: {name} at {bits[n]:g} bits is listed twice")
        if len(given) and not exit_shares(given):
            raise ValueError(f"{path}, line {line}: the exits must be shares that sum to 1")
        measured[name, int(bits[n])] = Measured(roc_auc[n], exit_shares(given))
    return measured


def exit_shares(values: Iterable[str | float]) -> tuple[float, ...]:
    """Scaled to sum to 1 if only rounding keeps them from it, and otherwise nothing."""
    try:
        shares = [float(value) for value in values]
    except ValueError:
        return ()
    valid = math.isclose(sum(shares), 1, abs_tol=0.011) and min(shares) >= 0
    return tuple(share / sum(shares) for share in shares) if valid else ()


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _read_array(path: Path) -> np.ndarray:
    if not _is_npy(path):
        sheet = read_sheet(path)
        columns = sheet.columns_of_numbers()
        for name in _NOT_CLASSES.intersection(sheet.header) if len(columns) > 1 else ():
            if sheet.header.index(name) in columns:
                raise ValueError(f"{path} has a column {name}, which is no class; remove it")
        return np.column_stack([sheet.numbers(column) for column in columns])
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False).astype(np.float64)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a NumPy array of numbers: {error}") from None
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{path} is empty")
    return array


def _check_rows(path: Path, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise ValueError(f"{path}: row {np.argwhere(bad)[0, 0] + 1} {problem}")
