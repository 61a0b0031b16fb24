"""The policies that a plan tries, and the attackers that it tries them against."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from experiments.cloud.flags import PolicyConfig, RatesConfig
from experiments.cloud.service import Service

_IDENTITIES = (1, 25, 250, 2500)
_SHARES_OF_THE_FLOOD = (0.25, 0.5, 1.0)
_DUTIES = (0.25, 0.5, 1.0)


class FloodStrategy(NamedTuple):
    """How an attacker loads the queue. The fields are the flags of `offgate simulate`."""

    attacker_identities: int
    attacker_requests_per_s: float
    duty: float


class Candidate(NamedTuple):
    """An admission policy by name, with those of its settings that are not the defaults."""

    policy: str
    settings: dict[str, Any]  # Fields of PolicyConfig.

    @property
    def flags(self) -> dict[str, Any]:
        return {"policy": self.policy} | self.settings

    @property
    def config(self) -> PolicyConfig:
        return PolicyConfig(**self.flags)


def strategies(flood_per_s: float) -> list[FloodStrategy]:
    """A grid of rates, duties and identities, from staying away to sending `flood_per_s`."""
    grid = itertools.product(_SHARES_OF_THE_FLOOD, _DUTIES, _IDENTITIES)
    attacking = [FloodStrategy(ids, share * flood_per_s, duty) for share, duty, ids in grid]
    return [*(attacking if flood_per_s > 0 else []), FloodStrategy(0, 0.0, 1.0)]


def candidates(service: Service, rates: RatesConfig, p99_ms: float) -> list[Candidate]:
    """The policies and settings to try, scaled to the service and to the target `p99_ms`."""
    config = service.config
    slack_ms = max(p99_ms - config.edge_ms - config.network_ms - service.mean_service_ms, 0)
    # Close to the slack, one step of the deadline decides whether the target is met.
    shares = (
        0.25,
        0.5,
        0.6,
        0.7,
        0.8,
        0.85,
        0.9,
        0.93,
        0.96,
        0.98,
        1.0,
        1.02,
        1.05,
        1.1,
        1.25,
        1.5,
    )
    deadlines = {"deadline_ms": _rounded(slack_ms * np.array(shares))}
    global_rates = {"global_rate_per_s": _rounded(service.throughput_per_s * np.arange(1, 11) / 10)}
    occupancies = {
        "protected_occupancy": sorted({int(x) for x in np.geomspace(1, config.capacity, 16)})
    }
    benign_per_s = config.requests_per_s * rates.benign_offload
    source_rates = {"source_rate_per_s": _rounded(benign_per_s * np.array([1.5, 3]))}
    grids: dict[str, Mapping[str, Sequence[float]]] = {
        "none": {},
        "priority": {},
        "per_source": source_rates,
        "be": source_rates,
        "protected": occupancies,
        "priority+protected": occupancies,
        "global_only": global_rates | {"global_depth": [2.0, 20.0]},
        "be_g": global_rates | {"source_rate_per_s": source_rates["source_rate_per_s"][:1]},
        "deadline": deadlines,
    }
    return [
        Candidate(policy, dict(zip(grid, values, strict=True)))
        for policy, grid in grids.items()
        for values in itertools.product(*grid.values())
    ]


def _rounded(values: np.ndarray) -> list[float]:
    return sorted({float(f"{value:.3g}") for value in values})
