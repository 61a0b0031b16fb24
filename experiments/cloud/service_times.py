"""A user's measured service times."""

from pathlib import Path

import numpy as np

from experiments.storage.arrays import check_rows, is_npy, read_array
from experiments.storage.sheets import Sheet, read_sheet

_BATCH_SIZE = ("batch_size", "batchsize")


def read_service_times(path: Path) -> dict[int, np.ndarray]:
    """Measured times in milliseconds, by rising batch size from 1.

    They are in the column `service_ms`, or in a file's only one if it is unnamed or named in `ms`.
    Without a column `batch_size`, all are for batches of 1.
    """
    if is_npy(path):
        times = read_array(path)
        if times.size != len(times):
            raise ValueError(f"{path} must hold a list of times, but has shape {times.shape}")
        check_rows(path, ~(np.isfinite(times) & (times > 0)), "is not a time above 0")
        return {1: times.ravel().astype(float)}
    sheet = read_sheet(path, ["service_ms"])
    in_ms = not sheet.header or "ms" in sheet.header[0].split("_")
    alone = sheet.cells.shape[1] == 1 and in_ms
    times = service_column(sheet, 0 if alone else sheet.column("service_ms"))
    column = next((sheet.column(name) for name in _BATCH_SIZE if name in sheet.header), None)
    if column is None:
        return {1: times}
    sizes = sheet.numbers(column)
    sheet.check(
        column, np.isfinite(sizes) & (sizes >= 1) & (sizes == sizes.round()), "is not a batch size"
    )
    if 1 not in sizes:
        raise ValueError(f"{path} needs times for a batch_size of 1 too")
    return {int(size): times[sizes == size] for size in np.unique(sizes)}


def service_column(sheet: Sheet, column: int) -> np.ndarray:
    """A column of service times, each checked to be above 0."""
    times = sheet.numbers(column)
    sheet.check(column, np.isfinite(times) & (times > 0), "is not a time above 0")
    return times
