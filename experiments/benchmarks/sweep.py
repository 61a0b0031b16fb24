"""A whole `offgate sweep` of the queue, from start-up to report, beside the bare simulator."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import queueing
from experiments import simulate, sweeps, terminal
from experiments.benchmarks.flags import Config
from experiments.cloud.floods import Flood
from experiments.reports.tables import Column, table
from experiments.storage.results import RESULTS, Result, Row, row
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
    cores = sorted(os.sched_getaffinity(0))
    bare = _bare(flags, bench.seed)
    swept = [_command(flags, bench.seed, cores[:count]) for count in sorted({1, len(cores)})]
    for each in swept:
        if not np.allclose(each.pop("p99_ms"), bare["p99_ms"], rtol=1e-5):
            raise ValueError("the racers disagree on their p99 latencies")
        each["times_one_core"] = swept[0]["wall_s"] / each["wall_s"]
    swept[-1]["share_of_bare"] = bare["wall_s"] / swept[-1]["wall_s"]
    points, offloads = len(bare.pop("p99_ms")) * _SEEDS, bare.pop("offloads")
    rows = [row(r, points=points, offloads_per_s=offloads / r["wall_s"]) for r in (bare, *swept)]
    return Result(rows, [f"{points:,} runs of {bench.duration_s:,g} s:", table(rows, *_COLUMNS)])


def _bare(flags: dict[str, str], first_seed: int) -> Row:
    """Already compiled, with its cases prepared, and keeping nothing."""
    terminal.say("Timing the bare simulator")
    settings = sweeps.grid(**parse_axes("simulate", simulate.Config, flags))
    floods = [Flood.of(c, c, 0) for c in (simulate.Config(**each, seeds=1) for each in settings)]
    cases = [
        case
        for flood in floods
        for seed in range(first_seed, first_seed + _SEEDS)
        for case in flood.with_seed(seed).cases.values()
    ]
    programs = queueing.programs(cases)
    one_of_each = dict(zip(programs, cases, strict=True))
    queueing.run_cases(list(one_of_each.values()), chosen=list(one_of_each))
    start = time.perf_counter()
    runs = queueing.run_cases(cases, chosen=programs)
    return {
        "racer": "queueing.run_cases",
        "cores": queueing.cores(),
        "wall_s": time.perf_counter() - start,
        "offloads": runs.offloads.sum(dtype=float),
        "p99_ms": runs.p99_ms[:, queueing.GROUPS.index("benign")].reshape(-1, _SEEDS).mean(axis=1),
    }


def _command(flags: dict[str, str], seed: int, cores: list[int]) -> Row:
    """In a new process, which has no stored compilation."""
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
    p99_ms = [each["p99_benign_ms"] for each in rows]
    return {"racer": "offgate sweep", "cores": len(cores), "wall_s": wall_s, "p99_ms": p99_ms}
