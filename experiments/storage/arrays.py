"""A user's array of numbers, from a .npy or a CSV file."""

import tokenize
from pathlib import Path

import numpy as np

from experiments.storage.sheets import read_sheet

MAX_BYTES = 2**30
_NOT_CLASSES = {"id", "index", "label", "target", "class", "prediction"}


def is_npy(path: Path) -> bool:
    """Whether the file's name says that it is a NumPy array."""
    return path.suffix.lower() == ".npy"


def read_array(path: Path) -> np.ndarray:
    """The numbers in a .npy or CSV file, as floats: of 32 bits, if that holds them all."""
    if not is_npy(path):
        sheet = read_sheet(path)
        columns = sheet.columns_of_numbers()
        for name in _NOT_CLASSES.intersection(sheet.header) if len(columns) > 1 else ():
            if sheet.header.index(name) in columns:
                raise ValueError(f"{path} has a column {name}, which is no class; remove it")
        return np.column_stack([sheet.numbers(column) for column in columns])
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB")
    try:
        stored = np.lib.format.open_memmap(path, "r")  # A header's size is then not taken on trust.
        array = stored.astype(np.result_type(stored, np.float32), subok=False)
    except (ValueError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"{path} is not a NumPy array of numbers: {error}") from None
    if array.dtype.kind != "f":
        raise ValueError(f"{path} is not a NumPy array of numbers: it holds {stored.dtype}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{path} is empty")
    return array


def check_rows(path: Path, bad: np.ndarray, problem: str) -> None:
    """Raises a ValueError that names the first row in which `bad` is true."""
    if bad.any():
        raise ValueError(f"{path}: row {np.argwhere(bad)[0, 0] + 1} {problem}")
