"""Signs that an attack failed for want of a gradient, not because the model is robust."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

import threefry
from attacks import sharing
from attacks.attack import Attack
from attacks.balls import Ball
from attacks.engine import run
from attacks.objectives import Objective
from attacks.searches.random_squares import RandomSquares
from attacks.trees import as_pytree

_AT_ONCE = 4  # Mostly an attack fails on only a few images.


class Masking(NamedTuple):
    """Two signs of masked gradients for each image (Athalye et al., 2018, section 3.1).

    Attributes:
      no_gradient: [N], whether the gradient at the clean image is all zero, or not finite.
      falls_without_gradient: [N], whether a short random search meets the goal.
    """

    no_gradient: Array
    falls_without_gradient: Array


def masking_signs(
    objective: Objective,
    ball: Ball,
    key: Array,
    images: Array,
    labels: Array | None = None,
    eight_bit: bool = True,
    queries: int = 100,
) -> Masking:
    """Tests whether a gradient attack failed on `images` because gradients are masked.

    `images` [N, H, W, C] are the clean ones on which an attack with this `objective` and `ball`
    failed. Each gets one gradient, and `queries` steps of the Square attack.
    """
    blind = Attack(objective, ball, RandomSquares(queries), queries, "first_success", eight_bit)
    searched = run(blind, key, images, labels).images
    keys = threefry.split(key, len(images))
    signs = Partial(_signs, as_pytree(objective), keys, images, searched, labels)
    return sharing.for_rows(signs, np.ones(len(images), bool), _AT_ONCE)


def _signs(
    objective: Objective, keys: Array, clean: Array, searched: Array, labels: Any, row: Array
) -> Masking:
    key, label = keys[row], None if labels is None else labels[row]
    gradient = jax.grad(lambda image: objective(key, image, label).value)(clean[row])
    useless = ~(jnp.isfinite(gradient).all() & gradient.any())
    return Masking(useless, objective(key, searched[row], label).reached)
