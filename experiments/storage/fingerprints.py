"""Short texts that change whenever an input or the code does, so that nothing stale is reused."""

import hashlib
import importlib.util
import os
import sys
import time
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

PACKAGES = ("attacks", "experiments", "hwmodel", "qes", "queueing")
_CODE_SUFFIXES = (".py", ".safetensors")  # The second are the shipped weights.
_STARTED = time.time()
_imported: dict[str, str] = {}  # Each module's source when that was surely what ran.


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


def of_offgate() -> str:
    """Its source and shipped weights, and JAX's version."""
    return of_text(jax.__version__ + of_modules(PACKAGES))


def of_modules(names: Iterable[str]) -> str:
    """The source of modules or packages, as this process runs it."""
    return of_text(repr(list(map(_of_module, names))))


def _of_module(name: str) -> str:
    """If it was edited after its import, as in a notebook, nobody knows which version runs."""
    place = place_of(name)
    files = files_under(place) if place.is_dir() else [place]
    files = [path for path in files if path.suffix in _CODE_SUFFIXES]
    source = of_text(repr([(path.name, of_file(path)) for path in files]))
    edited = any(_STARTED < path.stat().st_mtime <= time.time() for path in files)
    if name not in sys.modules or not edited:
        _imported[name] = source
    return source if _imported.get(name) == source else uuid.uuid4().hex


def place_of(module: str) -> Path:
    """A module's file, or a package's folder."""
    spec = importlib.util.find_spec(module)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not place:
        raise ValueError(f"cannot import {module}; put its folder on PYTHONPATH")
    return Path(place)
