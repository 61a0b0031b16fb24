"""How every racer is timed, and on what."""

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


def on_a_gpu() -> bool:
    """Whether JAX runs on a GPU, so that the peers should too."""
    return jax.default_backend() == "gpu"


def device_name() -> str:
    """The kind of JAX's default device, such as `cpu` or `NVIDIA H100`."""
    return jax.devices()[0].device_kind
