"""Objectives and attacks made from others: through a defence, averaged, varied or masked."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

import threefry
from attacks.attack import Attack, Chain, links
from attacks.balls import MaskedBall
from attacks.checks import check_within
from attacks.defences import Defence, Transform
from attacks.objectives import Objective, Progress
from attacks.trees import as_pytree


def through(transform: Transform, objective: Objective) -> Objective:
    """`objective` evaluated on the transformed image, as by an attacker who knows the defence."""
    return Partial(_through, as_pytree(transform), as_pytree(objective))


def averaged(objective: Objective, samples: int, share: float = 1.0) -> Objective:
    """The mean of a random `objective` over so many `samples`: EOT (Athalye et al., 2018).

    The goal is met only if that `share` of the samples meets it.
    """
    check_within("samples", samples, 1, whole=True)
    check_within("share", share, 0, 1)
    return Partial(_Averaged(samples), as_pytree(objective), share)


def varied(objective: Objective, transform: Transform, share: Array | float = 1.0) -> Objective:
    """`objective` with its value taken on a transformed image, at a random `share` of the steps.

    Unlike in `through`, the goal is still judged on the untransformed image.
    """
    check_within("share", share, 0, 1)
    return Partial(_varied, as_pytree(objective), as_pytree(transform), share)


def adaptive(attack: Attack | Chain, defence: Defence, samples: int = 8) -> Chain:
    """Turns `attack` into one that knows `defence`, by evaluating its objective `through` it.

    Against a random defence it averages over so many `samples` (EOT), and spends every step,
    because one success may be luck.
    """

    def adapt(link: Attack) -> Attack:
        objective, stop = through(defence.transform, link.objective), link.stop
        if defence.random:
            objective = averaged(objective, samples)
            stop = "best_step" if stop == "first_success" else stop
        return dataclasses.replace(link, objective=objective, stop=stop)

    return tuple(map(adapt, links(attack)))


def within(attack: Attack | Chain, mask: ArrayLike) -> Chain:
    """`attack` confined to the pixels at which `mask`, [H, W] or [H, W, C], is true."""
    mask = jnp.atleast_3d(jnp.asarray(mask, bool))
    return tuple(
        dataclasses.replace(link, ball=MaskedBall(link.ball, mask)) for link in links(attack)
    )


def _through(
    transform: Transform, objective: Objective, key: Array, image: Array, label: Any
) -> Progress:
    transform_key, objective_key = threefry.split(key)
    return objective(objective_key, transform(transform_key, image), label)


class _Averaged(NamedTuple):
    samples: int

    def __call__(
        self, objective: Objective, share: Array, key: Array, image: Array, label: Any
    ) -> Progress:
        keys = threefry.split(key, self.samples)
        values, reached = jax.vmap(objective, (0, None, None))(keys, image, label)
        return Progress(values.mean(), reached.sum() >= share * self.samples)


def _varied(
    objective: Objective, transform: Transform, share: Array, key: Array, image: Array, label: Any
) -> Progress:
    choice_key, transform_key, objective_key = threefry.split(key, 3)
    seen = jnp.where(threefry.bernoulli(choice_key, share), transform(transform_key, image), image)
    # Under `last_step` nothing reads the goal, and the compiler drops its forward pass.
    reached = objective(objective_key, jax.lax.stop_gradient(image), label).reached
    return Progress(objective(objective_key, seen, label).value, reached)
