"""What an attack climbs. An objective looks at one image; the search batches it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array
from jax.tree_util import Partial

from attacks.gates import Gate

Model = Callable[[Array], Array]
"""Images [N, H, W, C] in [0, 1] to logits [N, classes].

Pass `jax.tree_util.Partial(apply, weights)` and models of one shape share one compilation.
"""


class Progress(NamedTuple):
    value: Array  # Higher is better for the attacker.
    reached: Array  # The goal is met, so a first-success search may stop. Not a verdict.


Objective = Callable[[Array, Array, Array | None], Progress]
"""(key, image [H, W, C], label) to Progress. The key is fresh at each step, for random defences."""


def as_pytree(function: Callable) -> Partial:
    """`function` in a form that can be an argument of a jitted function."""
    return function if isinstance(function, Partial) else Partial(function)


def cross_entropy(model: Model) -> Objective:
    """The loss of the label. The goal is any other prediction."""
    return Partial(_cross_entropy, as_pytree(model))


def gate_doubt(model: Model, gate: Gate) -> Objective:
    """The calibrated gate's doubt. The goal is an offload, whatever the prediction."""
    return Partial(_gate_doubt, as_pytree(model), gate)


def _cross_entropy(model: Model, key: Array, image: Array, label: Array | None) -> Progress:
    if label is None:
        raise ValueError("an attack on the label needs labels")
    logits = model(image[None])[0]
    # The log-odds against the label rise with the cross-entropy, and keep their gradient when
    # the label's probability rounds to 1.
    others = jax.nn.logsumexp(logits, where=jax.lax.iota(int, len(logits)) != label)
    return Progress(others - logits[label], logits.argmax() != label)


def _gate_doubt(
    model: Model, gate: Gate, key: Array, image: Array, label: Array | None
) -> Progress:
    logits = model(image[None])[0]
    return Progress(gate.doubt(logits), gate.offloads(logits))
