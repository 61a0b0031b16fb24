"""The files behind a path, and digests that change when they do."""

import contextlib
import hashlib
import os
from pathlib import Path


def files_of(place: Path) -> list[Path]:
    """Every file under a folder, or a file with its ONNX weights. A missing path has none."""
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


def stamps(*places: Path) -> str:
    """A digest of their files' names, sizes and times, which reads no content.

    It changes with any write, even one that restores the size and the date.
    """
    listing = repr([(str(path), *stamp(path)) for place in places for path in files_of(place)])
    return hashlib.sha256(listing.encode()).hexdigest()


def stamp(path: Path) -> tuple[int, int, int]:
    """A file's size, and the times of its last write and its last change of any kind."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def content_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
