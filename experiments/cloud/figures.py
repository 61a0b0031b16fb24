"""Turns runs of the queue into flat rows, with intervals over seeds."""

import numpy as np

import queueing
from experiments.intervals import mean_interval
from experiments.reports.tables import Column
from experiments.storage.results import Row, row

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


def flatten(summary: queueing.Summary, transmit_mj: float, **more: np.ndarray) -> Samples:
    """Figures by group get the group in their name, before any unit: `p99_trusted_ms`."""
    figures = summary._asdict() | {"transport_mj": summary.sent * transmit_mj} | more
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
    intervals = {key: mean_interval(values) for key, values in samples.items()}
    return row(
        {key: mean for key, (mean, _) in intervals.items()},
        {f"{key}_ci95": half_width for key, (_, half_width) in intervals.items()},
    )


def compare(by_policy: dict[str, Samples], **shared: object) -> list[Row]:
    """A row for each policy, each paired with the first."""
    first = next(iter(by_policy))
    return [
        row({"policy": name}, shared, estimates(samples, by_policy[first]), baseline=first)
        for name, samples in by_policy.items()
    ]
