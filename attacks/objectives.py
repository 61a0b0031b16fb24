"""Objectives: what an attack maximises. Each takes one image, and `run` batches it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from attacks.trees import as_pytree

Model = Callable[[Array], Array]
"""Images [N, H, W, C] in [0, 1] to logits [N, classes].

Pass `jax.tree_util.Partial(apply, weights)` and models of one shape share one compilation.
"""


class Progress(NamedTuple):
    """What an objective says of one image.

    Attributes:
      value: a scalar that the attacker wants higher.
      reached: whether the goal is met, so that a search may stop. Reported success comes from
        `judge` and `won`, and not from this.
    """

    value: Array
    reached: Array


Objective = Callable[[Array, Array, Any], Progress]
"""(key, image [H, W, C], label) to Progress. The key is fresh at each step, for random defences."""


def of_logits(loss: Callable[..., Progress], model: Model, *settings: Any) -> Objective:
    """Builds an Objective from a loss on the logits [classes] that `model` gives one image.

    The loss is called as `loss(*settings, logits, label)`, and returns a Progress. The `settings`
    are traced, so a new value compiles nothing.
    """
    return Partial(_of_logits, Partial(loss, *settings), as_pytree(model))


def losses_and_models(objective: Objective) -> list[tuple[Callable, Model]]:
    """What each call of `of_logits` within `objective` was given, under any wrappers."""

    def is_one(part: Any) -> bool:
        return isinstance(part, Partial) and part.func is _of_logits

    parts = filter(is_one, jax.tree.leaves(objective, is_leaf=is_one))
    return [(part.args[0].func, part.args[1]) for part in parts]


def imitated(answer: Callable[[Model, Array], Array], imitation: Model) -> Model:
    """The Model `answer(imitation, images)`, for a dear one that `imitation` follows closely.

    An attack that returns its last step decides nothing by the logits, and runs `imitation` alone.
    """
    return Partial(_answered, as_pytree(answer), as_pytree(imitation))


def _answered(answer: Callable[[Model, Array], Array], imitation: Model, images: Array) -> Array:
    return answer(imitation, images)


def with_imitations(objective: Objective) -> Objective:
    """`objective` with the imitation in place of each model that is `imitated`."""

    def is_one(part: Any) -> bool:
        return isinstance(part, Partial) and part.func is _answered

    return jax.tree.map(lambda x: x.args[1] if is_one(x) else x, objective, is_leaf=is_one)


def _of_logits(loss: Partial, model: Model, key: Array, image: Array, label: Any) -> Progress:
    return loss(logits_of(model, image), label)


@jax.jit
def logits_of(model: Model, image: Array) -> Array:
    """The logits [classes] of one image. All attacks share its trace, and that of its gradient."""
    return model(image[None])[0]


def batch_logits(model: Model, images: ArrayLike) -> Array:
    """The logits [N, classes] of `images`, from a compiled program that all callers share."""
    return _batch_logits(as_pytree(model), images)


@jax.jit
def _batch_logits(model: Model, images: Array) -> Array:
    return model(images)


def others(logits: Array, label: Array | None) -> Array:
    """`logits` [classes] with the label's set to minus infinity."""
    if label is None:
        raise ValueError("an attack on the label needs labels")
    need_classes("an attack on the label", 2, logits)
    return jnp.where(jax.lax.iota(int, len(logits)) == label, -jnp.inf, logits)


def need_classes(what: str, fewest: int, logits: Array) -> None:
    """Raises a ValueError that names `what`, if `logits` has under `fewest` classes."""
    if len(logits) < fewest:
        raise ValueError(f"{what} needs at least {fewest} classes, but got {len(logits)}")
