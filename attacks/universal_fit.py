"""One perturbation for all images, found offline."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

import threefry
from attacks import sharing
from attacks.attack import Attack
from attacks.checks import AnyArray, check_images, check_within
from attacks.objectives import Progress
from attacks.searches.protocol import SearchState
from attacks.trees import select


def fit_universal(
    attack: Attack,
    key: Array,
    training: AnyArray,
    validation: AnyArray,
    batch_size: int = 32,
    reviews: int = 5,
) -> Array:
    """Learns one perturbation [H, W, C] that meets an attack's goal on many images.

    Args:
      attack: such as `universal`. Its objective gets no labels.
      key: for the start and the batches.
      training: [N, H, W, C]. Each step climbs the objective's mean over a random batch of these.
      validation: [M, H, W, C], on which the perturbation is chosen.
      batch_size: images in a step.
      reviews: how often, at even intervals, the perturbation is tried on `validation`. The one that
        meets the goal on most images is returned.
    """
    for images in (training, validation):
        chex.assert_shape(images, (None, *training.shape[1:]))
        check_images(images)
    for name, count in {"batch_size": batch_size, "reviews": reviews}.items():
        check_within(name, count, 1, whole=True)
    attack.check()
    return _fit_universal(attack, key, training, validation, batch_size, reviews)


@jax.jit(static_argnames=("batch_size", "reviews"))
def _fit_universal(
    attack: Attack, key: Array, training: Array, validation: Array, batch_size: int, reviews: int
) -> Array:
    grey = jnp.full(training.shape[1:], 0.5)  # The image that leaves a perturbation most room.

    def answer(delta: Array, key: Array, image: Array) -> Progress:
        return attack.objective(key, attack.perturb(image, delta), None)

    def step(index: Array, state: SearchState) -> SearchState:
        batch_key, search_key, objective_key = threefry.split(threefry.fold_in(key, index), 3)
        batch = threefry.choice(batch_key, training, (batch_size,))
        keys = threefry.split(objective_key, batch_size)

        def query(delta: Array) -> Progress:
            values, reached = jax.vmap(answer, (None, 0, 0))(delta, keys, batch)
            return Progress(values.mean(), reached.all())

        return attack.search.step(search_key, query, attack.ball, grey, state)[0]

    def success(delta: Array) -> Array:
        count = len(validation)
        keys = threefry.split(key, count)
        is_met = Partial(lambda row: answer(delta, keys[row], validation[row]).reached)
        return sharing.for_rows(is_met, np.ones(count, bool), min(batch_size, count)).sum()

    def review(index: Array, carry: tuple) -> tuple:
        state, best = carry
        first, last = (attack.steps * n // reviews for n in (index, index + 1))
        state = jax.lax.fori_loop(first, last, step, state)
        here = success(state.delta), state.delta
        return state, select(here[0] >= best[0], here, best)

    start = attack.search.start(key, attack.ball, grey)
    _, (_, delta) = jax.lax.fori_loop(0, reviews, review, (start, (jnp.array(-1), start.delta)))
    return attack.on_grid(delta)


def apply_universal(delta: AnyArray, images: AnyArray) -> Array:
    """Adds `delta` [H, W, C] to each of `images` [N, H, W, C], and clips to [0, 1]."""
    check_images(images)
    check_within("a perturbation", delta, -1, 1)
    if delta.shape != images.shape[1:]:
        raise ValueError(f"the perturbation is for images of {delta.shape}, not {images.shape[1:]}")
    return jnp.clip(images + delta, 0, 1)
