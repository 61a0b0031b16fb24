"""Many runs at once: grouped into few compiled programs, and spread over the CPU's cores.

The CPU is used even where there is a GPU, unless the runs are asked for in lockstep.
"""

import functools
import itertools
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

import threefry
from queueing.lockstep import together
from queueing.metrics import Summary
from queueing.policies import Policy
from queueing.runs import Scenario, run, sizes

_ARRIVALS_IN_MEMORY = 40_000_000  # Over all cores, at about 80 bytes each.
_BYTES_FOR_AN_ARRIVAL_IN_LOCKSTEP = 200  # Twice what it takes, to leave a GPU half empty.
_ARRIVALS_IN_A_CALL = 8_000_000  # On one core. That is a second, so Ctrl-C is heard.
_BYTES_IN_A_CALL, _MOST_RUNS_IN_A_CALL = 2**21, 32  # Of one core's arguments.
_PADDING_WORTH_A_COMPILATION = 250_000_000  # Arrivals drawn in vain: 5 s of one core.
# Every core has runs of its own, so sharing an operation out between them only costs time.
_ON_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


class Case(NamedTuple):
    """A policy and a scenario, to be run once for each of several seeds.

    Attributes:
      key: cases with the same key and scenario face the same requests.
      policy: the admission policy.
      scenario: the traffic, the service and the accounting.
      seeds: the number of independent runs.
      extra: any pytree, which `run_cases` hands to its `derive`.
    """

    key: Array
    policy: Policy
    scenario: Scenario
    seeds: int = 1
    extra: Any = None


class Program(NamedTuple):
    """What cases must have in common to share a compilation.

    Attributes:
      shapes: the pytree structure and leaf shapes of the policy, the scenario and `extra`.
      arrivals: how many arrivals each run draws, as in `run`.
      sources: how many sources it has room for.
      runs_in_a_call: how many runs each core takes in one call of the compiled program.
    """

    shapes: Hashable
    arrivals: int
    sources: int
    runs_in_a_call: int


