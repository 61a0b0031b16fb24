"""Objectives whose goal is an offload."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from attacks.gates import Gate
from attacks.objectives import Model, Objective, Progress, of_logits, others

_LOST_LABEL = -1000.0  # Below any doubt, so that an image that keeps its label is always better.


def gate_doubt(model: Model, gate: Gate) -> Objective:
    """The objective that raises `gate.doubt`. Its goal is an offload, whatever the prediction."""
    return of_logits(_doubt, model, gate)


def gate_decision(model: Model, gate: Gate) -> Objective:
    """The objective that tells only whether the image is offloaded. Its value is always 0."""
    return of_logits(_decision, model, gate)


def rival_doubt(model: Model, gate: Gate) -> Objective:
    """`gate_doubt` plus a rival class's lead over the clean prediction, while that still wins.

    Use it with the aim `rivals`.
    """
    return of_logits(_rival_doubt, model, gate)


def quiet_doubt(model: Model, gate: Gate) -> Objective:
    """`gate_doubt` with the goal of an offload that keeps the clean prediction.

    An image that loses the prediction is valued below any that keeps it. Use it with the aim
    `prediction`.
    """
    return of_logits(_quiet_doubt, model, gate)


def flatness(model: Model, gate: Gate) -> Objective:
    """The objective that evens out all calibrated logits: their mean less their log-sum-exp.

    Its goal is an offload. A tie between two classes holds only for one model and image, whereas
    flat logits carry over to others.
    """
    return of_logits(_flatness, model, gate)


def erasure(model: Model, gate: Gate) -> Objective:
    """`flatness` that also lowers the clean prediction's logit. Use it with the aim `prediction`.

    It is for a surrogate. The victim follows a perturbation only part of the way, so the surrogate
    is pushed beyond the point where it is unsure itself.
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
