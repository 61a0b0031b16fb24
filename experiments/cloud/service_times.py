"""A user's measured service times."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from experiments.storage.arrays import check_rows, is_npy, read_array

if TYPE_CHECKING:
    from experiments.storage.sheets import Sheet

_BATCH_SIZE = ("batch_size", "batch", "bs", "batch_len", "images")
_TRITON_STEPS = ("server_compute_input", "server_compute_infer", "server_compute_output")
_TRITON_LOADS = ("concurrency", "request_rate")


class ServiceTimes(NamedTuple):
    """Times in milliseconds by rising batch size from 1, and notes on how they were read."""

    by_batch_size: dict[int, np.ndarray]
    notes: list[str]


def read_service_times(path: Path) -> dict[int, np.ndarray]:
    """The times of `read_with_notes`."""
    return read_with_notes(path).by_batch_size


def service_notes(path: Path | None, service_ms: float) -> list[str]:
    """Sentences that say where service times come from: the file at `path`, or the flag."""
    if path is None:
        return [f"Without --service_times, a service takes {service_ms:g} ms (--service_ms)."]
    return read_with_notes(Path(path)).notes


def read_with_notes(path: Path) -> ServiceTimes:
    """Reads a list of milliseconds, a table with `service_ms`, or perf_analyzer's report.

    The column may name another unit. Without a column `batch_size`, times are for batches of 1.
    """
    if not is_npy(path):
        return _from_table(path)
    times = read_array(path)
    if times.size != len(times):
        raise ValueError(f"{path} must hold a list of times, but has shape {times.shape}")
    check_rows(path, ~(np.isfinite(times) & (times > 0)), "is not a time above 0")
    return _described(path, {1: times.ravel().astype(float)}, [])


def _from_table(path: Path) -> ServiceTimes:
    # pyarrow is slow to import, and most runs of the queue read no table.
    from experiments.cloud import durations
    from experiments.storage.label_files import is_index
    from experiments.storage.sheet_files import read_sheet

    sheet = read_sheet(path, (*durations.SERVICE_HEADINGS, *_TRITON_STEPS))
    if sheet.find(_TRITON_STEPS) is not None:
        return _from_perf_analyzer(sheet)
    column, batch = durations.find_service(sheet), sheet.find(_BATCH_SIZE)
    others = [n for n in range(len(sheet.columns)) if n != batch and not is_index(sheet, n)]
    if column is None and len(others) == 1:
        (column,) = others
    heading = "" if column is None else sheet.headings[column]
    unit = "ms" if heading in ("", "0") else durations.unit_of(heading)
    if column is None or unit is None:
        raise ValueError(
            f"{path} needs one column named service_ms, service_s or service_us, but has "
            f"{sheet.header}"
        )
    times, notes = durations.service_ms(sheet, column, unit), sheet.account([column, batch])
    if len(times) > 5 and np.isclose(times[:-1].sum(), times[-1], rtol=1e-4):
        raise ValueError(f"{path}, line {sheet.lines[-1]} is the total of the others; remove it")
    if batch is None:
        return _described(path, {1: times}, notes)
    sizes = sheet.numbers(batch)
    whole = np.isfinite(sizes) & (sizes >= 1) & (sizes == sizes.round())
    sheet.check(batch, whole, "is not a batch size")
    if 1 not in sizes:
        raise ValueError(f"{path} needs times for a batch_size of 1 too")
    return _described(path, {int(size): times[sizes == size] for size in np.unique(sizes)}, notes)


def _from_perf_analyzer(sheet: "Sheet") -> ServiceTimes:
    """Each row has mean times in microseconds. Under more load they include larger batches."""
    load = sheet.find(_TRITON_LOADS)
    row = 0 if load is None else sheet.numbers(load).argmin()
    total_us = sum(sheet.numbers(sheet.column(name))[row] for name in _TRITON_STEPS)
    if not 0 < total_us < np.inf:
        raise ValueError(f"{sheet.path}, line {sheet.lines[row]} has no Server Compute times")
    note = (
        f"{sheet.path.name}: perf_analyzer's report. Its three Server Compute times at the lowest "
        f"load (line {sheet.lines[row]}; {len(sheet) - 1} other rows are not used) are taken for "
        "one image's. It has only their mean, so service times do not vary."
    )
    return _described(sheet.path, {1: np.array([total_us / 1000])}, [note, *sheet.notes])


def _described(path: Path, by_batch_size: dict[int, np.ndarray], notes: list[str]) -> ServiceTimes:
    single, count = by_batch_size[1], sum(map(len, by_batch_size.values()))
    read = (
        f"{path.name}: {len(single):,} times for one image, with a mean of {single.mean():.4g} ms"
    )
    batches = f", and {count - len(single):,} for larger batches" if count > len(single) else ""
    return ServiceTimes(by_batch_size, [f"{read}{batches}.", *notes])
