"""What `offgate energy` prints and plots, panel by panel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import hwmodel
from experiments.common.rows import Row
from experiments.common.tables import Column, Table, listing, table
from experiments.hardware import energy_plots
from experiments.hardware.pricing import RateLimits

SYSTEM_PARTS = (
    Column("Natural sent", "natural_transmission_pj", ",.1f"),
    Column("Adversarial sent", "adversarial_transmission_pj", ",.1f"),
    Column("Edge detector", "detection_pj", ",.2f"),
    Column("Cloud detector", "cloud_detection_pj", ",.2f"),
)
_PLACEMENTS = {"none": "No detector", "cloud": "In the cloud", "edge": "On the edge"}
_LEVELS = {
    "mac_energy_pj": "MACs",
    "accumulate_energy_pj": "Score",
    "scratchpad_energy_pj": "Scratchpads",
    "cache_energy_pj": "Caches",
    "dram_energy_pj": "DRAM",
    "hop_energy_pj": "Hops",
}
_MOST_LINES = 20


class Panel(NamedTuple):
    """A heading, a sentence, a table and perhaps a plot, for the terminal and the report."""

    title: str
    lead: str
    table: Table
    plot: Callable[[], bytes] | None = None


def breakdown(name: str, layers: Sequence[Row], totals: Row) -> Panel:
    """The energy of each layer, by memory level."""
    levels = [Column(heading, key, ",.3f") for key, heading in _LEVELS.items() if totals.get(key)]
    whole = Column("All", "detection_energy_pj", ",.3f")
    costly = sorted(layers, key=lambda layer: -layer[whole.key])[:_MOST_LINES]
    shown = [_in_uj(layer) for layer in layers if layer in costly]
    side, on_board = totals["image_size"], totals["mac_energy_pj"] is None
    lead = name if on_board else f"{name} at {totals['bits']} bits"
    lead += f": {totals['macs']:,} MACs. Microjoules for one {side}x{side} image"
    if len(shown) < len(layers):
        lead += f", in the {len(shown)} costliest of {len(layers)} layers"
    if on_board:
        lead += ", estimated by MACs from the layers that were timed on this board"
    columns = (Column("Layer", "layer"), *levels, whole, Column("Time, ms", "latency_ms", ",.3f"))
    named = [each | {"layer": f"Layer {each['layer']}"} for each in shown]
    return Panel(
        "By layer",
        f"{lead}:",
        table([*shown, _in_uj(totals) | {"layer": "All"}], *columns),
        functools.partial(energy_plots.stacked, named, "layer", levels or [whole], "Microjoules"),
    )


def placements(systems: Mapping[str, hwmodel.SystemEnergy], figures: Row) -> Panel:
    """The system's energy with no detector, with one in the cloud, and with one on the edge."""
    rows = [
        _in_uj(system._asdict() | {"total_pj": system.total_pj})
        | {"placement": _PLACEMENTS[name], "hours": figures[f"battery_hours_{name}"]}
        for name, system in systems.items()
    ]
    total, hours = Column("All", "total_pj", ",.1f"), Column("Battery, hours", "hours", ",.1f")
    return Panel(
        "Where the detector runs",
        f"Microjoules for the average image, when {figures['adversarial_share']:.0%} are "
        f"adversarial, with rates from {figures['rates_from']}. The battery holds "
        f"{figures['battery_wh']:g} Wh, and frames come at {figures['frames_per_s']:g} a second:",
        table(rows, Column("Placement", "placement"), *SYSTEM_PARTS, total, hours),
        functools.partial(energy_plots.stacked, rows, "placement", SYSTEM_PARTS, "Microjoules"),
    )


def limits(found: RateLimits, frames_per_s: float, aware_pass_rate: float | None) -> Panel:
    """Whether the device bears its frame rate, and whether the detector ever pays for itself."""
    lead = f"The Wi-Fi queue holds {found.queue_images:,} images of this size."
    if frames_per_s > found.bearable_frames_per_s:
        lead += f" The device cannot bear {frames_per_s:g} frames a second."
    if found.break_even_share is None:
        lead += " The detector never pays for itself."
    figures = found._asdict() | {"aware_pass_rate": aware_pass_rate}
    columns = (
        Column("Adversarial share at which it pays for itself", "break_even_share", ".2%"),
        Column("Images that pass if the attacker knows it", "aware_pass_rate", ".1%"),
        Column("Mean detection, ms", "early_exit_latency_ms", ",.3f"),
        Column("Sending, ms", "send_ms", ",.3f"),
        Column("Frames a second with no loss", "lossless_frames_per_s", ",.0f"),
        Column("With a loss of at most 0.1%", "bearable_frames_per_s", ",.0f"),
    )
    return Panel("Limits", lead, listing(figures, *columns))


def front(
    kind: str, designs: Mapping[str, np.ndarray], rows: Sequence[Row], axes: Sequence[str]
) -> Panel:
    """The Pareto front of energy against `kind`: latency or quality. `rows` rise in energy."""
    latency, quality = Column("Time, ms", "latency_ms", ",.4f"), Column("ROC AUC", "roc_auc", ".4f")
    other, marks = latency if kind == "latency" else quality, designs[f"on_{kind}_front"]
    best = [_in_uj(each) for each in rows if each[f"on_{kind}_front"]]
    known = np.isfinite(designs[other.key]).sum()
    lead = f"Of {known:,} designs with a known {kind}, the Pareto front has {len(best):,}"
    if len(best) > _MOST_LINES:
        best = [best[n] for n in np.linspace(0, len(best) - 1, _MOST_LINES).round().astype(int)]
        lead += f". Here are {_MOST_LINES}"
    by = "detector" if "detector" in axes else "dataflow" if "dataflow" in axes else "bits"
    columns = [Column(name.replace("_", " ").capitalize(), name) for name in axes]

    def plot() -> bytes:
        suffix = " bits" * (by == "bits")
        kinds = {
            f"{each}{suffix}": designs[by] == each for each in dict.fromkeys(designs[by].tolist())
        }
        energy_uj = designs["energy_pj"] / hwmodel.PJ_PER_UJ
        return energy_plots.front(energy_uj, designs[other.key], marks, kinds, other.heading)

    energy = Column("Microjoules", "energy_pj", ",.3f")
    return Panel(f"Energy against {kind}", f"{lead}:", table(best, *columns, energy, other), plot)


def _in_uj(figures: Row) -> Row:
    """For display only, since the keys stay."""
    return figures | {
        key: value / hwmodel.PJ_PER_UJ
        for key, value in figures.items()
        if key.endswith(("energy_pj", "transmission_pj", "detection_pj", "total_pj")) and value
    }
