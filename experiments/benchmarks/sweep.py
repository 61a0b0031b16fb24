"""A whole `offgate sweep` of the queue, from start-up to report, beside the bare simulator."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import queueing
from experiments import simulate, sweeps
from experiments.benchmarks.flags import Config
from experiments.cloud.floods import FloodCases
from experiments.common import terminal
from experiments.common.rows import row
from experiments.common.tables import Column, table
from experiments.storage.results import RESULTS, Result
from experiments.sweeps.grids import parse_axes

PEERS = ()
_SEEDS = 10
_POLICIES = ("none", "be", "be_g", "deadline")
_COLUMNS = (
    Column("Racer", "racer"),
    Column("Cores", "cores"),
    Column("Wall, s", "wall_s", ".1f"),
    Column("Offloads a second", "offloads_per_s", ",.0f"),
    Column("Of the bare rate", "share_of_bare", ".0%"),
    Column("Times one core", "times_one_core", ".2f"),
)


def race(bench: Config) -> Result:
    if not hasattr(os, "sched_setaffinity"):
        raise ValueError("the sweep suite needs Linux, to hold a command to one core")
    identities = max(1, bench.sweep_points // (_SEEDS * len(_POLICIES) * 10))
    flags = {
        "policy": ",".join(_POLICIES),
        "attacker_identities": f"10:{10 * identities}:10",
        "attacker_offload": "0.55:1:0.05",
        "duration_s": str(bench.duration_s),
    }
    cores, (one_half, other_half) = sorted(os.sched_getaffinity(0)), _bare_halves(flags, bench.seed)
    on_one = _command(flags, bench.seed, cores[:1])
    # The bare runs stand on both sides of the command, since a shared machine's speed drifts.
    before, on_all, after = one_half(), _command(flags, bench.seed, cores), other_half()
    bare = jax.tree.map(lambda *halves: np.concatenate(halves), before[1], after[1])
    p99_ms = bare.p99_ms[:, queueing.GROUPS.index("benign")].reshape(-1, _SEEDS).mean(axis=1)
    if not all(np.allclose(theirs, p99_ms, rtol=1e-5) for _, theirs in (on_one, on_all)):
        raise ValueError("the racers disagree on their p99 latencies")
    bare_s, one_s, all_s = before[0] + after[0], on_one[0], on_all[0]
    leads = {"share_of_bare": bare_s / all_s, "times_one_core": one_s / all_s}
    rows = [
        row(racer="queueing.run_cases", cores=len(cores), wall_s=bare_s),
        row(racer="offgate sweep", cores=1, wall_s=one_s),
        row(racer="offgate sweep", cores=len(cores), wall_s=all_s) | leads,
    ]
    points, offloads = len(bare.offloads), bare.offloads.sum(dtype=float)
    rows = [row(r, points=points, offloads_per_s=offloads / r["wall_s"]) for r in rows]
    return Result(rows, [f"{points:,} runs of {bench.duration_s:,g} s:", table(rows, *_COLUMNS)])


def _bare_halves(flags: dict[str, str], first_seed: int) -> list[Callable[[], tuple[float, Any]]]:
    """Each gives its wall time and its runs. They are compiled and prepared, and store nothing."""
    settings = sweeps.grid(**parse_axes("simulate", simulate.Config, flags))
    floods = [
        FloodCases.of(c, c, 0) for c in (simulate.Config(**each, seeds=1) for each in settings)
    ]
    cases = [
        case
        for flood in floods
        for seed in range(first_seed, first_seed + _SEEDS)
        for case in flood.with_seed(seed).cases.values()
    ]
    programs, middle = queueing.programs(cases), len(cases) // 2
    one_of_each = dict(zip(programs, cases, strict=True))
    queueing.run_cases(list(one_of_each.values()), chosen=list(one_of_each))

    def timed(half: slice) -> tuple[float, Any]:
        terminal.say("Timing half of the bare runs")
        start = time.perf_counter()
        runs = queueing.run_cases(cases[half], chosen=programs[half])
        return time.perf_counter() - start, runs

    return [functools.partial(timed, half) for half in (slice(middle), slice(middle, None))]


def _command(flags: dict[str, str], seed: int, cores: list[int]) -> tuple[float, list[float]]:
    """Its wall time and p99 latencies, in a new process that has no stored compilation."""
    terminal.say(f"Timing the command on {len(cores)} of the cores")
    given = flags | {"seed": str(seed), "seeds": str(_SEEDS)}
    everywhere = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "experiments.sweep", "simulate", f"--out={out}"]
        command += [f"--{name}={value}" for name, value in given.items()]
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        os.sched_setaffinity(0, cores)  # The child inherits it.
        try:
            start = time.perf_counter()
            subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
            wall_s = time.perf_counter() - start
        finally:
            os.sched_setaffinity(0, everywhere)
        rows = json.loads(Path(out, RESULTS).read_bytes())["rows"]
    return wall_s, [each["p99_benign_ms"] for each in rows]
