"""Signs that an attack failed for want of a gradient, not because the model is robust."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from attacks.attack import Attack
from attacks.balls import Ball
from attacks.engine import run
from attacks.objectives import Objective
from attacks.searches.random_squares import RandomSquares
from attacks.trees import as_pytree


class Masking(NamedTuple):
    """One flag for each image (Athalye et al., 2018, section 3.1)."""

    no_gradient: Array  # It is zero everywhere, or not finite.
    falls_without_gradient: Array  # A short random search meets the goal.


def masking_signs(
    objective: Objective,
    ball: Ball,
    key: Array,
    images: Array,
    labels: Array | None = None,
    eight_bit: bool = True,
    queries: int = 100,
) -> Masking:
    """For clean `images` on which a gradient attack with this objective and ball has failed."""
    blind = Attack(objective, ball, RandomSquares(queries), queries, "first_success", eight_bit)
    return _signs(as_pytree(objective), key, images, run(blind, key, images, labels).images, labels)


@jax.jit
def _signs(
    objective: Objective, key: Array, clean: Array, searched: Array, labels: Array | None
) -> Masking:
    def of_one(key: Array, clean: Array, searched: Array, label: Array | None) -> Masking:
        gradient = jax.grad(lambda image: objective(key, image, label).value)(clean)
        useless = ~(jnp.isfinite(gradient).all() & gradient.any())
        return Masking(useless, objective(key, searched, label).reached)

    return jax.vmap(of_one)(jax.random.split(key, len(clean)), clean, searched, labels)
