"""Which source code a module runs: its own, and that of all it imports, inside functions too."""

import ast
import functools
import importlib.metadata
import importlib.util
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from experiments.storage.files import content_digest, files_of, stamp

PACKAGES = ("attacks", "experiments", "hwmodel", "qes", "queueing", "threefry")
# What offgate computes with, by import name and by distribution. These count by their versions.
_LIBRARIES = {name: name for name in ("flax", "jax", "jaxlib", "numpy", "optax", "scipy")} | {
    "PIL": "pillow"
}
# These give a model's answers, where they are installed.
_RUNTIMES = ("ai-edge-litert", "onnxruntime", "timm", "torch", "transformers")
_SUFFIXES = (".py", ".safetensors")
_STARTED = time.time()
_running: dict[str, list[str]] = {}  # Each unit's digests when they were surely of what ran.


def digests(modules: Iterable[str]) -> dict[str, list[str]]:
    """By name, digests of the source that `modules` can reach, and the libraries' versions.

    Source is taken in units. Each of offgate's modules is one, so that an edit leaves alone what
    the layers below it made. Any other top-level module or package is one as a whole. Imports
    are followed from offgate's modules to each other, and from the user's to anything.
    """
    found, waiting = {"": _versions()}, [unit for name in modules for unit in _units(name)]
    while waiting:
        if (unit := waiting.pop()) in found:
            continue
        if not (_is_ours(unit) or is_users(unit)):  # An installed package may be vast.
            known = unit in sys.modules and _running.get(unit)
            found[unit] = known or _as_running(unit, _files(unit))
            continue
        files = _files(unit)
        found[unit] = _as_running(unit, files)
        reached = _reached(tuple(files), tuple(found[unit]))
        waiting += [each for each in reached if _is_ours(each) or not _is_ours(unit)]
    return {unit: found[unit] for unit in sorted(found) if found[unit]}


def import_name(module: str) -> str:
    """The name under which a module is imported, even if `python -m` calls it `__main__`."""
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return spec.name if spec else module


def is_users(module: str) -> bool:
    """Whether it is the user's own script, notebook or module, and not an installed one."""
    top = module.partition(".")[0]
    if top in PACKAGES or top in sys.stdlib_module_names:
        return False
    place = place_of(top)
    return place is None or {"site-packages", "dist-packages"}.isdisjoint(place.parts)


def place_of(module: str) -> Path | None:
    """A top-level module's file, or a package's folder. A notebook has neither."""
    if module in sys.modules:
        loaded = vars(sys.modules[module])
        folders, file = loaded.get("__path__"), loaded.get("__file__")
    elif spec := module.isidentifier() and importlib.util.find_spec(module):
        folders, file = spec.submodule_search_locations, spec.origin
    else:
        return None
    place = next(iter(folders or ()), file)
    return Path(place) if place else None


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in PACKAGES


def _units(module: str) -> list[str]:
    """Importing one of offgate's modules also runs each package that holds it."""
    top, *rest = module.split(".")
    if top in PACKAGES:
        return [".".join([top, *rest[:depth]]) for depth in range(len(rest) + 1)]
    return [] if top in _LIBRARIES or top in sys.stdlib_module_names else [top]


def _files(unit: str) -> list[Path]:
    top, *rest = unit.split(".")
    if (place := place_of(top)) is None:
        return []
    if top not in PACKAGES:
        return [path for path in files_of(place) if path.suffix in _SUFFIXES or path == place]
    return _our_files(place, *rest)


@functools.cache  # Most are not modules at all, and every point of a sweep asks for each.
def _our_files(package: Path, *names: str) -> list[Path]:
    place = package.joinpath(*names)
    if place.is_dir():
        return [*place.glob("__init__.py"), *sorted(place.glob("weights/*.safetensors"))]
    return files_of(place.with_suffix(".py"))


@functools.cache
def _digest(path: Path, unchanged_since: tuple[int, ...]) -> str:
    return content_digest(path)


def _as_running(unit: str, files: list[Path]) -> list[str]:
    """If a unit was edited after its import, nobody knows which version runs: it matches none."""
    source = [f"{path.name} {_digest(path, stamp(path))}" for path in files]
    edited = any(_STARTED < path.stat().st_mtime <= time.time() for path in files)
    if unit not in sys.modules or not edited:
        _running[unit] = source
    return source if _running.get(unit) == source else [uuid.uuid4().hex]


@functools.cache
def _reached(files: tuple[Path, ...], digests: tuple[str, ...]) -> set[str]:
    """The units that `files` import. They are read anew only when their `digests` change."""
    sources = [path.read_bytes() for path in files if path.suffix == ".py"]
    return {each for source in sources for name in _imports(source) for each in _units(name)}


def _imports(source: bytes) -> list[str]:
    """The absolute imports in a file. `from a import b` gives `a.b`, which may be no module."""

    def within(statement: ast.AST) -> Iterator[str]:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            for inner in getattr(statement, block, ()):
                yield from within(inner)

    try:
        return list(within(ast.parse(source)))
    except SyntaxError:  # A file that cannot be parsed imports nothing.
        return []


@functools.cache
def _versions() -> list[str]:
    names = (*_LIBRARIES.values(), *_RUNTIMES)
    found = {name: list(importlib.metadata.distributions(name=name)) for name in names}
    return [f"{name} {each[0].version}" for name, each in found.items() if each]
