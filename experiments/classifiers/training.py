"""Supervised training with one cycle of the learning rate, flips, shifts, cutout and attacks."""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import attacks
import threefry
from experiments.classifiers import hardening
from experiments.classifiers.classifier import Classifier, Weights
from experiments.classifiers.stored import with_trained
from experiments.common import terminal
from experiments.datasets import Split
from experiments.storage.cache import Cache

# Each with its usual peak learning rate and weight decay.
OPTIMISERS = {"sgd": (0.1, 5e-4), "adamw": (1e-3, 0.05)}
SECONDS_BETWEEN_CHECKPOINTS = 60.0
_CHECKS_FOR_OVERFITTING, _FEWEST_STEPS_BETWEEN_CHECKS, _IMAGES_FOR_A_CHECK = 25, 50, 128


class Recipe(NamedTuple):
    """The settings of one training run. The learning rate is its schedule's peak."""

    epochs: int
    batch_size: int = 128
    optimiser: str = "sgd"
    learning_rate: float = OPTIMISERS["sgd"][0]
    weight_decay: float = OPTIMISERS["sgd"][1]
    label_smoothing: float = 0.0
    cutout: float = 0.0  # Side of the blanked square, as a share of the image's.
    adversarial_epsilon: float = 0.0  # The budget of the attack that it learns from, if any.
    adversarial_steps: int = hardening.FAST_STEPS
    self_distil: bool = False  # Keeps a running average of the weights, which softens the labels.


class _State(NamedTuple):
    variables: dict[str, Any]
    optimiser: optax.OptState
    average: dict[str, Any]  # Of the variables, if it distils itself.
    sound: dict[str, Any]  # The variables at the last check for overfitting that passed.
    attack_steps: int


