"""Runs jobs on threads, so that one compiles while another computes."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import queueing
from experiments.common import terminal

T = TypeVar("T")
_MOST_THREADS = 4  # Each job holds its own images, and may spread over the cores by itself.


@contextlib.contextmanager
def in_background(steps: Iterable[T]) -> Iterator[Future[list[T]]]:
    """Collects `steps` on another thread. Leaving the block abandons those not yet begun."""
    left, thread = threading.Event(), ThreadPoolExecutor(1)
    try:
        yield thread.submit(lambda: list(itertools.takewhile(lambda _: not left.is_set(), steps)))
    finally:
        left.set()
        thread.shutdown(wait=False)


def side_by_side(jobs: Mapping[str, Callable[[], T]], description: str) -> dict[str, T]:
    """What each job returns. They start in order."""
    threads = ThreadPoolExecutor(min(queueing.cores(), _MOST_THREADS))
    running = [(name, threads.submit(job)) for name, job in jobs.items()]
    try:
        return {name: job.result() for name, job in terminal.track(running, description)}
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
