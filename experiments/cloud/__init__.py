"""A user's cloud service: its flags, its simulation, its logs and the search for its policy."""

from experiments.cloud.figures import COLUMNS, Samples, estimates
from experiments.cloud.flags import ARRIVALS, FloodConfig, PolicyConfig, RatesConfig, ServiceConfig
from experiments.cloud.floods import flood_rows
from experiments.cloud.service import Service

__all__ = [
    "ARRIVALS",
    "COLUMNS",
    "FloodConfig",
    "PolicyConfig",
    "RatesConfig",
    "Samples",
    "Service",
    "ServiceConfig",
    "estimates",
    "flood_rows",
]
