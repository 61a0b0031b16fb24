"""Plots of energy: what it is spent on, and what it buys."""

from collections.abc import Mapping, Sequence

import numpy as np

from experiments.common.rows import Row
from experiments.common.tables import Column
from experiments.reports import drawing

_MOST_DOTS = 20_000


def stacked(rows: Sequence[Row], name: str, parts: Sequence[Column], unit: str) -> bytes:
    """A bar for each row, called by its `name`, of those `parts` that are ever above 0."""
    axes, totals = drawing.new_axes(unit), np.zeros(len(rows))
    for part, colour in zip(parts, drawing.PALETTE, strict=False):
        lengths = drawing.values(rows, part.key)
        if lengths.any():
            axes.barh(range(len(rows)), lengths, left=totals, label=part.heading, color=colour)
            totals = totals + lengths
    for position, total in enumerate(totals):
        text = f"{total:,.0f}" if total >= 100 else f"{total:.3g}"
        axes.annotate(
            text, (total, position), (3, 0), textcoords="offset points", va="center", size=8
        )
    axes.set_yticks(range(len(rows)), [str(row[name]) for row in rows], size=9)
    axes.set(xlim=(0, 1.12 * totals.max() or 1), ylim=(len(rows) - 0.4, -0.6))
    return drawing.svg(axes)


def front(
    energy_uj: np.ndarray,
    other: np.ndarray,
    on_front: np.ndarray,
    kinds: Mapping[str, np.ndarray],
    label: str,
) -> bytes:
    """Designs as dots, coloured by the kind that marks them, and the front as a staircase."""
    axes = drawing.new_axes("Microjoules an image")
    shown = np.random.default_rng(0).random(len(other)) < _MOST_DOTS / len(other)
    size = 2 if len(other) > 500 else 5
    for kind, marked in kinds.items():
        dots = marked & (shown | on_front)
        text = kind.replace("$", r"\$")  # In a user's path, it would start a formula.
        axes.plot(energy_uj[dots], other[dots], "o", ms=size, mew=0, label=text, rasterized=True)
    best = np.flatnonzero(on_front)[np.argsort(energy_uj[on_front])]
    points = energy_uj[best], other[best]
    axes.step(*points, "ko-", where="post", linewidth=1, fillstyle="none", label="Pareto front")
    axes.set_ylabel(label)
    for name, values in (("x", energy_uj), ("y", other)):
        if np.nanmax(values) > 5 * np.nanmin(values) > 0:
            drawing.logarithmic(axes, name)
    return drawing.svg(axes)
