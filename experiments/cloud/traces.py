"""A user's log of offloads: when each came, from whom, and how long its service took."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import queueing
from experiments.cloud import durations
from experiments.cloud.log_flags import LogConfig
from experiments.cloud.log_times import TIME_HEADINGS, read_times
from experiments.common.checks import check_choice
from experiments.storage.headers import folded
from experiments.storage.sheet_files import read_sheet
from experiments.storage.sheets import Sheet, listed

_MOST_REQUESTS = 20_000_000
_SOURCE_HEADINGS = (
    *("source", "source_id", "client_id", "user_id", "device_id", "client", "user", "device"),
    *("client_ip", "source_ip", "remote_addr", "remote_ip", "ip", "client_host"),
    *("request_client_ip", "request_remote_ip"),
)
_LOCUST_COUNT = "total_request_count"
# By the headings that mark k6's CSV, k6's JSON and Locust's history: the rows that hold requests.
_REQUEST_ROWS = {
    ("metric_name", "metric_value"): {"metric_name": "http_req_duration"},
    ("metric", "data.value"): {"metric": "http_req_duration", "type": "Point"},
    ("name", _LOCUST_COUNT): {"name": "Aggregated"},
}


class Trace(NamedTuple):
    """A log's requests in the file's order, which need not be that of time."""

    time_s: np.ndarray
    time_us: np.ndarray  # Since the earliest.
    source: np.ndarray  # int32: indices into `source_names`, or -1 where the log names nobody.
    source_names: list[str]
    tier: np.ndarray
    service_ms: np.ndarray | None  # NaN where a row has none.
    fingerprint: np.ndarray | None  # int32, equal for near-duplicates. An empty cell has its own.
    notes: list[str]  # How the log was read, and what stood in for what it lacks.
    within_us: np.ndarray | None = None  # Of a log of counts: how much later each may have come.
    flagged: np.ndarray | None = None  # Booleans: it is served last. None if none is.


def read_trace(config: LogConfig) -> Trace:
    """Reads the log that --trace names, and checks every row."""
    for name in ("time_unit", "service_unit"):
        if getattr(config, name) is not None:
            check_choice(f"--{name}", getattr(config, name), durations.MICROSECONDS)
    named = [x for name, x in vars(config).items() if name.endswith("_column") and x]
    known = (*named, *TIME_HEADINGS, *_SOURCE_HEADINGS, *durations.SERVICE_HEADINGS, "tier")
    sheet, notes = read_sheet(Path(str(config.trace)), known), list[str]()
    sheet, filters = _chosen_rows(sheet, config.only_rows, notes)

    def find(name: str | None, usual: Sequence[str]) -> int | None:
        return sheet.find(usual) if name is None else sheet.column(name)

    time = find(config.time_column, TIME_HEADINGS)
    source = find(config.source_column, _SOURCE_HEADINGS)
    tier = find(config.tier_column, ["tier"])
    fingerprint = find(config.fingerprint_column, ["fingerprint"])
    service = find(config.service_column, ())
    service = durations.find_service(sheet) if service is None else service
    if time is None:
        raise ValueError(
            f"{sheet.path} needs a column of arrival times, such as time_s or timestamp, but has "
            f"{sheet.header}; name it as --time_column"
        )
    times = read_times(sheet, time, config)
    roles = {"source": source, "tier": tier, "service": service, "fingerprint": fingerprint}
    roles["flags"] = lowest = sheet.find(["lowest_tier"])
    found = [f"{role} from {sheet.title(n)}" for role, n in roles.items() if n is not None]
    read = ", ".join([f"time from {sheet.title(time)} ({times.form})", *found])
    counts = sheet.find([_LOCUST_COUNT])
    about = sheet.account([time, *roles.values(), *filters, counts])
    notes[:0] = [f"{sheet.path.name}: {len(sheet):,} rows, with {read}.", *about]
    trace = Trace(
        times.time_s,
        times.time_us,
        *_sources(sheet, source, notes),
        _tiers(sheet, tier, config, notes),
        None if service is None else _service(sheet, service, config.service_unit),
        None if fingerprint is None else numbered(_coded(sheet, fingerprint)[0]),
        notes,
        flagged=None if lowest is None else _flagged(sheet, lowest),
    )
    return trace if counts is None else _from_running_counts(trace, sheet, counts)


def numbered(codes: np.ndarray) -> np.ndarray:
    """`codes` as int32, with a new code of its own in place of each -1."""
    unknown = codes < 0
    return np.where(unknown, codes.max() + np.cumsum(unknown), codes).astype(np.int32)


def _chosen_rows(sheet: Sheet, wanted: str | None, notes: list[str]) -> tuple[Sheet, list[int]]:
    """The rows that --only_rows names, and its columns. Load testers write other rows too."""
    rules: dict[int, str] = {}
    for headings, usual in _REQUEST_ROWS.items():
        if all(sheet.find([heading]) is not None for heading in headings):
            rules = {sheet.column(name): value for name, value in usual.items()}
    for rule in wanted.split(",") if wanted else ():
        name, equals, value = rule.partition("=")
        if not equals:
            raise ValueError(f"--only_rows must look like url=/classify, but is {wanted!r}")
        rules[sheet.column(name)] = value.strip()
    kept = np.ones(len(sheet), bool)
    for column, value in rules.items():
        codes, texts = sheet.coded(column)
        kept &= np.array([text == value for text in texts])[codes]
        if not kept.any():
            raise ValueError(
                f"{sheet.path} has no row left with {sheet.title(column)}={value}; that column "
                f"holds {listed(texts)}"
            )
    if kept.all():
        return sheet, [*rules]
    rule = " and ".join(f"{sheet.title(column)}={value}" for column, value in rules.items())
    notes.append(f"Only rows with {rule} are replayed; {np.sum(~kept):,} others are left out.")
    return sheet.take(np.flatnonzero(kept)), [*rules]


def _coded(sheet: Sheet, column: int) -> tuple[np.ndarray, list[str]]:
    """A column's codes and texts, with -1 for a cell that is empty or, as logs write that, `-`."""
    codes, texts = sheet.coded(column)
    return np.where(np.array([text in ("", "-") for text in texts])[codes], -1, codes), texts


