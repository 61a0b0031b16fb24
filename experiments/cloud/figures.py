"""Turns runs of the queue into flat rows, with intervals over seeds."""

from collections.abc import Sequence

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import queueing
from experiments.common.intervals import with_intervals
from experiments.common.rows import Row
from experiments.common.tables import Column

Samples = dict[str, np.ndarray]
"""For each figure, its value in each seed."""

COLUMNS = (
    Column("Policy", "policy"),
    Column("p99 trusted, ms", "p99_trusted_ms", ",.0f"),
    Column("p99 anonymous", "p99_anonymous_ms", ",.0f"),
    Column("p99 benign", "p99_benign_ms", ",.0f"),
    Column("Refused trusted", "refused_trusted", ".1%"),
    Column("Refused anonymous", "refused_anonymous", ".1%"),
    Column("Attacker share", "attacker_share", ".1%"),
)
_COMPARED = ("p99_", "refused_", "missed_", "attacker_share", "accuracy_")


def samples_of(
    cases: Sequence[queueing.Case],
    programs: Sequence[queueing.Program] | None = None,
    cores: int | None = None,
) -> list[Samples]:
    """For each of `Service.case`'s."""
    seeds = [case.seeds for case in cases]
    summary, more = queueing.run_cases(cases, _with_requests, programs, cores)
    transmit_mj = np.repeat([case.extra[-1:] for case in cases], seeds, axis=0)
    figures = flatten(summary, transmit_mj, **more)
    by_case = np.split(np.array(list(figures.values()), np.float64), np.cumsum(seeds)[:-1], axis=1)
    return [dict(zip(figures, each, strict=True)) for each in by_case]


def _with_requests(
    summary: queueing.Summary, scenario: queueing.Scenario, extra: Array
) -> tuple[queueing.Summary, dict[str, Array]]:
    """Adds the figures that count local requests too."""
    return summary, {
        "missed_requests": queueing.missed_requests(scenario.traffic, summary, scenario.accounting),
        "accuracy": queueing.modelled_accuracy(scenario.traffic, summary, *extra[:-1]),
    }


def flatten(summary: queueing.Summary, transmit_mj: ArrayLike, **more: np.ndarray) -> Samples:
    """Figures by group get the group in their name, before any unit: `p99_trusted_ms`."""
    figures = summary._asdict() | {"transport_mj": np.multiply(summary.sent, transmit_mj)} | more
    samples: Samples = {}
    for name, values in figures.items():
        stem, unit = (name[:-3], name[-3:]) if name.endswith(("_ms", "_mj")) else (name, "")
        names = (
            [f"{stem}_{group}{unit}" for group in queueing.GROUPS] if values.ndim > 1 else [name]
        )
        samples |= dict(zip(names, np.asarray(values).reshape(len(values), -1).T, strict=True))
    samples.pop("accuracy_attacker", None)
    return samples


def estimates(samples: Samples, baseline: Samples | None = None) -> Row:
    """Means, with half-widths as `_ci95`. Seeds pair with the baseline's to give each `_change`."""
    if baseline is not None:
        samples = samples | {
            f"{key}_change": samples[key] - baseline[key]
            for key in samples
            if key.startswith(_COMPARED)
        }
    return with_intervals(samples)


def compare(by_policy: dict[str, Samples], **shared: object) -> list[Row]:
    """A row for each policy. If there are several, each is paired with the first."""
    first = next(iter(by_policy))
    baseline, named = (by_policy[first], {"baseline": first}) if len(by_policy) > 1 else (None, {})
    return [
        {"policy": name} | shared | estimates(samples, baseline) | named
        for name, samples in by_policy.items()
    ]
