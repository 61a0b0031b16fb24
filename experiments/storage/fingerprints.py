"""Short texts that change whenever an input or the code does, so that nothing stale is reused."""

import functools
import hashlib
import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

PACKAGES = ("attacks", "experiments", "hwmodel", "qes", "queueing")
_CODE_SUFFIXES = (".py", ".safetensors")  # The second are the shipped weights.


def of_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


def of_tree(tree: Any, version: int = 1) -> str:
    """For a pytree of arrays, numbers and texts."""
    digest = hashlib.sha256(repr((version, jax.tree.structure(tree))).encode())
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:24]


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def stamp(path: Path) -> tuple[int, ...] | None:
    """Changes with any write, even one that restores the size and the time of modification."""
    if not path.exists():
        return None
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def files_under(folder: Path) -> list[Path]:
    walk = os.walk(folder, followlinks=True)
    return sorted(Path(parent, name) for parent, _, names in walk for name in names)


@functools.cache
def of_offgate() -> str:
    """Its source and shipped weights, and JAX's version. Like the imports, it is read once."""
    return of_text(jax.__version__ + of_modules(PACKAGES))


def of_modules(names: Iterable[str]) -> str:
    """The source of modules or packages."""
    files = [
        path
        for place in map(place_of, names)
        for path in (files_under(place) if place.is_dir() else [place])
        if path.suffix in _CODE_SUFFIXES
    ]
    return of_text(repr([(path.name, of_file(path)) for path in files]))


def place_of(module: str) -> Path:
    """A module's file, or a package's folder."""
    spec = importlib.util.find_spec(module)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not place:
        raise ValueError(f"cannot import {module}; put its folder on PYTHONPATH")
    return Path(place)
