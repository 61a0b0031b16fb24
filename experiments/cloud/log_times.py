"""A log's arrival times: dates, Unix times in any unit, or times since its start."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from experiments.cloud.durations import MICROSECONDS, unit_of, with_units
from experiments.cloud.log_flags import LogConfig
from experiments.storage.sheets import Sheet

_STEMS = ("arrival", "arrival_time", "start_time", "timestamp", "ts", "time")
# In order of trust: beside a timestamp, time_ms is likely to be a duration.
TIME_HEADINGS = (
    *("time_s", "arrival", "arrival_time", "start_time", "start_utc", "timestamp", "ts", "msec"),
    *("datetime", "time_iso8601", "time_local", "data_time", *with_units(_STEMS), "time", "date"),
)
MAX_SPAN_S = 10**9
_UNIX_S = (9e8, 4.2e9)  # From 1998 to 2103. A thousand times as much is in the next unit.
_WEB_SERVER_DATE = (r"\d+/[A-Za-z]{3}/\d+:", "%d/%b/%Y:%H:%M:%S %z")


class LogTimes(NamedTuple):
    """When each row's request arrived."""

    time_s: np.ndarray  # As the log has it, or Unix time for a date.
    time_us: np.ndarray  # int64, since the earliest.
    form: str  # How the column was read, in words.


def read_times(sheet: Sheet, column: int, config: LogConfig) -> LogTimes:
    """The times in a column of numbers or of dates. A date without a zone is taken as UTC."""
    if config.time_format is None and sheet.is_numeric(column):
        return _from_numbers(sheet, column, config.time_unit)
    return _from_dates(sheet, column, config.time_format)


def _from_numbers(sheet: Sheet, column: int, unit: str | None) -> LogTimes:
    values = sheet.numbers(column)
    sheet.check(column, np.isfinite(values), "is not a time")
    usual, named = np.median(values), unit_of(sheet.headings[column], _STEMS)
    as_unix = [x for x, us in MICROSECONDS.items() if _UNIX_S[0] < usual * us / 1e6 < _UNIX_S[1]]
    # A clock in ms, us or ns may pass for a Unix time in a larger unit. One in seconds cannot.
    unit = unit or (as_unix[0] if as_unix and named in (None, "s") else named)
    if unit is None:
        raise ValueError(
            f"{sheet.path}: {sheet.title(column)} holds no Unix times, and does not name its "
            "unit; pass --time_unit as s, ms, us or ns"
        )
    time_s = values / (1e6 / MICROSECONDS[unit])
    _check_span(sheet, column, time_s)
    whole = np.floor(values)  # Apart, so that Unix times keep their microseconds.
    parts = (whole - whole.min(), values - whole)
    time_us = sum(np.round(part * MICROSECONDS[unit]).astype(np.int64) for part in parts)
    form = f"Unix time in {unit}" if unit in as_unix else f"in {unit}"
    return LogTimes(time_s, time_us - np.min(time_us), form)


def _from_dates(sheet: Sheet, column: int, layout: str | None) -> LogTimes:
    texts, day = sheet.columns[column], sheet.find(["date"])
    first = texts[0].as_py()
    if day is not None and re.match(r"\d\d?:\d\d", first):
        texts = pc.binary_join_element_wise(sheet.columns[day], texts, " ")
    if layout is None and re.match(_WEB_SERVER_DATE[0], first):
        layout = _WEB_SERVER_DATE[1]
    if layout is None:
        texts = pc.replace_substring(texts, ",", ".")  # ISO 8601 allows either before a fraction.
    dates = pd.to_datetime(texts.to_pandas(), format=layout or "ISO8601", utc=True, errors="coerce")
    problem = f"is no number, and no date in {layout or 'ISO 8601'}; give its --time_format"
    sheet.check(column, dates.notna().to_numpy(), problem)
    unix_us = dates.dt.tz_localize(None).to_numpy().astype("datetime64[us]").astype(np.int64)
    _check_span(sheet, column, unix_us / 1e6)
    return LogTimes(unix_us / 1e6, unix_us - unix_us.min(), "dates")


def _check_span(sheet: Sheet, column: int, time_s: np.ndarray) -> None:
    near = np.abs(time_s - np.median(time_s)) < MAX_SPAN_S
    sheet.check(column, near, "is over 30 years from the other times")
    sheet.check(column, time_s - time_s.min() < MAX_SPAN_S, "is over 30 years after the first time")
