"""What the tests of sweeps share."""

import contextlib
import sqlite3
import sys

import processes
import pytest

SWEEP = [sys.executable, "-m", "experiments.sweep"]
COUNTS = ("sent_", "offloads", "seeds")


def assert_same_rows(ours, theirs):
    """Exactly for text and counts, and to the tolerance that docs/sweeps.md states for the rest."""
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        assert one.keys() == other.keys()
        for key, value in one.items():
            exact = key.startswith(COUNTS) or not isinstance(value, float)
            scale = abs(one.get(key.removesuffix("_ci95")) or 0) if not exact else 0
            assert other[key] == (value if exact else pytest.approx(value, abs=1e-5 * scale)), key


def stored(folder):
    """How many points a sweep's folder holds, once SQLite has found it sound."""
    if not (folder / "points.sqlite").exists():
        return 0
    with contextlib.closing(sqlite3.connect(folder / "points.sqlite", timeout=60)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        made = database.execute("PRAGMA user_version").fetchone() == (1,)
        return database.execute("SELECT count(*) FROM points").fetchone()[0] if made else 0


def needs_namespaces():
    with contextlib.suppress(FileNotFoundError):
        probe = ["unshare", "--map-root-user", "--net", "--mount", "ip", "link", "set", "lo", "up"]
        if processes.run(probe).returncode == 0:
            return
    pytest.skip("needs Linux's unprivileged namespaces, with unshare and ip")
