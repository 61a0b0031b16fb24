"""Turns runs of the queue into flat rows, with intervals over seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

import queueing
from experiments.common.intervals import mean_interval, with_intervals
from experiments.common.rows import Row, plain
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


class QueueFigures(NamedTuple):
    """The figures on which defences are judged. One that is undefined is None."""

    p99_trusted_ms: float | None = None
    p99_anonymous_ms: float | None = None
    p99_benign_ms: float | None = None
    refused_trusted: float | None = None
    refused_anonymous: float | None = None
    refused_benign: float | None = None
    refused_established: float | None = None
    refused_newcomer: float | None = None
    refused_attacker: float | None = None
    rationed_benign: float | None = None
    missed_requests_benign: float | None = None
    attacker_share: float | None = None
    accuracy_benign: float | None = None


class Estimates(NamedTuple):
    """The figures' means over seeds and, given two seeds or more, their 95% half-widths."""

    mean: QueueFigures
    half_width: QueueFigures | None = None

    @staticmethod
    def of(samples: Samples) -> "Estimates":
        table = np.array([samples[name] for name in QueueFigures._fields])
        mean, half_width = (QueueFigures(*map(plain, each)) for each in mean_interval(table))
        return Estimates(mean, half_width if table.shape[1] > 1 else None)

    @property
    def row(self) -> Row:
        widths = {} if self.half_width is None else self.half_width._asdict()
        return self.mean._asdict() | {f"{name}_ci95": width for name, width in widths.items()}


def samples_of(
    cases: Sequence[queueing.Case],
    programs: Sequence[queueing.Program] | None = None,
    cores: int | None = None,
) -> list[Samples]:
    """Simulates each case that `Service.case` made, and gives its figures for every seed."""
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
    traffic, attacker = scenario.traffic, queueing.GROUPS.index("attacker")
    hostile_offload = traffic.mean_offload_probability[attacker] * (1 - summary.rationed[attacker])
    return summary, {
        "amplification": hostile_offload / traffic.offload_probability[0],
        "missed_requests": queueing.missed_requests(traffic, summary, scenario.accounting),
        "accuracy": queueing.modelled_accuracy(traffic, summary, *extra[:-1]),
    }


def flatten(summary: queueing.Summary, transmit_mj: ArrayLike, **more: np.ndarray) -> Samples:
    """A summary of several runs as samples. A group goes before the unit: `p99_trusted_ms`."""
    figures = summary._asdict() | {"transport_mj": summary.sent * np.asarray(transmit_mj)} | more
    samples: Samples = {}
    for name, values in figures.items():
        stem, unit = (name[:-3], name[-3:]) if name.endswith(("_ms", "_mj")) else (name, "")
        names = (
            [f"{stem}_{group}{unit}" for group in queueing.GROUPS] if values.ndim > 1 else [name]
        )
        samples |= dict(zip(names, np.asarray(values).reshape(len(values), -1).T, strict=True))
    samples.pop("accuracy_attacker", None)
    return samples


def figures_row(samples: Samples, baseline: Samples | None = None) -> Row:
    """Each figure's mean and `_ci95`, and its `_change` from `baseline` on the same seeds."""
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
        {"policy": name} | shared | figures_row(samples, baseline) | named
        for name, samples in by_policy.items()
    ]
