"""What offgate keeps between commands, in the user's cache folder."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy
from filelock import FileLock

from experiments.storage import fingerprints

FORMAT = 1
Arrays = dict[str, np.ndarray]


def path_for(kind: str, identity: Any) -> Path:
    """A place named after `identity`: a pytree of all that determines its content."""
    return platformdirs.user_cache_path("offgate") / kind / fingerprints.of_tree(identity, FORMAT)


def write(path: Path, content: bytes) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_arrays(path: Path, arrays: Arrays) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write(path, safetensors.numpy.save(contiguous, {"format": str(FORMAT)}))


def read_arrays(path: Path) -> Arrays:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError:
        raise ValueError(f"{path} is damaged; delete it to start again") from None


def kept(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """What `compute` returns, or returned before into `path`."""
    if path.exists():
        return read_arrays(path)
    arrays = compute()
    write_arrays(path, arrays)
    return arrays


class Journal:
    """The finished parts of a long run, so that the same command resumes it.

    As a context manager it makes a second run of the same work wait, and forgets the parts once
    the run has succeeded.
    """

    def __init__(self, identity: Any) -> None:
        self.folder = path_for("unfinished", (fingerprints.of_offgate(), identity))
        self._lock = FileLock(self.folder.with_suffix(".lock"))

    def __enter__(self) -> "Journal":
        self._lock.acquire()
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if error_type is None:
            shutil.rmtree(self.folder, ignore_errors=True)
        self._lock.release()

    def hand_over(self, name: str) -> Path:
        """Takes a sub-folder out of the journal, for the caller to move into its result."""
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return (self.folder / name).rename(self.folder.with_suffix(f".{uuid.uuid4().hex}"))

    def arrays(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        return kept(self.folder / path_for("", name).name, compute)
