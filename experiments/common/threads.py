"""The one way in which commands run work on threads."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

import queueing

_MOST_LARGE_JOBS = 4


def threads_for_large_jobs() -> int:
    """How many threads suit jobs that each hold much memory, or use several cores themselves."""
    return min(queueing.cores(), _MOST_LARGE_JOBS)


def map_on_threads[Item, Output](
    function: Callable[[Item], Output],
    items: Iterable[Item],
    threads: int | None = None,
    in_order: bool = True,
) -> Generator[Output, None, None]:
    """Yields `function(item)` for each item: in their order, or else as each finishes.

    There is by default a thread for each core. With one, the caller's own does the work, and Ctrl-C
    can interrupt it. An error, or closing the generator, cancels the calls that have not begun.
    """
    threads = threads or queueing.cores()
    if threads == 1:
        yield from map(function, items)
        return
    with _pool(threads) as pool:
        if in_order:
            yield from pool.map(function, items)
        else:
            for done in as_completed([pool.submit(function, item) for item in items]):
                yield done.result()


@contextlib.contextmanager
def in_background[Output](steps: Iterable[Output]) -> Iterator[Future[list[Output]]]:
    """Collects `steps` into a list on another thread. Leaving the block abandons the rest."""
    left = threading.Event()
    with _pool(1) as pool:
        try:
            yield pool.submit(list, itertools.takewhile(lambda _: not left.is_set(), steps))
        finally:
            left.set()


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Leaving does not wait for a running call, since a compiled loop cannot be stopped."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
