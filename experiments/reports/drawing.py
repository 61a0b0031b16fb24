"""Plots in one style, as SVG or PDF."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from experiments.common.rows import Row

# Okabe and Ito's, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY, BLACK, YELLOW = PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#999999",
    "#000000",
    "#f0e442",
)


def values(rows: Sequence[Row], key: str) -> np.ndarray:
    """Each row's value for `key`, with NaN in place of None."""
    return np.array([row[key] for row in rows], float)


def new_axes(label: str) -> Axes:
    """An empty plot, with `label` under its x axis."""
    return side_by_side(label, 1)[0]


def side_by_side(label: str, count: int) -> list[Axes]:
    """So many empty plots in one figure, each with `label` under its x axis."""
    figure = Figure(figsize=(5.6, 3.6) if count == 1 else (4.0 * count, 2.7), layout="constrained")
    plots = figure.subplots(1, count, squeeze=False, subplot_kw={"xlabel": label})[0]
    for axes in plots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_prop_cycle(color=PALETTE)
    return list(plots)


def bars(
    axes: Axes,
    groups: Sequence[str],
    series: Mapping[str, np.ndarray],
    colours: Sequence[str],
    label_format: str,
) -> None:
    """Draws a horizontal bar for each series in each group, labelled with its length."""
    height = 0.8 / len(series)
    for index, ((label, lengths), colour) in enumerate(zip(series.items(), colours, strict=True)):
        positions = np.arange(len(groups)) - 0.4 + (index + 0.5) * height
        drawn = axes.barh(positions, lengths, height, label=label, color=colour)
        axes.bar_label(drawn, fmt=label_format, padding=3, fontsize=8)
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)


def logarithmic(axes: Axes, name: str) -> None:
    """Makes axis `x` or `y` logarithmic, with plain numbers on it."""
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = sorted(axis.get_view_interval())
    if high < 300 * low:
        axis.get_major_locator().set_params(subs=(1, 2, 5))
    axis.set_major_formatter("{x:,g}")
    axis.set_minor_formatter(NullFormatter())


def svg(axes: Axes, legend_columns: int = 4) -> bytes:
    """The finished plot, with its legend above it, as an SVG file."""
    return as_files(axes, ["svg"], legend_columns)["svg"]


def as_files(axes: Axes, formats: Sequence[str], legend_columns: int = 4) -> dict[str, bytes]:
    """The finished plot in each of `formats`, svg or pdf. With no columns it has no legend."""
    figure, files = axes.get_figure(root=True), {}
    assert figure is not None
    if legend_columns:
        figure.legend(
            loc="outside upper center",
            ncols=legend_columns,
            frameon=False,
            fontsize=9,
            columnspacing=1,
        )
    # The same figures give the same bytes. Publishers refuse the default Type 3 fonts in a PDF.
    with matplotlib.rc_context({"svg.hashsalt": "offgate", "pdf.fonttype": 42}):
        for name in formats:
            buffer, date = io.BytesIO(), {"svg": "Date", "pdf": "CreationDate"}[name]
            figure.savefig(buffer, format=name, metadata={date: None})
            files[name] = buffer.getvalue()
    return files
