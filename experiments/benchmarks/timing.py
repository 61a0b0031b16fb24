"""How every racer is timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    """How long some work took, and what it returned."""

    first_s: float  # Wall time, with compilation.
    wall_s: float  # This and the next are medians of the later calls.
    cpu_s: float  # Summed over all threads.
    output: Any


def timed(work: Callable[[], Any], repeats: int) -> Timing:
    """Calls `work` once to warm up, and then `repeats` times more."""
    walls, cpus = [], []
    for _ in range(1 + repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        output = jax.block_until_ready(work())
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
    return Timing(walls[0], statistics.median(walls[1:]), statistics.median(cpus[1:]), output)
