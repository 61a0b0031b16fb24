"""How a command's points are grouped into compilations, and cut into tasks."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import queueing
from experiments.cloud.floods import FloodCases, reusable_programs, rows_of_floods
from experiments.command import Command
from experiments.common.flags import facts_of
from experiments.common.rows import Row
from experiments.sweeps.grids import Settings
from experiments.sweeps.tasks import PointResult, Site, Task, attempt, failure

# These take milliseconds and their rows say it all, so many make a task and they write no files.
_POINTS_IN_A_TASK = {"energy": 200, "calibrate": 20}
# Much of these is Python, compilation and loops on one core.
_PAIRED = ("attack", "train_detector")
_CALLS_IN_A_TASK = 2


class Point(NamedTuple):
    """One run of a command: its key in the store, its flags and its seed."""

    key: str
    settings: Settings  # The seeds of one setting share this object.
    seed: int


class PendingWork(NamedTuple):
    """The tasks that a sweep has yet to run, and how many compilations they need."""

    tasks: list[Task]
    compilations: int


class _Member(NamedTuple):
    """One point of a batch of the queue's runs."""

    key: str
    flood: FloodCases
    programs: list[queueing.Program]  # For each of its policies.


def pending(command: Command, points: Sequence[Point], cores: int) -> PendingWork:
    """Cuts `points` into tasks for a machine with so many cores, and counts their compilations."""
    stacked = command.name == "simulate"
    floods = [p for p in points if stacked and p.settings.get("trace") is None]
    others = [p for p in points if not stacked or p.settings.get("trace") is not None]
    batched, in_turn = _batched(command, floods, cores), _in_turn(command, others)
    return PendingWork(batched.tasks + in_turn.tasks, batched.compilations + in_turn.compilations)


def _in_turn(command: Command, points: Sequence[Point]) -> PendingWork:
    """Tasks that run points one after another, grouped so that they share compiled programs."""
    groups, facts = defaultdict(list), facts_of(command.config_type)
    for point in points:
        shape = [x is None if facts[name].traced else x for name, x in point.settings.items()]
        groups[tuple(shape)].append(point)
    size, paired = _POINTS_IN_A_TASK.get(command.name, 1), command.name in _PAIRED
    chunks = [group[n : n + size] for group in groups.values() for n in range(0, len(group), size)]
    tasks = [
        Task([p.key for p in chunk], functools.partial(_run_each, command, chunk), paired=paired)
        for chunk in chunks
    ]
    return PendingWork(tasks, len(groups))


def _run_each(command: Command, points: Sequence[Point], site: Site) -> list[PointResult]:
    folder = command.name not in _POINTS_IN_A_TASK and site.folder

    def rows(point: Point) -> list[Row]:
        settings = {name: site.paths.get(value, value) for name, value in point.settings.items()}
        out = folder / point.key if folder else None
        config = command.config_type(**settings, seed=point.seed, out=out, overwrite=True)
        return command.run(config).rows

    return [attempt(functools.partial(rows, point)) for point in points]


def _batched(simulate: Command, points: Sequence[Point], cores: int) -> PendingWork:
    """Tasks that stack the queue's points, whatever their policies, rates and seeds."""
    floods: dict[str, FloodCases] = {}
    tasks = []
    for _, group in itertools.groupby(points, lambda point: id(point.settings)):
        alike = list(group)
        try:
            config = simulate.config_type(**alike[0].settings)
            flood = FloodCases.of(config, config, 0)
        except Exception as error:
            failures = [failure(error)] * len(alike)
            tasks.append(Task([p.key for p in alike], functools.partial(_given, failures), True))
        else:
            floods |= {point.key: flood.with_seed(point.seed) for point in alike}
    programs = reusable_programs([case for each in floods.values() for case in each.cases.values()])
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


def _given(failures: list[PointResult], site: Site) -> list[PointResult]:
    return failures
