"""The files that a point's flags name: what they are now, and how they reach a worker."""

import functools
import io
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from experiments.common import plugins
from experiments.storage import cache, fingerprints
from experiments.sweeps.grids import Settings, is_a_path

MOST_BYTES_SENT = 2**32
_NAMES_OR_PATHS = ("model", "surrogate", "detector", "platform", "classes")  # Flags' endings.
_PLUGIN_FLAGS = ("attack", "dataflow", "detector", "gate", "policy")


class Input(NamedTuple):
    text: str  # As the flag has it.
    root: Path  # What that names.
    place: Path  # What is read: the root, or a folder in it.
    stamps: str
    fingerprint: str  # A file's is of its content. A folder is too large for that, and has stamps.

    def check_unchanged(self) -> None:
        if fingerprints.stamps(self.place) != self.stamps:
            raise ValueError(f"{self.text} changed during the sweep; run it again")

    def packed(self) -> bytes:
        files = fingerprints.files_of(self.place)
        if sum(path.stat().st_size for path in files) > MOST_BYTES_SENT:
            raise ValueError(f"{self.text} is over the limit of 4 GiB for what workers are sent")
        return pack(self.root.parent, files)


class Inputs:
    """All that a sweep reads. Each is looked at once, however many points name it."""

    def __init__(self, path_flags: set[str]) -> None:
        self._path_flags = path_flags
        self._find = functools.cache(_find)

    def of(self, settings: Settings) -> list[Input]:
        found = (
            self._find(value, settings.get("dataset") if name == "data_dir" else None)
            for name, value in settings.items()
            if isinstance(value, str)
            and (name in self._path_flags or name.endswith(_NAMES_OR_PATHS))
        )
        return [each for each in found if each]


def own_modules(settings: Settings) -> tuple[str, ...]:
    """The top-level modules of the user's `module:name` values."""
    names = [
        name.strip()
        for flag, value in settings.items()
        if flag in _PLUGIN_FLAGS
        for name in str(value).split(",")
    ]
    modules = {name.partition(":")[0].split(".")[0] for name in filter(plugins.is_own, names)}
    return tuple(sorted(modules))


def pack(parent: Path, files: list[Path]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for path in files:
            archive.add(path, path.relative_to(parent))
    return buffer.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")


def received(source: Input, fetch: Callable[[], bytes]) -> Path:
    """On a worker: where `source` is. It is fetched once, into the worker's cache."""
    folder = cache.path_for("inputs", (source.fingerprint, source.root.name))
    partial = folder.with_suffix(".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial.mkdir(exist_ok=True)
            unpack(fetch(), partial)
            partial.rename(folder)
    return folder / source.root.name


def _find(text: str, dataset: str | None) -> Input | None:
    if not is_a_path(text):
        return None
    # A link to a file keeps its name, whose suffix says what it is.
    root = place = Path(text).resolve() if Path(text).is_dir() else Path(text).absolute()
    if dataset is not None:  # The folder may hold many other data sets.
        from experiments.datasets.layouts import LAYOUTS

        if dataset in LAYOUTS and (place / LAYOUTS[dataset].folder).is_dir():
            place /= LAYOUTS[dataset].folder
    stamps = fingerprints.stamps(place)
    contents = (
        stamps
        if place.is_dir()
        else repr(list(map(fingerprints.of_file, fingerprints.files_of(place))))
    )
    return Input(text, root, place, stamps, fingerprints.of_text(contents))
