"""The admission policies and settings that a search tries, scaled to the service."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from experiments.cloud.matchups import Candidate, rounded
from experiments.cloud.policies import SETTINGS, tuned_settings
from experiments.cloud.strategies import Threat

LAST_RESORT = "earned+global_only"
"""It spares established users by leaving the cloud idle, so newcomers lose even in small floods."""
_MOST_OWN_SETTINGS = 256
# Close to the slack, one step of the deadline decides whether the target is met. Of deadlines that
# do equally well, the first is taken: the slack itself also suits whoever the traffic leaves out.
_SHARES_OF_THE_SLACK = (1.0, 0.98, 1.02, 0.95, 1.05, 0.9, 1.1, 0.8, 1.2, 0.65, 1.5, 0.5, 0.25)
Grid = Mapping[str, Sequence[float]]


def candidates(threat: Threat, p99_ms: float, own: str | None = None) -> list[Candidate]:
    """The settings to try for the target `p99_ms`, the simplest first, and then those of `own`."""
    service, config, earning = threat.service, threat.config, threat.earning
    slack_ms = max(p99_ms - config.edge_ms - config.network_ms - service.mean_service_ms, 0)
    deadlines = {"deadline_ms": _scaled(slack_ms, _SHARES_OF_THE_SLACK)}
    global_rates = {"global_rate_per_s": _scaled(service.throughput_per_s, (0.8, 0.6, 0.4, 0.2))}
    waiting = np.geomspace(max(service.capacity - service.most_servers, 1), 1, 8)
    places = dict.fromkeys(int(n) + service.most_servers - 1 for n in waiting)
    occupancies = {"protected_occupancy": list(places)}
    user_per_s = config.requests_per_s * threat.benign_offload
    buckets = {"source_rate_per_s": _scaled(user_per_s, (3, 1.5))}
    earned = {
        "earned_calm_per_s": [rounded(float(earning.calm_per_s))],
        "earned_memory_s": [rounded(float(earning.memory_s))],
    }
    fewer_deadlines = {"deadline_ms": _scaled(slack_ms, (1.05, 0.95, 0.65))}
    grids: dict[str, Grid] = {
        "none": {},
        "priority": {},
        "per_source": buckets,
        "be": buckets,
        "protected": occupancies,
        "priority+protected": occupancies,
        "global_only": global_rates | {"global_depth": [2.0]},
        "be_g": global_rates | {"source_rate_per_s": buckets["source_rate_per_s"][:1]},
        "deadline": deadlines,
        "earned": deadlines | earned,
        LAST_RESORT: fewer_deadlines
        | earned
        | {"global_rate_per_s": global_rates["global_rate_per_s"][-1:], "global_depth": [2.0]},
    }
    if config.stolen_identities:  # Only its own bucket restrains a trusted identity.
        grids["earned+per_source"] = fewer_deadlines | earned | buckets
    built_in = [Candidate(name, each) for name, grid in grids.items() for each in _points(grid)]
    return built_in + own_candidates(own)


def own_candidates(listed: str | None) -> list[Candidate]:
    """Each of the user's policies, at every combination of the values in its `tuned`."""
    names = filter(None, map(str.strip, (listed or "").split(",")))
    return [each for name in names for each in _own(name)]


def _own(name: str) -> list[Candidate]:
    if ":" not in name:
        raise ValueError(f"--own_policy needs module:name, but has {name!r}")
    tuned = tuned_settings(name)
    if (count := np.prod([len(values) for values in tuned.values()])) > _MOST_OWN_SETTINGS:
        raise ValueError(f"{name} has {count:,} settings to try; the limit is {_MOST_OWN_SETTINGS}")
    found = []
    for point in _points(tuned):
        own = ",".join(f"{n}={x:g}" for n, x in point.items() if n not in SETTINGS)
        flags = {n: x for n, x in point.items() if n in SETTINGS}
        found.append(Candidate(name, flags | ({"own_settings": own} if own else {})))
    return found


def _points(grid: Grid) -> list[dict]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _scaled(unit: float, multiples: Iterable[float]) -> list[float]:
    return list(dict.fromkeys(rounded(unit * each) for each in multiples))
