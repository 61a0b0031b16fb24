"""The flags of `offgate bench`, which every suite is given."""

import dataclasses
from collections.abc import Iterable

from experiments import command
from experiments.classifiers.cascades import ModelsConfig
from experiments.common.flags import flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ModelsConfig, command.Config):
    """Flags of offgate bench."""

    suite: str = "queue,attack"
    """Between commas, or all: queue, sweep, attack (on the gate), attacks (on the label),
    photographs, strength, models, detector, hwmodel, commands, gateway, drills."""
    short: bool = False
    """Only the first race, in the suites that have a list of models, attacks or policies."""
    repeats: int = flag(5, 1)
    """Timed calls after the first. The median counts."""
    test_images: int = flag(1000, 10)
    """Images in the suites attack and strength."""
    race_images: int | None = flag(None, 10)
    """Images in the suites attacks and photographs: 128 and 16, or on a GPU 1,000 and 256."""
    duration_s: float = flag(3000.0, 1000, 100_000)
    """Simulated length of a run in the suites queue and sweep."""
    sweep_points: int = flag(10_000, 400, 200_000)
    """Points in the suite sweep."""
    drill_s: float = flag(90.0, 1, 1800)
    """Length of each of the 22 floods in the suite drills. The suite gateway scales with it."""

    def cases[Case](self, every: Iterable[Case]) -> list[Case]:
        """Those of a suite's cases that are to be run."""
        return list(every)[: 1 if self.short else None]
