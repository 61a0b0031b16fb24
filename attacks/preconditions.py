"""What `run` checks of an attack and its labels, before `jit` hides them."""

from typing import Any

import jax
from jax import Array

from attacks import gate_objectives
from attacks.attack import Attack
from attacks.checks import check_within
from attacks.objectives import Model, losses_and_models


def check_attack(attack: Attack, images: Array, labels: Array | None) -> None:
    """Raises ValueError for a budget that cannot be, or a label that is no class of the model."""
    attack.check()
    if labels is None or isinstance(labels, jax.core.Tracer):
        return
    check_within("a label", labels, 0, whole=True)
    one = jax.ShapeDtypeStruct((1, *images.shape[1:]), images.dtype)
    for loss, model in losses_and_models(attack.objective):
        # An attack on the gate may run on a surrogate that has other classes than the labels.
        if getattr(loss, "__module__", None) != gate_objectives.__name__:
            check_within("a label", labels, 0, _logits.eval_shape(model, one).shape[-1] - 1, True)


@jax.jit  # It is never run. This only keeps the trace for the next call.
def _logits(model: Model, images: Array) -> Any:
    return model(images)
