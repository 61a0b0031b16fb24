"""Calibrate an edge model's saved scores, set a gate, and see where it sends the images.

Example: offgate calibrate --scores=edge.npy --labels=labels.npy --cloud_scores=cloud.npy
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import attacks
from experiments import command
from experiments.attackers.own_defences import check_gate
from experiments.classifiers.calibration import gate_row, made_worse
from experiments.classifiers.scores import read_saved, recovered_temperature
from experiments.common import plugins
from experiments.common.checks import check_threshold
from experiments.common.flags import flag
from experiments.common.tables import Column, Table, listing
from experiments.storage.results import Result

_FIGURES = (
    Column("Temperature", "temperature", ".3f"),
    Column("ECE before", "ece_before", ".3%"),
    Column("ECE after", "ece_after", ".3%"),
    Column("Gate", "gate"),
    Column("Threshold", "threshold", ".4g"),
    Column("Offload rate", "offload_rate", ".4%"),
    Column("Edge accuracy", "edge_accuracy", ".3%"),
    Column("Cloud accuracy", "cloud_accuracy", ".3%"),
    Column("Combined accuracy", "combined_accuracy", ".3%"),
    Column("Edge accuracy when local", "edge_accuracy_when_local", ".3%"),
    Column("Cloud accuracy when offloaded", "cloud_accuracy_when_offloaded", ".3%"),
    Column("Edge accuracy when offloaded", "edge_accuracy_when_offloaded", ".3%"),
    Column("Offload rate, best of 8 natural images", "best_of_8_offload_rate", ".2%"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate calibrate."""

    scores: Path
    """The edge model's logits or probabilities, a row for each image (.npy or .csv)."""
    labels: Path | None = None
    """The true classes, as numbers or names. The temperature is fitted to them."""
    cloud_scores: Path | None = None
    """The cloud model's scores for the same images."""
    reference: Path | None = None
    """A calibrated copy of --scores, from which the temperature is recovered instead."""
    temperature: float | None = flag(None, *attacks.TEMPERATURE_BOUNDS, traced=True)
    """Use this temperature instead."""
    gate: str = flag("margin", plugin=True)
    """margin, max_softmax, entropy, or your module:name."""
    threshold: float | None = flag(None, -1e30, 1e30, traced=True)
    """The gate's threshold. Without it, one is fitted on half the rows and tried on the rest."""
    offload_rate: float = flag(0.46, 0, 1, traced=True)
    """The share of images that a fitted threshold should offload."""


@command.command
def run(config: Config) -> Result:
    """Fits a temperature and a threshold to saved scores, and returns one row of their figures."""
    rule = plugins.choose("--gate", config.gate, attacks.GATES)
    if config.temperature is not None and config.reference is not None:
        raise ValueError("pass either --temperature or --reference, not both")
    temperature, source, at_bound = config.temperature, "given", False
    about_reference: list[str] = []
    if config.reference is not None:
        fit, about_reference = recovered_temperature(config.scores, config.reference)
        temperature, source, at_bound = float(fit.temperature), "reference", bool(fit.at_bound)
    logits, cloud_logits, labels, notes = read_saved(
        config.scores, config.cloud_scores, config.labels, temperature=temperature
    )
    cloud_labels = None if cloud_logits is None else cloud_logits.argmax(axis=1)
    del cloud_logits  # It is as large as the edge's, and the fit needs the room.
    if temperature is None:
        if labels is None:
            raise ValueError("the temperature needs --labels, --reference or --temperature")
        fit = attacks.fit_temperature(logits, labels)
        temperature, source, at_bound = float(fit.temperature), "labels", bool(fit.at_bound)
    check_gate(config.gate, rule, logits, temperature)
    gate, rows = _gate(config, rule, logits, temperature)

    figures = gate_row(gate, logits, labels, cloud_labels)
    summary: list[str | Table] = [*notes, *about_reference]
    if len(rows) < len(logits):
        held_out = [None if part is None else part[rows] for part in (labels, cloud_labels)]
        whole = {key: figures[key] for key in ("ece_before", "ece_after")}
        figures = gate_row(gate, logits[rows], *held_out) | whole
        summary.append(
            f"The threshold was fitted to --offload_rate={config.offload_rate:g}. Rates and "
            f"accuracies are of the {len(rows):,} rows left out of that fit."
        )
    if at_bound:
        low, high = attacks.TEMPERATURE_BOUNDS
        summary.append(f"The temperature reached a bound ({low} to {high}): check the {source}.")
    warning = made_worse(figures["ece_before"], figures["ece_after"])
    figures |= {"temperature_source": source, "temperature_at_bound": at_bound}
    figures["ece_got_worse"] = None if labels is None else bool(warning)
    return Result([figures], [*warning, listing(figures, *_FIGURES), *summary])


def _gate(
    config: Config, rule: str | Callable, logits: np.ndarray, temperature: float
) -> tuple[attacks.Gate, np.ndarray]:
    """The gate, and the rows that had no part in setting its threshold."""
    if config.threshold is not None:
        check_threshold(config.gate, config.threshold, logits.shape[1])
        return attacks.Gate(rule, config.threshold, temperature), np.arange(len(logits))
    if len(logits) < 2:
        raise ValueError("one row is too few to fit a threshold; pass --threshold")
    fitted, held_out = np.array_split(
        np.random.default_rng(config.seed).permutation(len(logits)), 2
    )
    key = jax.random.key(0)
    return attacks.fit_gate(rule, logits[fitted], temperature, config.offload_rate, key), held_out


if __name__ == "__main__":
    command.launch(Config, run)
