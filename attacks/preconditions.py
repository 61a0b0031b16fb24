"""What `run` checks of an attack and its labels, before `jit` hides them."""

import jax
from jax import Array

from attacks import gate_objectives
from attacks.attack import Attack
from attacks.checks import check_within
from attacks.objectives import logits_of, losses_and_models


def check_attack(attack: Attack, images: Array, labels: Array | None) -> None:
    """Raises ValueError for a budget that cannot be, or a label that is no class of the model."""
    attack.check()
    if labels is None or isinstance(labels, jax.core.Tracer):
        return
    check_within("a label", labels, 0, whole=True)
    one = jax.ShapeDtypeStruct(images.shape[1:], images.dtype)
    for loss, model in losses_and_models(attack.objective):
        # An attack on the gate may run on a surrogate that has other classes than the labels.
        if getattr(loss, "__module__", None) != gate_objectives.__name__:
            (classes,) = logits_of.eval_shape(model, one).shape
            check_within("a label", labels, 0, classes - 1, whole=True)
