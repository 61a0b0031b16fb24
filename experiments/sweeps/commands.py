"""One command at many settings and seeds."""

import contextlib
import dataclasses
import functools
import json
import typing
import uuid
from collections.abc import Sequence
from pathlib import Path

import queueing
from experiments.common import terminal
from experiments.storage import fingerprints
from experiments.sweeps import cluster, grouping
from experiments.sweeps.grids import Settings
from experiments.sweeps.grouping import Point
from experiments.sweeps.inputs import Inputs, own_modules
from experiments.sweeps.store import PointStore
from experiments.sweeps.tasks import PointResult, Site, run_here

_CORES_FOR_A_REMOTE_TASK = 2  # It is sized as for so many, so that sending it is cheap beside it.


class Sweep:
    """A point's key is `ASKED-SOURCES`: its flags and seed, then the files and code behind it."""

    def __init__(self, command: str, settings: Sequence[Settings], seeds: Sequence[int]) -> None:
        config_type = grouping.module_of(command).Config
        defaults = {field.name: field.default for field in dataclasses.fields(config_type)}
        hints = typing.get_type_hints(config_type).items()
        inputs = Inputs({name for name, hint in hints if Path in (hint, *typing.get_args(hint))})
        offgate, source_of = fingerprints.of_offgate(), functools.cache(fingerprints.of_modules)
        this_run = uuid.uuid4().hex  # What a function computes is unknown, so it is never reused.
        self.command, self.points, self.inputs = command, [], {}
        self.modules: set[str] = set()
        for given in settings:
            # The sweep's seeds take the place of the queue's own.
            each = {"seeds": 1} | given if command == "simulate" else given
            read, modules = inputs.of(each), own_modules(each)
            self.modules.update(modules)
            unusual = {name: value for name, value in each.items() if value != defaults[name]}
            asked = json.dumps([command, unusual], sort_keys=True, default=lambda _: "a function")
            functions = [(this_run, id(value)) for value in each.values() if callable(value)]
            files = sorted(file.fingerprint for file in read)
            behind = fingerprints.of_text(repr([offgate, source_of(modules), files, functions]))
            for seed in seeds:
                key = f"{fingerprints.of_text(f'{asked} {seed}')[:16]}-{behind[:16]}"
                self.points.append(Point(key, each, seed))
                self.inputs[key] = read

    def pending(self, store: PointStore, address: str | None = None) -> grouping.PendingWork:
        """For the points that `store` lacks."""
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
        """Every point's outcome. `folder` takes the files that the points write."""
        if address and pending.tasks:
            finished = cluster.run_on(address, pending.tasks, self.inputs, self.modules, folder)
        else:
            finished = run_here(pending.tasks, Site(folder))
        # A command that runs here, one point at a time, draws bars of its own.
        quiet = bool(address) or any(len(task.keys) > 1 for task in pending.tasks)
        numbers = range(1, len(pending.tasks) + 1)
        with contextlib.closing(finished):
            progress = terminal.track(numbers, "Sweeping") if quiet else numbers
            for number, (task, point_results) in zip(progress, finished, strict=True):
                for source in {source for key in task.keys for source in self.inputs[key]}:
                    source.check_unchanged()
                store.put(task.keys, point_results)
                if not quiet:
                    terminal.say(f"[{number}/{len(numbers)}] {point_results[0].error or 'Stored'}")
        return store.get(point.key for point in self.points)