def _sources(sheet: Sheet, column: int | None, notes: list[str]) -> tuple[np.ndarray, list[str]]:
    codes, names = (np.full(len(sheet), -1), []) if column is None else _coded(sheet, column)
    if unnamed := np.sum(codes < 0):
        notes.append(
            f"{unnamed:,} rows have no source (--source_column), so each counts as a new sender, "
            "which no limit per source stops."
        )
    return codes.astype(np.int32), names


def _tiers(sheet: Sheet, column: int | None, config: LogConfig, notes: list[str]) -> np.ndarray:
    listed_as = {
        folded(value): queueing.TIERS.index(tier)
        for tier in ("trusted", "attacker")
        for value in filter(None, (getattr(config, f"{tier}_values") or "").split(","))
    }
    anonymous = queueing.TIERS.index("anonymous")
    if column is None:
        if listed_as:
            raise ValueError("--trusted_values and --attacker_values need a --tier_column")
        notes.append("There is no tier (--tier_column), so every request counts as anonymous.")
        return np.full(len(sheet), anonymous, np.int32)
    codes, texts = _coded(sheet, column)
    texts = [folded(text) for text in texts]
    for value in sorted(listed_as.keys() - set(texts)):
        raise ValueError(f"{sheet.path} has no {sheet.title(column)} {value!r}: {listed(texts)}")
    numbers = {name: number for number, name in enumerate(queueing.TIERS)} | listed_as
    tiers = np.array([*(numbers.get(text, -1) for text in texts), -1], np.int32)[codes]
    problem = f"is not one of {', '.join(queueing.TIERS)}; map it with --trusted_values"
    sheet.check(column, (tiers >= 0) | (codes < 0) | bool(listed_as), problem)
    if others := np.sum(tiers < 0):
        notes.append(f"{others:,} rows have another tier or none, and count as anonymous.")
    return np.where(tiers < 0, anonymous, tiers)


def _flagged(sheet: Sheet, column: int) -> np.ndarray | None:
    values = sheet.numbers(column)
    sheet.check(column, (values == 0) | (values == 1), "is neither 0 nor 1")
    return values == 1 if values.any() else None


def _service(sheet: Sheet, column: int, unit: str | None) -> np.ndarray | None:
    unit = unit or durations.unit_of(sheet.headings[column])
    if unit is None:
        raise ValueError(
            f"{sheet.path}: {sheet.title(column)} does not name its unit; pass --service_unit as "
            "s, ms, us or ns"
        )
    times_ms = durations.service_ms(sheet, column, unit, blanks=True)
    return None if np.isnan(times_ms).all() else times_ms


def _from_running_counts(trace: Trace, sheet: Sheet, column: int) -> Trace:
    """Locust's history has no requests, only how many there had been by each row's time."""
    totals, gaps_us = sheet.numbers(column), np.diff(trace.time_us, prepend=-(10**6))
    sheet.check(column, (totals >= 0) & (totals <= _MOST_REQUESTS), "is no count up to 20 million")
    sheet.check(column, gaps_us >= 0, "is earlier than the row above")
    added = np.diff(totals, prepend=0)
    counts = np.where(added < 0, totals, added).astype(int)  # It falls when Locust is reset.
    if not 0 < counts.sum() <= _MOST_REQUESTS:
        raise ValueError(f"{sheet.path} must count 1 to 20 million requests, not {counts.sum():,}")
    note = f"It is Locust's history: its {counts.sum():,} requests are spread between its rows."
    start_us = trace.time_us - gaps_us
    before = trace._replace(time_s=trace.time_s - gaps_us / 1e6, time_us=start_us - start_us[0])
    repeated = {
        name: np.repeat(value, counts)
        for name, value in before._replace(within_us=gaps_us)._asdict().items()
        if isinstance(value, np.ndarray)
    }
    return trace._replace(**repeated, notes=[*trace.notes, note])  # type: ignore[arg-type]
