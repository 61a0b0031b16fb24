"""The flags that name a log of offloads, and say what its columns hold."""

import dataclasses
from pathlib import Path

from experiments.common.flags import flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogConfig:
    """A log to replay."""

    trace: Path | None = None
    """A CSV or JSON Lines log, a row for each offload, to replay in place of the flood."""
    time_column: str | None = None
    """Its column of arrival times, if that has no usual name such as time_s or timestamp."""
    time_unit: str | None = None
    """s, ms, us or ns, for times that are neither Unix times nor under a name such as time_ms."""
    time_format: str | None = flag(None, is_list=True)
    """For dates that are not in ISO 8601, their format in the codes of Python's strptime."""
    spread_times: bool = True
    """Spread requests that share a coarse time, such as a whole second, at random over it."""
    source_column: str | None = None
    """The column that names each sender, if not source, client_ip, remote_addr or the like."""
    tier_column: str | None = None
    """The column that says trusted, anonymous or attacker, if not tier."""
    trusted_values: str | None = flag(None, is_list=True)
    """Values in that column that are trusted, between commas. Unlisted ones are then anonymous."""
    attacker_values: str | None = flag(None, is_list=True)
    """Those that are attackers."""
    service_column: str | None = None
    """The column of service times, without any wait in a queue, if not service_ms or the like."""
    service_unit: str | None = None
    """s, ms, us or ns, if that column's name does not end in its unit."""
    fingerprint_column: str | None = None
    """The column whose equal texts mark near-duplicate images, if not fingerprint."""
    only_rows: str | None = flag(None, is_list=True)
    """Replay only the rows with these values, such as url=/classify,method=POST."""
    max_replayed: int = flag(4_000_000, 1)
    """A long log gets only as many of --seeds as make this many offloads, and at least two."""
