"""Runs of the queue in GateDrain's setting, and the columns of its tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments import simulate
from experiments.command import Command
from experiments.common.rows import Row
from experiments.common.tables import Column
from experiments.storage.cache import Cache
from experiments.sweeps import PointStore, Settings, Sweep, over_seeds
from experiments.sweeps.folder import STORE

P99_TRUSTED = Column("Trusted p99, ms", "p99_trusted_ms", ",.0f")
P99_ANONYMOUS = Column("Anonymous p99, ms", "p99_anonymous_ms", ",.0f")
P99_BENIGN = Column("Benign p99, ms", "p99_benign_ms", ",.0f")
REFUSED_TRUSTED = Column("Trusted refused", "refused_trusted", ".2%")
REFUSED_ANONYMOUS = Column("Anonymous refused", "refused_anonymous", ".1%")
REFUSED_BENIGN = Column("Benign refused", "refused_benign", ".1%")
ATTACKER_SHARE = Column("Attacker share", "attacker_share", ".1%")
ACCURACY = Column("Modelled accuracy", "accuracy_benign", ".1%")
POLICY = Column("Policy", "policy")
# For the paper's side studies.
SHORT_RUNS: dict[str, Any] = {"seeds": 8, "duration_s": 800.0, "warmup_s": 100.0}
NO_ATTACK = {"clean_p99_ms": {"attacker_fraction": 0.0}}  # For `beside`.
_FLAGS = {field.name for field in dataclasses.fields(simulate.Config)}


class Runs(NamedTuple):
    """Simulates the queue on seeds that start from `seed`, and keeps each run in the cache."""

    seed: int

    def rows(
        self,
        points: Sequence[Settings],
        seeds: int = 12,
        beside: Mapping[str, Settings] | None = None,
        **shared: Any,
    ) -> list[Row]:
        """A row of `offgate simulate` for each point, averaged over the seeds.

        A point's keys that are no flags pass into its row as labels. `beside` names changes of
        flags, under which benign p99 is measured too, on the same seeds. With one that is called
        `clean_p99_ms`, the row's `ratio` is its own p99 over that.
        """
        points, changes = [shared | point for point in points], {"own": {}, **(beside or {})}
        settings = [
            {"policy": "none"} | {name: x for name, x in point.items() if name in _FLAGS} | change
            for point in points
            for change in changes.values()
        ]
        sweep = Sweep(Command.of(simulate), settings, range(self.seed, self.seed + seeds))
        folder = Cache(simulate.run).folder
        folder.mkdir(parents=True, exist_ok=True)
        with PointStore(folder / STORE) as store:
            runs = (each.checked()[0] for each in sweep.run(sweep.pending(store), store))
        rows = []
        for point in points:
            own, *others = ([next(runs) for _ in range(seeds)] for _ in changes)
            for name, other in zip(beside or {}, others, strict=True):
                for each, paired in zip(own, other, strict=True):
                    each[name] = paired[P99_BENIGN.key]
                    if name == "clean_p99_ms":
                        each["ratio"] = each[P99_BENIGN.key] / each[name]
            rows += [point | merged for merged in over_seeds(own, by=())]
        return rows
