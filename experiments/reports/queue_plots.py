"""Plots of the queue's rows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import PercentFormatter

from experiments.common.rows import Row
from experiments.common.tables import Column
from experiments.reports import drawing
from experiments.reports.drawing import values


def latency_by_policy(rows: Sequence[Row]) -> bytes:
    """Bars of trusted and anonymous p99 latency, from a row for each policy."""
    axes = drawing.new_axes("p99 latency, ms (log scale)")
    series = {tier.title(): values(rows, f"p99_{tier}_ms") for tier in ("trusted", "anonymous")}
    policies = [row["policy"] for row in rows]
    drawing.bars(axes, policies, series, [drawing.BLUE, drawing.SKY], "{:,.0f}")
    shown = np.concatenate(list(series.values()))
    if np.isfinite(shown).any():
        axes.set_xlim(np.nanmin(shown) / 3, np.nanmax(shown) * 2.5)
        drawing.logarithmic(axes, "x")
    return drawing.svg(axes)


def trade_off(rows: Sequence[Row], winner: Row | None, target_ms: float) -> bytes:
    """Benign p99 against benign refusals for each setting of a plan, with the winner ringed."""
    axes = drawing.new_axes("Benign offloads refused, by the worst attacker met")
    for policy in sorted({row["policy"] for row in rows}):
        mine = [row for row in rows if row["policy"] == policy]
        points = values(mine, "worst_refused_benign"), values(mine, "p99_benign_ms")
        axes.plot(*points, "o", markersize=4, label=policy)
    axes.axhline(target_ms, color="black", linestyle=":", linewidth=1, label="Target")
    if winner is not None:
        point = winner["worst_refused_benign"], winner["p99_benign_ms"]
        axes.plot(*point, "o", markersize=12, fillstyle="none", color="black", label="Recommended")
    axes.set_ylabel("Worst benign p99, ms")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    drawing.logarithmic(axes, "y")
    return drawing.svg(axes)


def curves(rows: Sequence[Row], x: Column, y: Column, by: str, logs: str = "") -> bytes:
    """A line for each value of `by`, and a cross for each of the paper's points."""
    axes = drawing.new_axes(x.heading)
    for name in dict.fromkeys(row[by] for row in rows):
        mine = [row for row in rows if row[by] == name]
        axes.plot(values(mine, x.key), values(mine, y.key), "o-", markersize=4, label=str(name))
    published = [
        (row.get(f"paper_{x.key}", row[x.key]), row[f"paper_{y.key}"])
        for row in rows
        # A measured x must be the paper's too.
        if f"paper_{y.key}" in row and (f"paper_{x.key}" in row or f"{x.key}_ci95" not in row)
    ]
    if published:
        axes.plot(*zip(*published, strict=True), "x", color="black", label="The paper")
    axes.set_ylabel(y.heading)
    for name, axis, column in (("x", axes.xaxis, x), ("y", axes.yaxis, y)):
        if name in logs:
            drawing.logarithmic(axes, name)
        elif column.spec.endswith("%"):
            axis.set_major_formatter(PercentFormatter(1))
    return drawing.svg(axes)
