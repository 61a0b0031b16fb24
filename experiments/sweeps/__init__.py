"""A command or a function at every point of a grid, each stored as it finishes."""

from experiments.sweeps.commands import Sweep
from experiments.sweeps.functions import over
from experiments.sweeps.grids import Settings, grid
from experiments.sweeps.store import PointStore
from experiments.sweeps.table import over_seeds

__all__ = ["PointStore", "Settings", "Sweep", "grid", "over", "over_seeds"]
