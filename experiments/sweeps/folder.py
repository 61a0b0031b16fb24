"""A sweep's folder, which later runs of it resume and widen."""

import contextlib
import re
import shutil
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from experiments.common import terminal
from experiments.storage import results

STORE, POINTS, POINT_FILES, REPORT = "points.sqlite", "points.csv", "points", "report.html"
_KEY = re.compile("[0-9a-f]{16}-[0-9a-f]{16}")  # Each row of POINTS begins with one.


@contextlib.contextmanager
def held(folder: Path) -> Iterator[None]:
    """Locks a sweep's folder. A second sweep waits here, and then reuses what the first stored."""
    results.check_writable(folder, overwrite=True)
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        terminal.say(f"Waiting for another sweep in {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def earlier_points(folder: Path, keys: Collection[str]) -> set[str]:
    """The keys in `folder`'s tables. A sweep whose `keys` leave any of them out is refused."""
    if not (folder / results.RESULTS).exists():
        return set()
    earlier: set[str] = set()
    if results.command_of(folder) == "sweep" and (folder / POINTS).exists():
        lines = (folder / POINTS).read_text("utf-8", "replace").splitlines()
        earlier = {found[0] for found in map(_KEY.match, lines) if found}
    if not earlier or not _asked(earlier) <= _asked(keys):
        raise FileExistsError(
            f"{folder} holds results that this sweep does not include; "
            "pass another --out, or --overwrite"
        )
    return earlier


def set_aside(folder: Path) -> Path:
    """Copies the tables that are about to be replaced to a dated sub-folder, and returns that."""
    made = time.localtime((folder / results.RESULTS).stat().st_mtime)
    aside = folder / time.strftime("earlier-%Y%m%d-%H%M%S", made)
    aside.mkdir(exist_ok=True)
    for name in (POINTS, REPORT, "results.csv", results.RESULTS):
        if (folder / name).exists():
            Path(shutil.copy(folder / name, aside / f"{name}.partial")).replace(aside / name)
    return aside


def _asked(keys: Collection[str]) -> set[str]:
    return {key.partition("-")[0] for key in keys}
