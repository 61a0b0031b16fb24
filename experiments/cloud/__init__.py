"""A user's cloud service: its flags, its simulation, its logs and the search for its policy."""

from experiments.cloud.figures import COLUMNS, Estimates, QueueFigures, Samples
from experiments.cloud.flags import (
    ARRIVALS,
    FloodConfig,
    PolicyConfig,
    RatesConfig,
    SearchConfig,
    ServiceConfig,
)
from experiments.cloud.floods import flood_rows
from experiments.cloud.service import Service

__all__ = [
    "ARRIVALS",
    "COLUMNS",
    "Estimates",
    "FloodConfig",
    "PolicyConfig",
    "QueueFigures",
    "RatesConfig",
    "Samples",
    "SearchConfig",
    "Service",
    "ServiceConfig",
    "flood_rows",
]
