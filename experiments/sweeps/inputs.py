"""The files that a point's flags name: what they are now, and how they reach a worker."""

import functools
import io
import re
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from experiments.common import plugins
from experiments.common.flags import facts_of
from experiments.storage import cache, fingerprints, source_code
from experiments.storage.files import content_digest, files_of, stamps
from experiments.sweeps.grids import Settings, is_a_path

MOST_BYTES_SENT = 2**32


class Input(NamedTuple):
    """A file or a folder that a flag names, as it was when the sweep began."""

    text: str  # As the flag has it.
    root: Path  # What that names.
    place: Path  # What is read: the root, or a folder in it.
    stamps: str
    fingerprint: str  # A file's is of its content. A folder is too large for that, and has stamps.

    def check_unchanged(self) -> None:
        """Raises a ValueError if it has been written since the sweep began."""
        if stamps(self.place) != self.stamps:
            raise ValueError(f"{self.text} changed during the run; start it again")

    def packed(self) -> bytes:
        """Its files as an archive, to send to a worker."""
        files = files_of(self.place)
        if sum(path.stat().st_size for path in files) > MOST_BYTES_SENT:
            raise ValueError(f"{self.text} is over the limit of 4 GiB for what workers are sent")
        return pack(self.root.parent, files)


class Inputs:
    """Finds the files and the user's modules that a command's flags name."""

    def __init__(self, config_type: type) -> None:
        self._facts = facts_of(config_type)
        self._find = functools.cache(_find)  # Each is read once, however many points name it.

    def files(self, settings: Settings) -> list[Input]:
        """The existing files and folders among these flags' values, in the order of the flags."""
        found = []
        for name, value in sorted(settings.items()):
            if self._facts[name].path and isinstance(value, str):
                dataset = settings.get("dataset") if name == "data_dir" else None
                found.append(self._find(value, dataset))
                if self._facts[name].is_list:  # As in --grid='detector=mine,d1'.
                    for listed in re.findall(r"=([^\s;]+)", value):
                        found += [self._find(text, None) for text in listed.split(",")]
        return [each for each in found if each]

    def modules(self, settings: Settings) -> tuple[str, ...]:
        """The top-level modules of every `module:name` among these flags' values."""
        texts = (str(value) for name, value in settings.items() if self._facts[name].plugin)
        modules = sorted({module for text in texts for module in plugins.modules_in(text)})
        for module in modules:
            if source_code.place_of(module) is None:
                raise ValueError(f"found no file for the module {module}; put one on PYTHONPATH")
        return tuple(modules)


def pack(parent: Path, files: list[Path]) -> bytes:
    """`files` as a tar archive, named from `parent`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", dereference=True) as archive:
        for path in files:
            archive.add(path, path.relative_to(parent))
    return buffer.getvalue()


def unpack(packed: bytes, folder: Path) -> None:
    """Extracts what `pack` made into `folder`."""
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")


def received(source: Input, fetch: Callable[[], bytes]) -> Path:
    """On a worker: where `source` is. It is fetched once, into the worker's cache."""
    folder = cache.Cache(unpack, source.fingerprint, source.root.name).folder
    return cache.fill_once(folder, lambda into: unpack(fetch(), into)) / source.root.name


def _find(text: str, dataset: str | None) -> Input | None:
    if not is_a_path(text):
        return None
    # A link to a file keeps its name, whose suffix says what it is.
    root = place = Path(text).resolve() if Path(text).is_dir() else Path(text).absolute()
    if dataset is not None:  # The folder may hold many other data sets.
        from experiments.datasets.layouts import LAYOUTS

        if dataset in LAYOUTS and (place / LAYOUTS[dataset].folder).is_dir():
            place /= LAYOUTS[dataset].folder
    state = stamps(place)
    content = state if place.is_dir() else list(map(content_digest, files_of(place)))
    return Input(text, root, place, state, fingerprints.of(content))
