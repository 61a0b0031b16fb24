"""The audit's plots, each as SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

import attacks
import qes
from experiments.reports.findings import ATTACK_TITLES, Findings
from experiments.storage.results import Row

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = {"none": "#0072b2", "sign_noise": "#999999", "pgd": "#e69f00", "gate_pgd": "#d55e00"}


def offload(findings: Findings) -> bytes:
    axes = _axes("Images offloaded")
    series = {ATTACK_TITLES["none"]: _values(findings.select("calibrate"), "offload_rate")} | {
        ATTACK_TITLES[name]: _values(findings.select("attack", attack=name), "attacked_offload")
        for name in ("sign_noise", "pgd", "gate_pgd")
    }
    _bars(axes, attacks.GATES, series, list(_COLOURS.values()), "{:.1%}")
    axes.set_xlim(0, 1.15)
    axes.set_xticks(np.linspace(0, 1, 5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def roc(detections: Mapping[str, qes.Detection]) -> bytes:
    axes = _axes("Clean images flagged")
    natural = np.sort(detections["none"].score)[::-1]
    false_alarms = np.arange(len(natural)) / len(natural)
    for name, style in (("sign_noise", "-"), ("pgd", "--"), ("gate_pgd", "-")):
        scores = np.sort(detections[name].score)
        caught = 1 - np.searchsorted(scores, natural, side="right") / len(scores)
        axes.plot(false_alarms, caught, style, color=_COLOURS[name], label=ATTACK_TITLES[name])
    deployed = float(detections["none"].adversarial.mean())
    axes.axvline(deployed, color="black", linestyle=":", linewidth=1, label="As deployed")
    axes.set(ylabel="Attacked images flagged", xlim=(-0.01, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return _svg(axes)


def energy(findings: Findings) -> bytes:
    axes, rows = _axes("Millijoules for the average request"), findings.select("energy")
    series = {
        "No detector": _values(rows, "undefended_energy_pj") / 1e9,
        "With the detector": _values(rows, "system_energy_pj") / 1e9,
    }
    _bars(axes, [row["title"] for row in rows], series, ["#999999", "#009e73"], "{:.2f}")
    return _svg(axes)


def latency(findings: Findings) -> bytes:
    axes = _axes("p99 latency under attack, ms (log scale)")
    rows = findings.select("simulate", attack="gate_pgd")
    series = {
        "Trusted": _values(rows, "p99_trusted_ms"),
        "Anonymous": _values(rows, "p99_anonymous_ms"),
    }
    _bars(axes, [row["policy"] for row in rows], series, ["#0072b2", "#56b4e9"], "{:,.0f}")
    shown = np.concatenate(list(series.values()))
    if np.isfinite(shown).any():
        axes.set(xscale="log", xlim=(np.nanmin(shown) / 3, np.nanmax(shown) * 2.5))
        axes.xaxis.set_major_formatter("{x:,g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    return _svg(axes)


def _values(rows: Sequence[Row], key: str) -> np.ndarray:
    return np.array([row[key] for row in rows], float)


def _axes(label: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.4), layout="constrained").subplots(subplot_kw={"xlabel": label})
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _bars(
    axes: Axes,
    groups: Sequence[str],
    series: Mapping[str, np.ndarray],
    colours: Sequence[str],
    label_format: str,
) -> None:
    height = 0.8 / len(series)
    for index, ((label, values), colour) in enumerate(zip(series.items(), colours, strict=True)):
        positions = np.arange(len(groups)) - 0.4 + (index + 0.5) * height
        bars = axes.barh(positions, values, height, label=label, color=colour)
        axes.bar_label(bars, fmt=label_format, padding=3, fontsize=8)
    axes.set_yticks(range(len(groups)), groups)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)


def _svg(axes: Axes) -> bytes:
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9, columnspacing=1)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "offgate"}):  # The same audit, the same bytes.
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