def train(
    start: Classifier,
    split: Split,
    recipe: Recipe,
    seed: int,
    detector: attacks.Suspicion | None = None,
) -> Classifier:
    """Trains `start` on `split`. The result is uncalibrated, and rounded as its file will be.

    With a `detector`, it learns only from attacks that try to pass that.
    A checkpoint goes to the cache every minute, from which the same call resumes.
    """
    (network, variables), preprocessing = start.weights, start.preprocessing
    count = len(split.images)
    batch_size = min(recipe.batch_size, count)
    steps_per_epoch = count // batch_size
    steps = recipe.epochs * steps_per_epoch
    optimiser = _optimiser(recipe, steps)

    def loss(params: Any, variables: Any, images: Array, targets: Array) -> tuple[Array, Any]:
        logits, statistics = network.module(training=True).apply(
            variables | {"params": params}, preprocessing.inputs(images), mutable="batch_stats"
        )
        return optax.softmax_cross_entropy(logits, targets).mean(), dict(statistics)

    def model_with(variables: Any) -> attacks.Model:
        return dataclasses.replace(start, core=Weights(network, variables)).model

    def rough_model_with(variables: Any) -> attacks.Model:
        """Attacks and soft labels need few digits, and a GPU is far faster with 16 bits."""
        if jax.default_backend() == "cpu":
            return model_with(variables)
        folded = {"params": optax.tree.cast(network.folded(variables), jnp.bfloat16)}
        return lambda x: network(folded, preprocessing.inputs(x).astype(jnp.bfloat16)).astype(float)

    def attacked(
        key: Array, variables: Any, batch: tuple[Array, Array], budget: Array, steps: int
    ) -> Array:
        (images, targets), model = batch, rough_model_with(variables)
        if detector is not None:
            labels = targets.argmax(axis=1)
            return hardening.past_detector(key, model, detector, (images, labels), budget, steps)
        return hardening.perturbed(
            key,
            lambda x: optax.softmax_cross_entropy(model(x), targets).sum(),
            images,
            budget,
            steps,
        )

    @jax.jit(static_argnums=0)
    def update(
        attack_steps: int, state: tuple[Any, Any, Any], step: int, images: Array, labels: Array
    ) -> tuple[Any, Any, Any]:
        variables, moments, average = state
        key, params = threefry.fold_in(jax.random.key(seed), step), variables["params"]
        keys, blank = threefry.split(key, batch_size), jnp.array(preprocessing.mean)
        images = jax.vmap(_augment, (0, 0, None, None))(keys, images / 255, recipe.cutout, blank)
        targets = jax.nn.one_hot(labels, network.classes)
        if recipe.self_distil:
            targets = hardening.softened(targets, rough_model_with(average)(images), step / steps)
        targets = optax.smooth_labels(targets, recipe.label_smoothing)
        if attack_steps:
            # A full budget from the first step can leave a small model guessing one class.
            budget = recipe.adversarial_epsilon * jnp.minimum(1, 10 * (step + 1) / steps)
            attack_key = threefry.fold_in(key, batch_size)
            images = attacked(attack_key, variables, (images, targets), budget, attack_steps)
        gradient, statistics = jax.grad(loss, has_aux=True)(params, variables, images, targets)
        updates, moments = optimiser.update(gradient, moments, params)
        variables = {"params": optax.apply_updates(params, updates), **statistics}
        if recipe.self_distil:
            # It remembers about an epoch, and less while there has not been so much.
            weight = 1 / jnp.minimum(steps_per_epoch, 1 + step / 10)
            average = optax.incremental_update(variables, average, weight)
        return variables, moments, average

    def guarded(state: _State, done: int) -> _State:
        """`state` if the fast attack still teaches it, or else the last that it did."""
        model = model_with(state.variables)
        sample = split.sample(_IMAGES_FOR_A_CHECK, seed)
        if not hardening.has_overfitted(model, sample, recipe.adversarial_epsilon):
            return state._replace(sound=state.variables)
        terminal.say(
            f"By step {done:,} it had learned to mislead the one-step attack. Going on from the "
            f"last sound weights, with {hardening.SAFE_STEPS} steps of PGD."
        )
        average = state.average and state.sound
        return _State(state.sound, state.optimiser, average, state.sound, hardening.SAFE_STEPS)

    moments = jax.jit(optimiser.init)(variables["params"])
    attack_steps = recipe.adversarial_steps if recipe.adversarial_epsilon else 0
    average, sound = (variables if kept else {} for kept in (recipe.self_distil, attack_steps))
    fresh = _State(variables, moments, average, sound, attack_steps)
    check_every = max(steps // _CHECKS_FOR_OVERFITTING, _FEWEST_STEPS_BETWEEN_CHECKS)
    cache, saved_at = Cache(train, start, split, recipe, seed, detector), time.monotonic()
    done, state = cache.read("checkpoint", like=(0, fresh)) or (0, fresh)
    if done:
        terminal.say(f"Resuming after step {done:,} of {steps:,}")
    for step in terminal.track(range(done, steps), f"Training {network.architecture}"):
        epoch, position = divmod(step, steps_per_epoch)
        if position == 0 or step == done:
            order = np.random.default_rng([seed, epoch]).permutation(count)
        batch = split.take(order[position * batch_size :][:batch_size])
        # JAX would run 32 steps ahead of the progress shown, and hold the weights of each.
        jax.block_until_ready(state)
        state = _State(*update(int(state.attack_steps), state[:3], step, *batch), *state[3:])
        # Counted from the end, so that the final weights are checked too.
        if state.attack_steps == hardening.FAST_STEPS and (steps - step - 1) % check_every == 0:
            state = guarded(state, step + 1)
        if time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
            cache.write("checkpoint", (step + 1, state))
            saved_at = time.monotonic()
    trained = with_trained(start, Weights(network, state.average or state.variables))
    cache.discard()
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(trained.weights.variables)):
        raise ValueError(f"training diverged; try a --learning_rate below {recipe.learning_rate}")
    return trained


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
    flip_key, shift_key, cutout_key = threefry.split(key, 3)
    side = len(image)
    reach = side // 8
    image = jnp.where(threefry.bernoulli(flip_key), image[:, ::-1], image)
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="reflect")
    top, left = threefry.randint(shift_key, (2,), 0, 2 * reach + 1)
    image = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
    centre = threefry.uniform(cutout_key, (2, 1), maxval=side)
    rows, columns = jnp.abs(jnp.arange(side) - centre) < cutout * side / 2
    return jnp.where((rows[:, None] & columns)[..., None], blank, image)
