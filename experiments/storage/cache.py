"""The one cache: what offgate keeps between commands, in the user's cache folder.

It has one rule. Something is reused only if the code that made it, and that code's inputs, have
the same fingerprint as they had then.
"""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from experiments.storage import fingerprints

FORMAT = 2


def root() -> Path:
    """offgate's folder in the user's cache folder."""
    return platformdirs.user_cache_path("offgate")


class Cache:
    """A folder of what `maker`, a function or a class, computes from `inputs`.

    An entry in it is named by any value that tells it from the others, such as a batch's number.
    It holds a tree of arrays, numbers and text, and appears whole or not at all.
    """

    def __init__(self, maker: Callable, *inputs: Any) -> None:
        self.folder = root() / "computed" / fingerprints.of((FORMAT, maker, inputs))

    def keep[Tree](self, entry: Any, compute: Callable[[], Tree], like: Any = None) -> Tree:
        """What `compute` returns, or returned before. `like` is as for `read`."""
        path = self._path(entry)
        if not path.exists():
            _write(path, _to_bytes(compute()))
        return _read(path, like)

    def keep_file(self, entry: Any, compute: Callable[[], bytes]) -> Path:
        """A file of the bytes that `compute` returns, or returned before."""
        path = self._path(entry)
        if not path.exists():
            _write(path, compute())
        return path

    def read(self, entry: Any, like: Any = None) -> Any:
        """The entry's tree, or None if there is none.

        A tree that holds tuples or lists is restored in the structure of the example `like`.
        """
        path = self._path(entry)
        return _read(path, like) if path.exists() else None

    def write(self, entry: Any, tree: Any) -> None:
        """Stores `tree` as the entry, in place of any earlier one."""
        _write(self._path(entry), _to_bytes(tree))

    def lock(self) -> FileLock:
        """A lock on this folder, for which another run of the same work waits."""
        return _lock(self.folder)

    def take_folder(self, name: str) -> Path:
        """Moves a sub-folder out of this one, for the caller to move into its result."""
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return (self.folder / name).rename(self.folder.with_suffix(f".{uuid.uuid4().hex}"))

    def discard(self) -> None:
        """Deletes the folder. It suits entries that served only to resume a run."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _path(self, entry: Any) -> Path:
        return self.folder / fingerprints.of(entry)


def fill_once(folder: Path, fill: Callable[[Path], object]) -> Path:
    """`folder`, made by `fill` if it is missing. It appears whole, and other processes wait."""
    with _lock(folder):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder


def _lock(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_suffix(".lock"))


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def _to_bytes(tree: Any) -> bytes:
    from flax import serialization  # Flax is slow to import.

    return serialization.to_bytes({"format": FORMAT, "tree": tree})


def _read(path: Path, like: Any) -> Any:
    from flax import serialization

    try:
        return serialization.from_bytes({"tree": like}, path.read_bytes())["tree"]
    except (ValueError, AttributeError):
        raise ValueError(f"{path} is damaged; delete it to start again") from None
