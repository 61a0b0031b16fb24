"""A user's array, from a .npy file."""

import tokenize
from pathlib import Path

import numpy as np

MAX_BYTES = 2**30


def is_npy(path: Path) -> bool:
    """Whether the file's name says that it is a NumPy array."""
    return path.suffix.lower() == ".npy"


def read_array(path: Path, text: bool = False) -> np.ndarray:
    """The numbers in a .npy file, as floats: of 32 bits, if that holds them all.

    With `text`, an array of strings is returned as it is.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB")
    try:
        stored = np.lib.format.open_memmap(path, "r")  # A header's size is then not taken on trust.
        is_text = text and stored.dtype.kind == "U"
        kind = stored.dtype if is_text else np.result_type(stored, np.float32)
        array = stored.astype(kind, subok=False)
    except (ValueError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"{path} is not a NumPy array of numbers: {error}") from None
    if array.dtype.kind != "f" and not is_text:
        raise ValueError(f"{path} is not a NumPy array of numbers: it holds {stored.dtype}")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{path} is empty")
    return array


def check_rows(path: Path, bad: np.ndarray, problem: str) -> None:
    """Raises a ValueError that names the first row in which `bad` is true."""
    if bad.any():
        raise ValueError(f"{path}: row {np.argwhere(bad)[0, 0] + 1} {problem}")
