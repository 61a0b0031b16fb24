"""Supervised training: SGD with one cycle of the learning rate, flips, shifts and cutout."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from experiments import terminal
from experiments.batching import to_float
from experiments.classifiers.classifier import Classifier, Network
from experiments.classifiers.stored import as_stored
from experiments.datasets import Dataset

_IMAGES_FOR_STATISTICS = 2000


class Recipe(NamedTuple):
    epochs: int
    batch_size: int = 128
    learning_rate: float = 0.1
    weight_decay: float = 5e-4
    label_smoothing: float = 0.0
    cutout: float = 0.0  # Side of the blanked square, as a share of the image's.


def untrained(architecture: str, dataset: Dataset, seed: int) -> Classifier:
    """Random weights, with the data set's size, colour statistics and classes."""
    if len(dataset.class_names) < 2:
        raise ValueError("training needs labels: put the images in a sub-folder for each class")
    pixels = dataset.train.sample(_IMAGES_FOR_STATISTICS, seed=0).images.reshape(-1, 3) / 255
    network = Network(
        architecture,
        len(dataset.class_names),
        dataset.train.images.shape[1],
        tuple(pixels.mean(axis=0).round(4).tolist()),
        tuple(pixels.std(axis=0).clip(min=0.01).round(4).tolist()),
    )
    variables = jax.jit(network.initialise)(jax.random.key(seed))
    return Classifier(network, variables, dataset.class_names)


def train(start: Classifier, dataset: Dataset, recipe: Recipe, seed: int) -> Classifier:
    """`start` trained on the training split, rounded as its file will be, and uncalibrated."""
    network, count = start.network, len(dataset.train.images)
    batch_size = min(recipe.batch_size, count)
    steps_per_epoch = count // batch_size
    steps = recipe.epochs * steps_per_epoch
    schedule = optax.warmup_cosine_decay_schedule(
        recipe.learning_rate / 25, recipe.learning_rate, steps // 10, steps
    )
    optimiser = optax.chain(
        optax.add_decayed_weights(
            recipe.weight_decay, lambda params: jax.tree.map(lambda p: p.ndim > 1, params)
        ),
        optax.sgd(schedule, momentum=0.9, nesterov=True),
    )

    def loss(params: Any, batch_stats: Any, inputs: Array, labels: Array) -> tuple[Array, Any]:
        logits, updated = network.module(training=True).apply(
            {"params": params, "batch_stats": batch_stats}, inputs, mutable="batch_stats"
        )
        targets = optax.smooth_labels(
            jax.nn.one_hot(labels, network.classes), recipe.label_smoothing
        )
        return optax.softmax_cross_entropy(logits, targets).mean(), updated["batch_stats"]

    @jax.jit
    def update(state: Any, step: int, images: Array, labels: Array) -> Any:
        params, batch_stats, optimiser_state = state
        keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), batch_size)
        inputs = jax.vmap(_augment, (0, 0, None))(keys, network.preprocess(images), recipe.cutout)
        gradient, batch_stats = jax.grad(loss, has_aux=True)(params, batch_stats, inputs, labels)
        updates, optimiser_state = optimiser.update(gradient, optimiser_state, params)
        return optax.apply_updates(params, updates), batch_stats, optimiser_state

    params = start.variables["params"]
    state = (params, start.variables["batch_stats"], jax.jit(optimiser.init)(params))
    for step in terminal.track(range(steps), f"Training {network.architecture}"):
        epoch, position = divmod(step, steps_per_epoch)
        if position == 0:
            order = np.random.default_rng([seed, epoch]).permutation(count)
        images, labels = dataset.train.take(order[position * batch_size :][:batch_size])
        state = update(state, step, to_float(images), labels)
    variables = as_stored({"params": state[0], "batch_stats": state[1]})
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(variables)):
        raise ValueError(f"training diverged; try a --learning_rate below {recipe.learning_rate}")
    return dataclasses.replace(start, variables=variables, temperature=1.0, thresholds={})


def _augment(key: Array, image: Array, cutout: float) -> Array:
    """Flips, shifts by up to an eighth, and blanks a square of one normalised image."""
    flip_key, shift_key, cutout_key = jax.random.split(key, 3)
    side = len(image)
    reach = side // 8
    image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="reflect")
    top, left = jax.random.randint(shift_key, (2,), 0, 2 * reach + 1)
    image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
    centre = jax.random.uniform(cutout_key, (2, 1), maxval=side)
    rows, columns = jnp.abs(jnp.arange(side) - centre) < cutout * side / 2
    return jnp.where((rows[:, None] & columns)[..., None], 0.0, image)
