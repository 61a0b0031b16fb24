"""Objectives whose goal is an offload."""

from typing import Any

from jax import Array

from attacks.gates import Gate
from attacks.objectives import Model, Objective, Progress, of_logits


def gate_doubt(model: Model, gate: Gate) -> Objective:
    """The calibrated gate's doubt. The goal is an offload, whatever the prediction."""
    return of_logits(_doubt, model, gate)


def _doubt(gate: Gate, logits: Array, label: Any) -> Progress:
    return Progress(gate.doubt(logits), gate.offloads(logits))
