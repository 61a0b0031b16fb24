"""Objectives whose goal is an offload."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from attacks.gates import Gate
from attacks.objectives import Model, Objective, Progress, of_logits, others

_LOST_LABEL = -1000.0  # Below any doubt, so that an image that keeps its label is always better.


def gate_doubt(model: Model, gate: Gate) -> Objective:
    """The calibrated gate's doubt. The goal is an offload, whatever the prediction."""
    return of_logits(_doubt, model, gate)


def gate_decision(model: Model, gate: Gate) -> Objective:
    """Only whether the image is offloaded: its value is always 0."""
    return of_logits(_decision, model, gate)


def rival_doubt(model: Model, gate: Gate) -> Objective:
    """`gate_doubt`, drawn toward one class. It takes the aim `rivals`."""
    return of_logits(_rival_doubt, model, gate)


def quiet_doubt(model: Model, gate: Gate) -> Objective:
    """`gate_doubt` that also keeps the clean prediction. It takes the aim `prediction`."""
    return of_logits(_quiet_doubt, model, gate)


def flatness(model: Model, gate: Gate) -> Objective:
    """How little any class stands out from the mean.

    Doubt between two classes is a narrow ridge, which another model or image has elsewhere. Doubt
    between all of them carries over.
    """
    return of_logits(_flatness, model, gate)


def erasure(model: Model, gate: Gate) -> Objective:
    """`flatness` that also pushes the clean prediction down. It takes the aim `prediction`.

    Another model follows only part of the way, so this one is led past its own doubt.
    """
    return of_logits(_erasure, model, gate)


def _doubt(gate: Gate, logits: Array, label: Any) -> Progress:
    return Progress(gate.doubt(logits), gate.offloads(logits))


def _decision(gate: Gate, logits: Array, label: Any) -> Progress:
    return Progress(jnp.zeros(()), gate.offloads(logits))


def _rival_doubt(gate: Gate, logits: Array, aim: tuple[Array, Array]) -> Progress:
    prediction, rival = aim
    lead = jnp.where(logits.argmax() == prediction, logits[rival] - logits[prediction], 0)
    return Progress(gate.doubt(logits) + lead / gate.temperature, gate.offloads(logits))


def _quiet_doubt(gate: Gate, logits: Array, prediction: Array) -> Progress:
    kept = logits.argmax() == prediction
    lost = _LOST_LABEL + logits[prediction] - others(logits, prediction).max()
    return Progress(jnp.where(kept, gate.doubt(logits), lost), kept & gate.offloads(logits))


def _flatness(gate: Gate, logits: Array, label: Any) -> Progress:
    calibrated = logits / gate.temperature
    return Progress(calibrated.mean() - jax.nn.logsumexp(calibrated), gate.offloads(logits))


def _erasure(gate: Gate, logits: Array, prediction: Array) -> Progress:
    flat, reached = _flatness(gate, logits, None)
    return Progress(flat + (logits.mean() - logits[prediction]) / gate.temperature, reached)
