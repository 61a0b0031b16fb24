"""The unit of a sweep's work, and how it runs on this machine."""

import queue
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import jax
from absl import logging

from experiments.common.rows import Row
from experiments.storage import compilations

_SHORTEST_COMPILATION_S = 0.1


class PointResult(NamedTuple):
    """Of one point."""

    rows: list[Row]
    error: str | None = None

    def checked(self, where: str = "") -> list[Row]:
        """For work that cannot do without them."""
        if self.error is not None:
            raise ValueError(self.error + where)
        return self.rows


class Site(NamedTuple):
    """Where a task runs."""

    folder: Path | None = None  # Takes a sub-folder for each point's own files.
    paths: Mapping[str, str] = {}  # Where the input files are, if not where their flags say.
    cores: int | None = None


class Task(NamedTuple):
    """Points that are run and stored together."""

    keys: list[str]
    work: Callable[[Site], list[PointResult]]  # Can be pickled, if it is to reach a cluster.
    batched: bool = False  # It is one compiled batch, for the CPU.


Finished = Generator[tuple[Task, list[PointResult]], None, None]


def attempt(compute: Callable[[], list[Row]]) -> PointResult:
    try:
        return PointResult(compute())
    except Exception as error:
        return failure(error)


def failure(error: Exception) -> PointResult:
    if logging.level_debug():  # --verbosity=1 asks for the traceback.
        logging.error("A point failed", exc_info=error)
    kind = "" if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: "
    return PointResult([], kind + " ".join(str(error).split()))


def run_here(tasks: Sequence[Task], site: Site) -> Finished:
    # A batch fills the cores, but its rows are made in Python: meanwhile the next one runs.
    yield from _side_by_side([task for task in tasks if task.batched], site, [None, None])
    # Other work fills the CPU or one GPU.
    devices = [None] if jax.default_backend() == "cpu" else jax.local_devices()
    yield from _side_by_side([task for task in tasks if not task.batched], site, devices)


def run_task(task: Task, site: Site) -> list[PointResult]:
    start = time.monotonic()
    point_results = task.work(site)
    if not task.batched and time.monotonic() - start > _SHORTEST_COMPILATION_S:
        compilations.make_room()
    return point_results


def _side_by_side(tasks: Sequence[Task], site: Site, devices: Sequence[Any]) -> Finished:
    if len(devices) == 1:  # In the main thread, which Ctrl-C can interrupt.
        yield from ((task, run_task(task, site)) for task in tasks)
        return
    free: queue.SimpleQueue = queue.SimpleQueue()
    for device in devices:
        free.put(device)

    def on_a_free_device(task: Task) -> tuple[Task, list[PointResult]]:
        device = free.get()
        try:
            with jax.default_device(device):
                return task, run_task(task, site)
        finally:
            free.put(device)

    pool = ThreadPoolExecutor(len(devices))
    try:
        for done in as_completed([pool.submit(on_a_free_device, task) for task in tasks]):
            yield done.result()
    finally:
        pool.shutdown(cancel_futures=True)
