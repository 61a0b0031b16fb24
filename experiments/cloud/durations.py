"""Columns of times and durations, whose headings may end in a unit."""

from collections.abc import Sequence

import numpy as np

from experiments.storage.headers import plain_name, squeezed
from experiments.storage.sheets import Sheet

MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
_SPELLINGS = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "msec", "millis", "milliseconds"),
    "us": ("us", "μs", "usec", "micros", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanoseconds"),
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words}
_SERVICE_STEMS = ("service", "service_time")


def with_units(stems: Sequence[str]) -> dict[str, str]:
    """Each of `stems` before each way to write a unit, as headings, and that unit."""
    return {f"{stem}_{word}": unit for stem in stems for word, unit in _UNITS.items()}


SERVICE_HEADINGS = (*with_units(_SERVICE_STEMS), "service_time")


def unit_of(heading: str, stems: Sequence[str] = _SERVICE_STEMS) -> str | None:
    """The unit that is a heading's last word, or that follows one of `stems` without a break."""
    joined = {squeezed(name): unit for name, unit in with_units(stems).items() if unit != "s"}
    *before, last = plain_name(heading).split("_")
    is_nginx_time = last == "msec" and not before  # It is in seconds.
    return None if is_nginx_time else _UNITS.get(last) or joined.get(squeezed(heading))


def find_service(sheet: Sheet) -> int | None:
    """The column that is named for service times, if there is one."""
    column = sheet.find(SERVICE_HEADINGS)
    return None if column is not None and plain_name(sheet.title(column)) == "services" else column


def service_ms(sheet: Sheet, column: int, unit: str, blanks: bool = False) -> np.ndarray:
    """A column of service times in `unit`, as milliseconds above 0.

    With `blanks`, a time that is missing or 0, as a refused request's is, gives NaN.
    """
    times = sheet.numbers(column, blanks) * (MICROSECONDS[unit] / 1000)
    missing = (np.isnan(times) | (times == 0)) & blanks
    sheet.check(column, missing | (np.isfinite(times) & (times > 0)), "is not a time above 0")
    return np.where(missing, np.nan, times)
