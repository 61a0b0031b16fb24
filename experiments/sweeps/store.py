"""Finished points, in an SQLite file: a kill or a full disk cannot leave one half written."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from experiments.sweeps.tasks import PointResult

FORMAT = 1
_WAIT_FOR_ANOTHER_WRITER_S = 600


class PointStore:
    """Each point's rows or error, by its key. Without a path they last as long as this object."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        with self._named_errors():
            self._database = sqlite3.connect(path or ":memory:", timeout=_WAIT_FOR_ANOTHER_WRITER_S)
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise ValueError(f"{path} has format {version}, but this offgate reads {FORMAT}")
            if not version:
                self._database.executescript(
                    "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS points "
                    "(key TEXT PRIMARY KEY, rows TEXT NOT NULL, error TEXT); "
                    f"PRAGMA user_version = {FORMAT}; COMMIT"
                )

    def __enter__(self) -> "PointStore":
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()

    def finished(self) -> set[str]:
        """The keys of the points that succeeded. One that failed is left out, to be tried again."""
        with self._named_errors():
            found = self._database.execute("SELECT key FROM points WHERE error IS NULL")
            return {key for (key,) in found}

    def put(self, keys: Sequence[str], results: Sequence[PointResult]) -> None:
        """Stores a result under each key: all of them, or none."""
        records = [
            (key, json.dumps(rows, separators=(",", ":")), error)
            for key, (rows, error) in zip(keys, results, strict=True)
        ]
        with self._named_errors(), self._database:
            self._database.executemany("REPLACE INTO points VALUES (?, ?, ?)", records)

    def get(self, keys: Iterable[str]) -> list[PointResult]:
        """The stored result for each key."""
        query = "SELECT rows, error FROM points WHERE key = ?"
        with self._named_errors(), self._database:
            self._database.execute("BEGIN")  # One lock for all the reads.
            found = [self._database.execute(query, (key,)).fetchone() for key in keys]
        # Read as one text, the rows share their keys' strings.
        rows = json.loads(f"[{','.join(text for text, _ in found)}]")
        return [PointResult(each, error) for each, (_, error) in zip(rows, found, strict=True)]

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise OSError(f"{self.path}: {error}; its finished points are kept") from None
        except sqlite3.DatabaseError as error:
            raise ValueError(f"{self.path}: {error}; delete it to start again") from None
