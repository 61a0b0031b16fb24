"""The joint study's plots, each as SVG."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from experiments.common.rows import Row
from experiments.common.tables import Column
from experiments.joint.screen_trials import OBLIVIOUS
from experiments.reports import drawing
from experiments.reports.drawing import values

_STYLES = {
    "none": (drawing.BLACK, "o"),
    "preprocessing": (drawing.PINK, "D"),
    "detector_local": (drawing.ORANGE, "v"),
    "detector_lowest_tier": (drawing.RED, "^"),
    "ration": (drawing.YELLOW, "s"),
    "ration+admission": (drawing.GREY, "D"),
    "admission": (drawing.BLUE, "o"),
    "detector_local+admission": (drawing.SKY, "v"),
    "detector_lowest_tier+admission": (drawing.GREEN, "^"),
    "deployed": (drawing.BLACK, "x"),
}
_NUDGE = 0.07  # Between defences, whose points would otherwise hide each other.


def by_attacker(rows: Sequence[Row], column: Column) -> bytes:
    """A line for each defence. Attackers run from none, through each budget, to the aware one."""
    axes = drawing.new_axes("")
    groups: dict[str, dict[str, str]] = {"No\nattack": {"none": ""}}
    groups["Natural\nimages"] = {"natural_selection": ""}
    for name, (stop, levels) in OBLIVIOUS.items():
        title = f"PGD, {stop.replace('_', ' ')}\n(budget, of 255)"
        groups.setdefault(title, {})[name] = f"{levels:g}"
    groups["Aware"] = {"aware_same_volume": ""}
    # An empty place between groups breaks the lines.
    places = [name for group in groups.values() for name in (*group, None)][:-1]
    defences = {row["defence"]: row["defence_title"] for row in rows}
    for number, (defence, title) in enumerate(defences.items()):
        mine = {row["attack"]: row for row in rows if row["defence"] == defence}
        x = np.arange(len(places)) + _NUDGE * (number - len(defences) // 2)
        _line(axes, x, [mine.get(name, {}) for name in places], column, defence, title)
    ticks = {places.index(n): label for group in groups.values() for n, label in group.items()}
    axes.set_xticks(list(ticks), list(ticks.values()), fontsize=8)
    below = axes.secondary_xaxis("bottom")
    centres = [np.mean([places.index(name) for name in group]) for group in groups.values()]
    below.set_xticks(centres, list(groups), fontsize=8)
    below.tick_params(length=0, pad=18)
    return _finished(axes, column)


def by_flood(rows: Sequence[Row], choice: Row) -> bytes:
    """Benign p99 and each tier's refusals against the flood's size, today and with the advice."""
    latency, refusals = drawing.side_by_side("Flood, requests a second", 2)
    lines = {
        choice["deployed"]: ("Today", drawing.RED),
        choice["defence"]: ("Advised", drawing.BLUE),
    }
    for defence, (title, colour) in lines.items():
        mine = [row for row in rows if row["defence"] == defence]
        x = values(mine, "attacker_requests_per_s") + values(mine, "attacker_prior_per_s")
        latency.plot(x, values(mine, "p99_benign_ms"), "o-", color=colour, markersize=4)
        for tier, style in (("established", "o-"), ("trusted", "x--")):
            shares = values(mine, f"refused_{tier}")
            refusals.plot(x, shares, style, color=colour, markersize=4, label=f"{title}, {tier}")
    limit: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}
    latency.axhline(choice["target_p99_ms"], **limit)
    refusals.axhline(choice["max_refused_established"], label="Limit", **limit)
    latency.set_ylabel("Benign p99, ms")
    refusals.set(ylabel="Offloads refused", ylim=(-0.03, 1.03))
    refusals.yaxis.set_major_formatter(PercentFormatter(1))
    for axes, name in ((latency, "x"), (latency, "y"), (refusals, "x")):
        drawing.logarithmic(axes, name)
    return drawing.svg(latency, legend_columns=5)


def _line(
    axes: Axes, x: np.ndarray, rows: Sequence[Row], column: Column, defence: str, title: str
) -> None:
    mean, half_width = (
        np.array([row.get(column.key + end) for row in rows], float) for end in ("", "_ci95")
    )
    colour, marker = _STYLES[defence]
    axes.plot(x, mean, color=colour, marker=marker, markersize=4, linewidth=1, label=title)
    axes.vlines(x, mean - half_width, mean + half_width, color=colour, linewidth=0.7)


def _finished(axes: Axes, column: Column) -> bytes:
    axes.set_ylabel(column.heading)
    axes.grid(axis="y", alpha=0.3)
    if column.spec.endswith("%"):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    elif axes.dataLim.y1 > 0:  # Or no benign offload was served, and there is nothing to scale.
        drawing.logarithmic(axes, "y")
    return drawing.svg(axes, legend_columns=3)
