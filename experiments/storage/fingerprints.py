"""Short texts that change whenever an input or the code does, so that nothing stale is reused."""

import contextlib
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


def stamps(*places: Path) -> str:
    """Changes with any write to their files, even one that restores the size and the date."""
    stats = ((str(path), path.stat()) for place in places for path in files_of(place))
    return of_text(repr([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats]))


def files_of(place: Path) -> list[Path]:
    """All under a folder, or a file with those that hold its weights. What is missing has none."""
    files = [place]
    if place.is_dir():
        files = []
        for parent, folders, names in os.walk(place, followlinks=True):
            here = Path(parent)
            if here.is_symlink() and any(map(here.samefile, here.parents)):  # A loop.
                folders.clear()
            else:
                files += [here / name for name in names]
    elif place.suffix.lower() == ".onnx":
        with contextlib.suppress(Exception):  # Whatever reads it will name what is wrong.
            import onnx

            tensors = onnx.load(place, "protobuf", load_external_data=False).graph.initializer
            entries = (entry for tensor in tensors for entry in tensor.external_data)
            files += {place.parent / entry.value for entry in entries if entry.key == "location"}
    return sorted(filter(Path.is_file, files))


def of_offgate() -> str:
    """Its source and shipped weights, and JAX's version."""
    return of_text(jax.__version__ + of_modules(PACKAGES))


def of_modules(names: Iterable[str]) -> str:
    """The source of modules or packages, as this process runs it."""
    return of_text(repr(list(map(_of_module, names))))


def _of_module(name: str) -> str:
    """If it was edited after its import, as in a notebook, nobody knows which version runs."""
    files = [path for path in files_of(place_of(name)) if path.suffix in _CODE_SUFFIXES]
    source = of_text(repr([(path.name, of_file(path)) for path in files]))
    edited = any(_STARTED < path.stat().st_mtime <= time.time() for path in files)
    if name not in sys.modules or not edited:
        _imported[name] = source
    return source if _imported.get(name) == source else uuid.uuid4().hex


def place_of(module: str) -> Path:
    """A module's file, or a package's folder."""
    if module == "__main__":  # A script has no spec, and a notebook no file either.
        place = getattr(sys.modules[module], "__file__", None)
    else:
        spec = importlib.util.find_spec(module)
        place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    if not place:
        raise ValueError(f"found no file for the module {module}; put one on PYTHONPATH")
    return Path(place)
