"""The audit's plots, each as SVG."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import PercentFormatter

import qes
from experiments.auditing.findings import ATTACK_TITLES, Findings
from experiments.reports.drawing import BLUE, GREEN, GREY, ORANGE, RED, bars, new_axes, svg, values

_COLOURS = {"none": BLUE, "sign_noise": GREY, "pgd": ORANGE, "gate_pgd": RED}


def offload(findings: Findings) -> bytes:
    """Bars of each gate's offload rate, clean and under each attack."""
    axes = new_axes("Images offloaded")
    series = {ATTACK_TITLES["none"]: values(findings.select("calibrate"), "offload_rate")} | {
        ATTACK_TITLES[name]: values(findings.select("attack", attack=name), "attacked_offload")
        for name in ("sign_noise", "pgd", "gate_pgd")
    }
    gates = [row["gate"] for row in findings.select("calibrate")]
    bars(axes, gates, series, list(_COLOURS.values()), "{:.1%}")
    axes.set_xlim(0, 1.15)
    axes.set_xticks(np.linspace(0, 1, 5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    return svg(axes)


def roc(detections: Mapping[str, qes.Detection]) -> bytes:
    """The detector's ROC curve for each attack, and its false-positive rate as deployed."""
    axes = new_axes("Clean images flagged")
    natural = np.sort(detections["none"].score)[::-1]
    false_alarms = np.arange(len(natural)) / len(natural)
    styles = {
        "sign_noise": "-",
        "pgd": "--",
        "gate_pgd": "-",
        "aware_pgd": "-.",
        "aware_gate_pgd": "-.",
    }
    for name, style in styles.items():
        scores = np.sort(detections[name].score)
        caught = 1 - np.searchsorted(scores, natural, side="right") / len(scores)
        colour = _COLOURS[name.removeprefix("aware_")]
        axes.plot(false_alarms, caught, style, color=colour, label=ATTACK_TITLES[name])
    deployed = float(detections["none"].adversarial.mean())
    axes.axvline(deployed, color="black", linestyle=":", linewidth=1, label="As deployed")
    axes.set(ylabel="Attacked images flagged", xlim=(-0.01, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return svg(axes)


def energy(findings: Findings) -> bytes:
    """Bars of the average request's energy under each attack, with and without the detector."""
    axes, rows = new_axes("Millijoules for the average request"), findings.select("energy")
    series = {
        "No detector": values(rows, "undefended_energy_pj") / 1e9,
        "With the detector": values(rows, "system_energy_pj") / 1e9,
    }
    bars(axes, [row["title"] for row in rows], series, [GREY, GREEN], "{:.2f}")
    return svg(axes)
