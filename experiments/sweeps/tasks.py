"""The unit of a sweep's work, and how it runs on this machine."""

import contextlib
import queue
from collections.abc import Callable, Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from absl import logging

import queueing
from experiments.common.rows import Row
from experiments.common.threads import map_on_threads
from experiments.storage import compilations


class PointResult(NamedTuple):
    """The rows that one point gave, or the error that stopped it."""

    rows: list[Row]
    error: str | None = None

    def checked(self) -> list[Row]:
        """The rows, or a ValueError if the point failed."""
        if self.error is not None:
            raise ValueError(self.error)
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
    paired: bool = False  # It leaves cores idle, so another may run beside it.


Finished = Generator[tuple[Task, list[PointResult]], None, None]


def attempt(compute: Callable[[], list[Row]]) -> PointResult:
    """Runs one point. Its error becomes its result, so that the other points go on."""
    try:
        return PointResult(compute())
    except Exception as error:
        return failure(error)


def failure(error: Exception) -> PointResult:
    """The result of a point that raised `error`, with its message on one line."""
    if logging.level_debug():  # --verbosity=1 asks for the traceback.
        logging.error("A point failed", exc_info=error)
    kind = "" if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: "
    return PointResult([], kind + " ".join(str(error).split()))


def run_here(tasks: Sequence[Task], site: Site) -> Finished:
    """Runs the tasks on this machine, and yields each with its results as it finishes."""
    # A batch fills the cores, but its rows are made in Python: meanwhile the next one runs.
    yield from _on_devices([task for task in tasks if task.batched], site, [None, None])
    others = [task for task in tasks if not task.batched]
    on_a_cpu = [None] * (2 if all(task.paired for task in others) and queueing.cores() > 1 else 1)
    devices = on_a_cpu if jax.default_backend() == "cpu" else jax.local_devices()
    yield from _on_devices(others, site, devices)


def run_task(task: Task, site: Site) -> list[PointResult]:
    """The result of each of a task's points."""
    with contextlib.nullcontext() if task.batched else compilations.making_room():
        return task.work(site)


def _on_devices(tasks: Sequence[Task], site: Site, devices: Sequence[Any]) -> Finished:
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

    return map_on_threads(on_a_free_device, tasks, len(devices), in_order=False)
