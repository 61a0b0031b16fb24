"""One command at many settings and seeds."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import uuid
from collections.abc import Sequence
from pathlib import Path

import queueing
from experiments.command import Command
from experiments.common import terminal
from experiments.storage import fingerprints
from experiments.sweeps import cluster, grouping
from experiments.sweeps.grids import Settings
from experiments.sweeps.grouping import Point
from experiments.sweeps.inputs import Inputs
from experiments.sweeps.store import PointStore
from experiments.sweeps.tasks import PointResult, Site, run_here

_CORES_FOR_A_REMOTE_TASK = 2  # It is sized as for so many, so that sending it is cheap beside it.
# Stored keys leave out a flag at the default that it had in format 1.
_FIRST_DEFAULTS = {"capacity": 64, "protected_occupancy": 32, "deadline_ms": 57.0}


class Sweep:
    """The points of a command at every one of `settings`, for each of `seeds`.

    A point's key is `ASKED-BEHIND`. The first half names its flags and seed, and the second is the
    fingerprint of the code and the files behind it.
    """

    def __init__(
        self, command: Command, settings: Sequence[Settings], seeds: Sequence[int]
    ) -> None:
        defaults = {field.name: field.default for field in dataclasses.fields(command.config_type)}
        inputs = Inputs(command.config_type)

        @functools.cache
        def behind(modules: tuple[str, ...], *others: tuple[str, ...]) -> str:
            return fingerprints.of((command.run, list(map(fingerprints.Source, modules)), others))

        self.command, self.points, self.inputs = command, [], {}
        self.modules: set[str] = set()
        for given in settings:
            # The sweep's seeds take the place of the queue's own.
            each = {"seeds": 1} | given if command.name == "simulate" else given
            read, modules = inputs.files(each), inputs.modules(each)
            self.modules.update(modules)
            unusual = {name: value for name, value in each.items() if value != defaults[name]}
            # Such a value may now differ from the default, so the second half takes it.
            pinned = {n: unusual.pop(n) for n, x in _FIRST_DEFAULTS.items() if unusual.get(n) == x}
            asked = json.dumps([command.name, unusual], sort_keys=True, default=_a_function)
            if any(map(callable, each.values())):  # A model as a function may read any file.
                ending = uuid.uuid4().hex
            else:
                ending = behind(modules, tuple(file.fingerprint for file in read), tuple(pinned))
            for seed in seeds:
                # Stored sweeps know their points by this first half, so it must never change.
                key = f"{hashlib.sha256(f'{asked} {seed}'.encode()).hexdigest()[:16]}-{ending[:16]}"
                self.points.append(Point(key, each, seed))
                self.inputs[key] = read

    def pending(self, store: PointStore, address: str | None = None) -> grouping.PendingWork:
        """The tasks that would compute the points which `store` lacks."""
        finished = store.finished()
        missing = {point.key: point for point in self.points if point.key not in finished}
        cores = _CORES_FOR_A_REMOTE_TASK if address else queueing.cores()
        return grouping.pending(self.command, list(missing.values()), cores)

    def run(
        self,
        pending: grouping.PendingWork,
        store: PointStore,
        folder: Path | None = None,
        address: str | None = None,
    ) -> list[PointResult]:
        """Runs and stores the pending tasks, and returns the result of every point.

        `folder` takes the files that the points write. With an `address`, Ray runs them.
        """
        if address and pending.tasks:
            finished = cluster.run_on(address, pending.tasks, self.inputs, self.modules, folder)
        else:
            finished = run_here(pending.tasks, Site(folder))
        # A command that runs here, one point at a time, draws bars of its own.
        quiet = bool(address) or any(len(task.keys) > 1 for task in pending.tasks)
        numbers = range(1, len(pending.tasks) + 1)
        with contextlib.closing(finished):
            progress = terminal.track(numbers, "Sweeping") if quiet else numbers
            for number, (task, done) in zip(progress, finished, strict=True):
                for source in {source for key in task.keys for source in self.inputs[key]}:
                    source.check_unchanged()
                store.put(task.keys, done)
                if not quiet:
                    terminal.say(f"[{number}/{len(numbers)}] {done[0].error or 'Stored'}")
        return store.get(point.key for point in self.points)


def _a_function(value: object) -> str:
    if not callable(value):
        raise ValueError(f"a flag's value must be text, a number or a function, but is {value!r}")
    return "a function"
