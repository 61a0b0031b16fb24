"""A gateway's log: a row for each request that met the policy, as `simulate --trace` reads it."""

import math
from pathlib import Path

from experiments.gateway.room import Ticket

FILE_NAME, FORMAT = "requests.csv", 1
_HEADER = "time_s,source,tier,lowest_tier,service_ms,outcome,wait_ms,format\n"
_MOST_IN_A_FILE_MB = 200  # A log of up to 256 MiB can be replayed.


class RequestLog:
    """Appends to requests.csv. A full one becomes requests.1.csv, and so on up to `most_mb`."""

    def __init__(self, folder: Path, most_mb: float) -> None:
        files = max(math.ceil(most_mb / _MOST_IN_A_FILE_MB), 2)
        self.path, self._most_bytes = folder / FILE_NAME, most_mb * 1e6 / files
        self._paths = [self.path, *(self.path.with_suffix(f".{n}.csv") for n in range(1, files))]
        self._lines: list[str] = []

    def add(self, ticket: Ticket, outcome: str, began_us: int, service_ms: float | None) -> None:
        """Keeps a row for the next `flush`. `began_us` is the Unix time of the tickets' zero."""
        if self._most_bytes:
            identity, trusted, flagged = ticket.sender
            self._lines.append(
                f"{(began_us + ticket.arrival_us) / 1e6:.6f},id{identity.hex()},"
                f"{'trusted' if trusted else 'anonymous'},{flagged:d},"
                f"{'' if service_ms is None else f'{max(service_ms, 0.001):.3f}'},{outcome},"
                f"{(ticket.decided_us - ticket.arrival_us) / 1000:.3f},{FORMAT}\n"
            )

    def flush(self) -> None:
        """Writes the rows that were added: all of them or, with an OSError, none."""
        text, self._lines = "".join(self._lines), []
        if not text:
            return
        if self.path.exists() and self.path.stat().st_size + len(text) > self._most_bytes:
            for newer, older in reversed(list(zip(self._paths, self._paths[1:], strict=False))):
                if newer.exists():
                    newer.replace(older)
        with self.path.open("ab", buffering=0) as file:
            size = file.tell()
            content = (text if size else _HEADER + text).encode()
            if file.write(content) < len(content):
                file.truncate(size)  # Half a row would spoil the next one too.
                raise OSError(f"no room for {self.path}")
