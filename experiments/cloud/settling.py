"""How long a run of the queue must last, and whether its figures have settled."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from experiments.cloud.figures import Samples
from experiments.cloud.matchups import FloodStrategy
from experiments.cloud.strategies import Threat
from experiments.common.intervals import mean_interval
from experiments.common.rows import Row

# Benign offloads in a run. Under the largest floods, each costs hundreds of hostile ones.
_WANTED, _IN_A_LARGE_FLOOD, _FEWEST = 3000, 1200, 500
_REQUESTS_IN_A_FLOOD, _MOST_REQUESTS_IN_A_FLOOD = 1_200_000, 8_000_000
_SHORTEST_WITH_AUTOSCALING_S = 600
_TURNOVERS, _WANDERINGS = 5, 12  # Of a full queue, and of one near full load.
_LATENCY_GROWTH, _REFUSALS_GROWTH = 0.1, 0.01  # From a run's first half to its second.


class Window(NamedTuple):
    """After the flood has reached its full rate: the time left out, and then the time measured."""

    warmup_s: float
    measured_s: float


def first_window(threat: Threat, strategy: FloodStrategy) -> Window:
    """The window with which a matchup begins."""
    config, full_per_s = threat.config, threat.service.throughput_per_s
    requests_per_s = _requests_per_s(threat, strategy)
    load = requests_per_s / full_per_s
    usual_s = config.duration_s or max(
        _WANTED / threat.benign_per_s,
        _TURNOVERS * threat.service.capacity / full_per_s,
        _SHORTEST_WITH_AUTOSCALING_S * bool(config.max_servers),
    )
    # A larger flood settles sooner, so it gets no more requests than one of three times the cloud.
    measured_s = usual_s * min((3 * full_per_s + threat.benign_per_s) / requests_per_s, 1)
    if strategy.duty == 1 and not strategy.ramp_s and not config.duration_s:
        # Near full load a queue wanders, and takes this many services to forget where it was.
        forgetting = min(threat.service.capacity, 2 / max(abs(load - 1), 1e-9)) ** 2
        measured_s = max(measured_s, _WANDERINGS * forgetting / full_per_s)
        if strategy.attacker_prior_per_s and load < 1.5:  # Cheap, and shows users' buckets run dry.
            measured_s = max(measured_s, threat.memory_s / 5)
    measured_s = min(measured_s, _REQUESTS_IN_A_FLOOD / requests_per_s)
    measured_s = max(measured_s, _IN_A_LARGE_FLOOD / threat.benign_per_s)
    measured_s = min(measured_s, _MOST_REQUESTS_IN_A_FLOOD / requests_per_s)
    filling_s = min(_filling_s(threat, load), measured_s / 4) if load > 1 else 0
    warmup_s = max(config.warmup_s or 0, measured_s / 10, filling_s, _spending_s(threat, strategy))
    return _in_periods(strategy, Window(warmup_s, measured_s))


def largest_flood_per_s(threat: Threat) -> float:
    """The largest flood under which the longest run still holds enough benign offloads."""
    return threat.benign_per_s * _MOST_REQUESTS_IN_A_FLOOD / (1.25 * _FEWEST)


def next_window(
    threat: Threat, strategy: FloodStrategy, window: Window, samples: Samples, load: float
) -> Window | None:
    """A longer window after one that did not settle, or None if it would pass the limit."""
    warmup_s = 4 * window.warmup_s
    if _still_filling(samples, load):
        warmup_s = max(warmup_s, 1.5 * _filling_s(threat, load))
    longer = _in_periods(strategy, Window(warmup_s, 4 * window.measured_s))
    fits = sum(longer) * _requests_per_s(threat, strategy) <= _MOST_REQUESTS_IN_A_FLOOD
    return longer if fits else None


def has_settled(samples: Samples, load: float) -> bool:
    """Whether runs at this offered `load` had enough benign offloads, and figures that held still.

    Figures that fall are let stand, since they overstate the harm.
    """
    if samples["sent_benign"].mean() < _FEWEST or _still_filling(samples, load):
        return False
    latency_ms = mean_interval(samples["mean_benign_ms"])[0]
    allowed = {"growth_ms": _LATENCY_GROWTH * latency_ms, "growth_refused": _REFUSALS_GROWTH}
    growths = ((*mean_interval(samples[key]), most) for key, most in allowed.items())
    return not any(mean - half_width > most for mean, half_width, most in growths)


def growth_notes(rows: Sequence[Row]) -> list[str]:
    """A warning for each row of `offgate simulate` whose latency was still growing at its end."""
    return [
        f"Warning: under {row['policy']}, latency is still growing when a run ends, so these "
        "figures are too low. Raise --duration_s."
        for row in rows
        if (row["growth_ms"] or 0) - (row.get("growth_ms_ci95") or 0)
        > _LATENCY_GROWTH * (row["mean_benign_ms"] or 0)
    ]


def _still_filling(samples: Samples, load: float) -> bool:
    """An overloaded queue refuses its excess once it is full. Until then its latency grows."""
    sent, refused = (
        np.nan_to_num([samples[f"{figure}_{group}"] for group in ("benign", "attacker")])
        for figure in ("sent", "refused")
    )
    excess = (1 - 1 / load) * sent.sum() if load > 1 else 0
    # A smaller excess is lost in the noise of the arrivals, and shows as growth if it matters.
    return bool(excess > 3 * math.sqrt(sent.sum()) and (sent * refused).sum() < 0.7 * excess)


def _filling_s(threat: Threat, load: float) -> float:
    """The time in which this offered `load` fills an empty queue."""
    return threat.service.capacity / threat.service.throughput_per_s / max(load - 1, 1e-9)


def _spending_s(threat: Threat, strategy: FloodStrategy) -> float:
    """The time in which a flood spends what its earlier identities had saved under `earned`.

    That happens once, so it is left out. Attackers who save up again and again are tried apart.
    """
    saved = strategy.attacker_prior_per_s * threat.memory_s / 5
    spent_per_s = min(strategy.attacker_requests_per_s / 2, 8 * threat.service.throughput_per_s)
    return saved and min(saved / spent_per_s, threat.memory_s / 5)


def _requests_per_s(threat: Threat, strategy: FloodStrategy) -> float:
    return strategy.requests_per_s + threat.benign_per_s


def _in_periods(strategy: FloodStrategy, window: Window) -> Window:
    """Under a duty cycle, each half of the measured time must hold whole periods."""
    if strategy.duty == 1:
        return window
    pair_s = 2 * strategy.duty_period_s
    return window._replace(measured_s=pair_s * max(round(window.measured_s / pair_s), 1))
