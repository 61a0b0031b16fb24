"""A user's log of offloads: time_s, source, tier and, optionally, service_ms."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import queueing
from experiments.cloud.service_times import service_column
from experiments.storage.sheets import read_sheet

MAX_SPAN_S = 10**9


class Trace(NamedTuple):
    """A log's columns in the file's order, which need not be that of time."""

    time_s: np.ndarray
    time_us: np.ndarray  # Since the earliest.
    source: list[str]
    tier: np.ndarray
    service_ms: np.ndarray | None


def read_trace(path: Path) -> Trace:
    """Reads a CSV log of offloads, and checks every row."""
    sheet = read_sheet(path, ["time_s", "source", "tier"])
    time, source, tier = (sheet.column(name) for name in ("time_s", "source", "tier"))
    time_s = sheet.numbers(time)
    sheet.check(time, np.isfinite(time_s), "is not a time")
    sheet.check(time, time_s - time_s.min() < MAX_SPAN_S, "is over 30 years after the first time")
    sheet.check(source, sheet.cells[:, source] != "", "is no name of a source")
    numbers = {name: number for number, name in enumerate(queueing.TIERS)}
    tiers = np.array([numbers.get(name.lower(), -1) for name in sheet.cells[:, tier]])
    sheet.check(tier, tiers >= 0, f"is not one of {', '.join(queueing.TIERS)}")
    # Service times under a name such as service_s must not be passed over in silence.
    timed = any(name.startswith("service_") and name != "service_name" for name in sheet.header)
    whole_s = np.floor(time_s)  # Apart, so that Unix times keep their microseconds.
    time_us = whole_s.astype(np.int64) * 10**6 + np.round((time_s - whole_s) * 1e6).astype(np.int64)
    service_ms = service_column(sheet, sheet.column("service_ms")) if timed else None
    return Trace(
        time_s, time_us - time_us.min(), sheet.cells[:, source].tolist(), tiers, service_ms
    )
