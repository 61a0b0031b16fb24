"""Objectives whose goal is an offload.

Against a random gate, each is a mean over draws of the gate (EOT) for one pass through the model.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

import threefry
from attacks.gates import Gate
from attacks.objectives import Model, Objective, Progress, logits_of, of_logits, others
from attacks.trees import as_pytree

_LOST_LABEL = -1000.0  # Below any doubt, so that an image that keeps its label is always better.
_GATE_DRAWS = 64
_SEED_OF_THE_DRAWS = 2**31 - 1  # No command takes this seed, so no judge has these draws.


def gate_doubt(model: Model, gate: Gate, share: float = 1.0) -> Objective:
    """The objective that raises `gate.doubt`. Its goal is an offload, whatever the prediction.

    A random gate must offload on that `share` of its draws.
    """
    return _at_gate(_doubt, model, gate, share)


def gate_decision(model: Model, gate: Gate) -> Objective:
    """The objective that tells only whether the image is offloaded. Its value is always 0.

    A random gate is drawn once for each query, since that is all that the attacker sees.
    """
    return Partial(_decision, as_pytree(model), gate)


def rival_doubt(model: Model, gate: Gate, share: float = 1.0) -> Objective:
    """`gate_doubt` plus a rival class's lead over the clean prediction, while that still wins.

    Use it with the aim `rivals`. `share` is as in `gate_doubt`.
    """
    return _at_gate(_rival_doubt, model, gate, share)


def quiet_doubt(model: Model, gate: Gate) -> Objective:
    """`gate_doubt` with the goal of an offload that keeps the clean prediction.

    An image that loses the prediction is valued below any that keeps it. Use it with the aim
    `prediction`.
    """
    return _at_gate(_quiet_doubt, model, gate)


def flatness(model: Model, gate: Gate) -> Objective:
    """The objective that evens out all calibrated logits: their mean less their log-sum-exp.

    Its goal is an offload. A tie between two classes holds only for one model and image, whereas
    flat logits carry over to others.
    """
    return _at_gate(_flatness, model, gate)


def erasure(model: Model, gate: Gate) -> Objective:
    """`flatness` that also lowers the clean prediction's logit. Use it with the aim `prediction`.

    It is for a surrogate. The victim follows a perturbation only part of the way, so the surrogate
    is pushed beyond the point where it is unsure itself.
    """
    return _at_gate(_erasure, model, gate)


def _at_gate(loss: Callable, model: Model, gate: Gate, share: float = 1.0) -> Objective:
    if gate.random:
        return of_logits(_over_draws, model, Partial(loss), gate, share)
    return of_logits(loss, model, gate)


def _over_draws(loss: Partial, gate: Gate, share: Array, logits: Array, label: Any) -> Progress:
    # Every step meets the same draws, so that none looks better than another by luck.
    keys = threefry.split(jax.random.key(_SEED_OF_THE_DRAWS), _GATE_DRAWS)
    values, reached = jax.vmap(lambda key: loss(gate.drawn(key), logits, label))(keys)
    return Progress(values.mean(), reached.mean() >= share)


def _doubt(gate: Gate, logits: Array, label: Any) -> Progress:
    return Progress(gate.doubt(logits), gate.offloads(logits))


def _decision(model: Model, gate: Gate, key: Array, image: Array, label: Any) -> Progress:
    return Progress(jnp.zeros(()), gate.drawn(key).offloads(logits_of(model, image)))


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
