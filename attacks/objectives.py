"""What an attack climbs. An objective looks at one image; the search batches it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from attacks.trees import as_pytree

Model = Callable[[Array], Array]
"""Images [N, H, W, C] in [0, 1] to logits [N, classes].

Pass `jax.tree_util.Partial(apply, weights)` and models of one shape share one compilation.
"""


class Progress(NamedTuple):
    value: Array  # Higher is better for the attacker.
    reached: Array  # The goal is met, so a first-success search may stop. Not a verdict.


Objective = Callable[[Array, Array, Any], Progress]
"""(key, image [H, W, C], label) to Progress. The key is fresh at each step, for random defences."""


def of_logits(loss: Callable[..., Progress], model: Model, *settings: Any) -> Objective:
    """The objective `loss(*settings, logits, label)`."""
    return Partial(_of_logits, Partial(loss, *settings), as_pytree(model))


def _of_logits(loss: Partial, model: Model, key: Array, image: Array, label: Any) -> Progress:
    return loss(model(image[None])[0], label)


def others(logits: Array, label: Array | None) -> Array:
    """`logits` with the label's masked out."""
    if label is None:
        raise ValueError("an attack on the label needs labels")
    need_classes("an attack on the label", 2, logits)
    return jnp.where(jax.lax.iota(int, len(logits)) == label, -jnp.inf, logits)


def need_classes(what: str, fewest: int, logits: Array) -> None:
    if len(logits) < fewest:
        raise ValueError(f"{what} needs at least {fewest} classes, but got {len(logits)}")