def cores() -> int:
    """The number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_seeds(key: Array, policy: Policy, scenario: Scenario, seeds: int) -> Summary:
    """Runs `scenario` under `policy` `seeds` times, on all cores. Call it outside `jit`.

    Returns:
      A Summary whose fields have a leading axis of `seeds`.
    """
    return run_cases([Case(key, policy, scenario, seeds)])


def run_cases(
    cases: Sequence[Case],
    derive: Callable[[Summary, Scenario, Any], Any] | None = None,
    chosen: Sequence[Program] | None = None,
    most_cores: int | None = None,
    lockstep: bool = False,
) -> Any:
    """Runs every seed of every case, in few compilations and on all cores. Call it outside `jit`.

    Args:
      cases: what to run.
      derive: turns a run's summary, scenario and `extra` into other figures, inside the program.
      chosen: each case's entry in `programs`, if these cases are a part of a larger set.
      most_cores: the most cores to use.
      lockstep: step all the runs together on JAX's default device, such as a GPU, and not one after
        another on each core. `offgate bench --suite=queue` times both.

    Returns:
      A Summary, or what `derive` returns, whose leading axis has each case's seeds in turn.
    """
    runs_by_program: dict[Program, list[int]] = defaultdict(list)
    runs = [(case, seed) for case in cases for seed in range(case.seeds)]
    ends = itertools.accumulate(case.seeds for case in cases)
    for case, program, end in zip(cases, chosen or programs(cases), ends, strict=True):
        runs_by_program[program] += range(end - case.seeds, end)
    form = _in_lockstep if lockstep else functools.partial(_spread, most_cores or cores())
    outputs = [
        output
        for program, positions in runs_by_program.items()
        for output in form(program, [runs[n] for n in positions], derive)
    ]
    order = np.argsort(np.concatenate(list(runs_by_program.values())))
    fits, figures = jax.tree.map(lambda *parts: np.concatenate(parts)[order], *outputs)
    if not fits.all():
        raise RuntimeError("a run used up its arrivals before its end; try another key")
    return figures


def programs(cases: Sequence[Case], room: tuple[int, int] = (0, 0)) -> list[Program]:
    """Chooses the Program in which each case runs.

    A case with fewer arrivals is padded to share a larger one's program, unless the padding would
    cost more time than another compilation. None gets fewer arrivals and sources than `room`, with
    which separate calls can share a compilation.
    """
    needs: list[tuple[Any, int, int]] = []
    sized = {}
    for case in cases:
        if id(case.scenario) not in sized:
            arrivals, sources = sizes(case.scenario)
            sized[id(case.scenario)] = max(arrivals, room[0]), max(sources, room[1])
        leaves, structure = jax.tree.flatten((case.policy, case.scenario, case.extra))
        shapes = structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        needs.append((shapes, *sized[id(case.scenario)]))
    runs: dict[Any, Counter] = defaultdict(Counter)
    for case, (shapes, arrivals, sources) in zip(cases, needs, strict=True):
        runs[shapes, sources][arrivals] += case.seeds
    met = {}
    for (shapes, sources), by_arrivals in runs.items():
        fitting = min(
            _MOST_RUNS_IN_A_CALL, _BYTES_IN_A_CALL // (4 * sum(map(math.prod, shapes[1])))
        )
        shared, lighter = max(by_arrivals), by_arrivals.total()
        for arrivals in sorted(by_arrivals, reverse=True):
            if lighter * (shared - arrivals) > _PADDING_WORTH_A_COMPILATION:
                shared = arrivals
            lighter -= by_arrivals[arrivals]
            in_a_call = max(1, min(fitting, _ARRIVALS_IN_A_CALL // shared))
            met[shapes, arrivals, sources] = Program(shapes, shared, sources, in_a_call)
    return [met[need] for need in needs]


def _spread(
    most_cores: int, program: Program, runs: Sequence[tuple[Case, int]], derive: Callable | None
) -> list[Any]:
    """Runs `runs` in batches sharded over JAX's CPU devices. Threads fill any further cores."""
    usable = min(most_cores, max(1, _ARRIVALS_IN_MEMORY // program.arrivals))
    devices = tuple(jax.devices("cpu")[:usable])
    threads, places = usable // len(devices), len(devices) * program.runs_in_a_call
    calls = threads * math.ceil(len(runs) / (threads * places))
    compiled = _compiled(program.arrivals, program.sources, derive, devices)

    def call(positions: np.ndarray) -> Any:
        # Dealt in turn, so that a short batch keeps every device equally busy.
        dealt = np.arange(places).reshape(-1, len(devices)).T.ravel()
        arguments = _stacked([runs[n] for n in positions], dealt % len(positions))
        outputs = jax.device_get(compiled(dealt < len(positions), *arguments))
        return jax.tree.map(lambda x: x[np.argsort(dealt)[: len(positions)]], outputs)

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(call, np.array_split(np.arange(len(runs)), min(calls, len(runs)))))


def _in_lockstep(
    program: Program, runs: Sequence[tuple[Case, int]], derive: Callable | None
) -> list[Any]:
    """Runs `runs` in the fewest batches of one size that fit the default device's memory."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    room = memory // _BYTES_FOR_AN_ARRIVAL_IN_LOCKSTEP if memory else _ARRIVALS_IN_MEMORY
    calls = math.ceil(len(runs) / max(1, room // (program.arrivals + program.sources)))
    places = np.arange(math.ceil(len(runs) / calls))

    def call(positions: np.ndarray) -> Any:
        arguments = _stacked([runs[n] for n in positions], places % len(positions))
        outputs = _run_together(program.arrivals, program.sources, derive, *arguments)
        return jax.tree.map(lambda x: x[: len(positions)], jax.device_get(outputs))

    return list(map(call, np.array_split(np.arange(len(runs)), calls)))


def _stacked(runs: Sequence[tuple[Case, int]], order: np.ndarray) -> Any:
    def stack(*leaves: Any) -> np.ndarray:
        column = np.array(leaves)[order]
        return column.astype(jax.dtypes.canonicalize_dtype(column.dtype), copy=False)

    return jax.tree.map(
        stack,
        *(
            (jax.random.key_data(case.key), seed, case.policy, case.scenario, case.extra)
            for case, seed in runs
        ),
    )


def _one(
    arrivals: int, sources: int, derive: Callable | None, key: Array, seed: Array, *case: Any
) -> Any:
    """Whether a run had arrivals enough, and its figures."""
    policy, scenario, extra = case
    key = threefry.fold_in(jax.random.wrap_key_data(key), seed)
    summary = run(key, policy, scenario, arrivals, sources)
    return ~jnp.isnan(summary.offloads), derive(summary, scenario, extra) if derive else summary


@jax.jit(static_argnums=(0, 1, 2))
def _run_together(arrivals: int, sources: int, derive: Callable | None, *places: Any) -> Any:
    return together(functools.partial(_one, arrivals, sources, derive))(*places)


@functools.cache
def _compiled(arrivals: int, sources: int, derive: Callable | None, devices: tuple) -> Callable:
    one = functools.partial(_one, arrivals, sources, derive)

    def unless_idle(place: tuple) -> Any:
        """Runs one place of a batch, or skips it if it is padding, so batches have one shape."""
        busy, *arguments = place
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, *arguments))
        return jax.lax.cond(busy, one, lambda *_: blank, *arguments)

    mesh, by_core = Mesh(np.array(devices), "cores"), PartitionSpec("cores")

    @jax.jit(in_shardings=jax.NamedSharding(mesh, by_core), compiler_options=_ON_ONE_CORE)
    @jax.shard_map(mesh=mesh, in_specs=by_core, out_specs=by_core, check_vma=False)
    def run_batch(*places: Any) -> Any:
        return jax.lax.map(unless_idle, places)

    return run_batch
