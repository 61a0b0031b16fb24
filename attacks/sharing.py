"""Shares work between the CPU's cores, which XLA does not do for a loop of small steps."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.tree_util import Partial

from attacks.checks import AnyArray
from attacks.pieces import in_pieces


def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_untraced() -> bool:
    """Whether the caller is outside `jit`, `vmap` and `grad`, where arrays have values."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state == get_opaque_trace_state()


def can_share() -> bool:
    """Whether Python can hand the cores their work: on a CPU, and not under a transformation."""
    return is_untraced() and jax.default_backend() == "cpu"


def on_threads[Job, Done](run_one: Callable[[Job], Done], jobs: Sequence[Job]) -> list[Done]:
    """The result of each job, with one at a time on each core."""
    if len(jobs) == 1:
        return [run_one(jobs[0])]
    jax.block_until_ready(jobs)
    with ThreadPoolExecutor(cores()) as threads:
        return list(threads.map(lambda job: jax.block_until_ready(run_one(job)), jobs))


def for_rows(function: Partial, wanted: AnyArray, size: int) -> Any:
    """`function(row)` for each row, `size` at a time. One that is not `wanted` may get anything.

    On a CPU they go through a compiled model that all such functions share.
    """
    return (_on_each_core if can_share() else _in_one_loop)(function, wanted, size)


def _on_each_core(function: Partial, wanted: AnyArray, size: int) -> Any:
    rows = np.flatnonzero(wanted)
    batches = np.resize(rows, (-(-len(rows) // size), size))

    def joined(*parts: Array) -> Array:
        whole = np.zeros((len(wanted), *parts[0].shape[1:]), parts[0].dtype)
        whole[batches.ravel()] = np.concatenate(parts)
        return jax.device_put(whole)

    run = in_pieces(_for_a_batch, function, batches[0])
    return jax.tree.map(joined, *on_threads(lambda batch: run(function, batch), list(batches)))


@jax.jit
def _for_a_batch(function: Partial, rows: Array) -> Any:
    return jax.vmap(function)(rows)


@jax.jit(static_argnames="size")
def _in_one_loop(function: Partial, wanted: AnyArray, size: int) -> Any:
    # Whole batches only, or the model would be compiled again for the rest.
    rows = jnp.arange(len(wanted) + -len(wanted) % size)
    return jax.tree.map(lambda x: x[: len(wanted)], jax.lax.map(function, rows, batch_size=size))
