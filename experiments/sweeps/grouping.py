"""How a command's points are grouped into compilations, and cut into tasks."""

import functools
import importlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import queueing
from experiments.cloud.floods import FloodCases, rows_of_floods
from experiments.common.rows import Row
from experiments.sweeps.grids import Settings
from experiments.sweeps.tasks import PointResult, Site, Task, attempt, failure

_GATE = ("threshold", "temperature", "offload_rate")
_PRICES = ("bits", "image_size", "dram_pj", "cache_pj", "scratchpad_pj", "transmit_mj")
_TRAFFIC = ("natural_pass_rate", "adversarial_pass_rate", "adversarial_share")
# The flags whose values a compiled program takes as arguments. The seed always is one.
TRACED = {
    "attack": ("epsilon", "step_size", *_GATE),
    "audit": ("epsilon", "policy", "attacker_fraction", "deadline_ms", "offload_rate"),
    "calibrate": _GATE,
    "energy": (*_PRICES, *_TRAFFIC, "processing_elements", "battery_wh", "frames_per_s"),
    "plan": ("p99_ms", "benign_offload", "attacker_offload", "service_ms", "capacity"),
    "simulate": ("policy", "capacity", "deadline_ms", "source_rate_per_s", "global_rate_per_s"),
    "train_detector": ("epsilon", "false_positive_rate", "percentiles"),
}
# These take milliseconds and their rows say it all, so many make a task and they write no files.
_POINTS_IN_A_TASK = {"energy": 200, "calibrate": 20}
_CALLS_IN_A_TASK = 2


class Point(NamedTuple):
    key: str
    settings: Settings  # The seeds of one setting share this object.
    seed: int


class PendingWork(NamedTuple):
    tasks: list[Task]
    compilations: int


class _Member(NamedTuple):
    """Of a batch."""

    key: str
    flood: FloodCases
    programs: list[queueing.Program]  # For each of its policies.


def pending(command: str, points: Sequence[Point], cores: int) -> PendingWork:
    floods = [p for p in points if command == "simulate" and p.settings.get("trace") is None]
    others = [p for p in points if command != "simulate" or p.settings.get("trace") is not None]
    batched, in_turn = _batched(floods, cores), _in_turn(command, others)
    return PendingWork(batched.tasks + in_turn.tasks, batched.compilations + in_turn.compilations)


def module_of(command: str) -> Any:
    return importlib.import_module(f"experiments.{command}")


def _in_turn(command: str, points: Sequence[Point]) -> PendingWork:
    """A group's points follow each other through the programs that its first one compiles."""
    groups, traced = defaultdict(list), TRACED.get(command, ())
    for point in points:
        shape = [value is None if n in traced else value for n, value in point.settings.items()]
        groups[tuple(shape)].append(point)
    size = _POINTS_IN_A_TASK.get(command, 1)
    chunks = [group[n : n + size] for group in groups.values() for n in range(0, len(group), size)]
    tasks = [
        Task([point.key for point in chunk], functools.partial(_run_each, command, chunk))
        for chunk in chunks
    ]
    return PendingWork(tasks, len(groups))


def _run_each(command: str, points: Sequence[Point], site: Site) -> list[PointResult]:
    module, folder = module_of(command), command not in _POINTS_IN_A_TASK and site.folder

    def rows(point: Point) -> list[Row]:
        settings = {name: site.paths.get(value, value) for name, value in point.settings.items()}
        out = folder / point.key if folder else None
        return module.run(module.Config(**settings, seed=point.seed, out=out, overwrite=True)).rows

    return [attempt(functools.partial(rows, point)) for point in points]


def _batched(points: Sequence[Point], cores: int) -> PendingWork:
    """The queue's points are stacked, whatever their policies, rates and seeds."""
    floods: dict[str, FloodCases] = {}
    tasks = []
    for _, group in itertools.groupby(points, lambda point: id(point.settings)):
        alike = list(group)
        try:
            config = module_of("simulate").Config(**alike[0].settings)
            flood = FloodCases.of(config, config, 0)
        except Exception as error:
            point_results = [failure(error)] * len(alike)
            tasks.append(
                Task([p.key for p in alike], functools.partial(_given, point_results), True)
            )
        else:
            floods |= {point.key: flood.with_seed(point.seed) for point in alike}
    programs = queueing.programs([case for each in floods.values() for case in each.cases.values()])
    groups, remaining = defaultdict(list), iter(programs)
    for key, flood in floods.items():
        own = list(itertools.islice(remaining, len(flood.cases)))
        groups[own[0]].append(_Member(key, flood, own))
    for program, members in groups.items():
        for chunk in _chunks(members, _CALLS_IN_A_TASK * cores * program.runs_in_a_call):
            keys = [member.key for member in chunk]
            tasks.append(Task(keys, functools.partial(_run_together, chunk), True))
    return PendingWork(tasks, len(set(programs)))


def _chunks(members: list[_Member], most_runs: int) -> Iterator[list[_Member]]:
    chunk, runs = [], 0
    for member in members:
        chunk.append(member)
        runs += sum(case.seeds for case in member.flood.cases.values())
        if runs >= most_runs or member is members[-1]:
            yield chunk
            chunk, runs = [], 0


def _run_together(members: Sequence[_Member], site: Site) -> list[PointResult]:
    floods, programs = [m.flood for m in members], [p for m in members for p in m.programs]
    try:
        return list(map(PointResult, rows_of_floods(floods, programs, site.cores)))
    except Exception as error:
        if len(members) == 1:
            return [failure(error)]
    return [_run_together([member], site)[0] for member in members]  # One of them is at fault.


def _given(point_results: list[PointResult], site: Site) -> list[PointResult]:
    return point_results
