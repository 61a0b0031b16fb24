"""Supervised training with one cycle of the learning rate, flips, shifts and cutout."""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments.classifiers.classifier import Classifier, Weights
from experiments.classifiers.stored import as_stored
from experiments.common import terminal
from experiments.datasets import Split
from experiments.storage.cache import Cache

# Each with its usual peak learning rate and weight decay.
OPTIMISERS = {"sgd": (0.1, 5e-4), "adamw": (1e-3, 0.05)}
SECONDS_BETWEEN_CHECKPOINTS = 60.0


class Recipe(NamedTuple):
    """The settings of one training run. The learning rate is its schedule's peak."""

    epochs: int
    batch_size: int = 128
    optimiser: str = "sgd"
    learning_rate: float = OPTIMISERS["sgd"][0]
    weight_decay: float = OPTIMISERS["sgd"][1]
    label_smoothing: float = 0.0
    cutout: float = 0.0  # Side of the blanked square, as a share of the image's.


def train(start: Classifier, split: Split, recipe: Recipe, seed: int) -> Classifier:
    """Trains `start` on `split`. The result is uncalibrated, and rounded as its file will be.

    A checkpoint goes to the cache every minute, from which the same call resumes.
    """
    (network, variables), preprocessing = start.weights, start.preprocessing
    count = len(split.images)
    batch_size = min(recipe.batch_size, count)
    steps_per_epoch = count // batch_size
    steps = recipe.epochs * steps_per_epoch
    optimiser = _optimiser(recipe, steps)

    def loss(params: Any, statistics: Any, inputs: Array, labels: Array) -> tuple[Array, Any]:
        module = network.module(training=True)
        logits, updated = module.apply(
            {"params": params, **statistics}, inputs, mutable="batch_stats"
        )
        targets = optax.smooth_labels(
            jax.nn.one_hot(labels, network.classes), recipe.label_smoothing
        )
        return optax.softmax_cross_entropy(logits, targets).mean(), dict(updated)

    @jax.jit
    def update(state: Any, step: int, images: Array, labels: Array) -> Any:
        params, statistics, optimiser_state = state
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), batch_size)
        blank = jnp.array(preprocessing.mean)
        augmented = jax.vmap(_augment, (0, 0, None, None))(keys, images / 255, recipe.cutout, blank)
        gradient, statistics = jax.grad(loss, has_aux=True)(
            params, statistics, preprocessing.inputs(augmented), labels
        )
        updates, optimiser_state = optimiser.update(gradient, optimiser_state, params)
        return optax.apply_updates(params, updates), statistics, optimiser_state

    statistics = {name: value for name, value in variables.items() if name != "params"}
    fresh = variables["params"], statistics, jax.jit(optimiser.init)(variables["params"])
    cache, saved_at = Cache(train, start, split, recipe, seed), time.monotonic()
    done, state = cache.read("checkpoint", like=(0, fresh)) or (0, fresh)
    if done:
        terminal.say(f"Resuming after step {done:,} of {steps:,}")
    for step in terminal.track(range(done, steps), f"Training {network.architecture}"):
        epoch, position = divmod(step, steps_per_epoch)
        if position == 0 or step == done:
            order = np.random.default_rng([seed, epoch]).permutation(count)
        state = update(state, step, *split.take(order[position * batch_size :][:batch_size]))
        if time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
            cache.write("checkpoint", (step + 1, state))
            saved_at = time.monotonic()
    variables = as_stored({"params": state[0], **state[1]})
    cache.discard()
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
        raise ValueError(f"training diverged; try a --learning_rate below {recipe.learning_rate}")
    return dataclasses.replace(
        start, core=Weights(network, variables), temperature=1.0, thresholds={}
    )


def _optimiser(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    peak = recipe.learning_rate
    schedule = optax.warmup_cosine_decay_schedule(peak / 25, peak, steps // 10, steps)

    def kernels(params: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    if recipe.optimiser == "adamw":
        return optax.adamw(schedule, weight_decay=recipe.weight_decay, mask=kernels)
    decay = optax.add_decayed_weights(recipe.weight_decay, kernels)
    return optax.chain(decay, optax.sgd(schedule, momentum=0.9, nesterov=True))


def _augment(key: Array, image: Array, cutout: float, blank: Array) -> Array:
    """Flips, shifts by up to an eighth, and blanks a square of one image."""
    flip_key, shift_key, cutout_key = jax.random.split(key, 3)
    side = len(image)
    reach = side // 8
    image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="reflect")
    top, left = jax.random.randint(shift_key, (2,), 0, 2 * reach + 1)
    image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
    centre = jax.random.uniform(cutout_key, (2, 1), maxval=side)
    rows, columns = jnp.abs(jnp.arange(side) - centre) < cutout * side / 2
    return jnp.where((rows[:, None] & columns)[..., None], blank, image)
