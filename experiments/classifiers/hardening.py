"""Adversarial training: the attack that each step learns from, and the sign that it has failed.

The fast attack is N-FGSM (de Jorge et al., 2022): one sign step from noise of twice the budget,
with no projection. A model can still learn to mislead a single step while PGD beats it, which is
catastrophic overfitting (Wong et al., 2020).
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

import attacks
from experiments.common.batching import to_float
from experiments.datasets import Batch

FAST_STEPS, SAFE_STEPS, STEPS_PAST_A_DETECTOR = 1, 5, 10
_WIDEST_SOUND_GAP = 0.15  # Of the images: right under one step, and wrong under PGD.


def perturbed(
    key: Array, loss: Callable[[Array], Array], images: Array, epsilon: Array, steps: int
) -> Array:
    """`images` [N, H, W, C] moved to raise `loss`: by N-FGSM for one step, and else by PGD."""
    ball, slope = attacks.LinfBall(epsilon), jax.grad(loss)
    if steps == FAST_STEPS:
        noisy = jnp.clip(images + 2 * ball.sample(key, images.shape), 0, 1)
        return jnp.clip(noisy + epsilon * ball.steepest(slope(noisy)), 0, 1)

    def step(_: int, moved: Array) -> Array:
        moved += 2 * epsilon / steps * ball.steepest(slope(moved))
        return jnp.clip(images + ball.project(moved - images), 0, 1)

    noisy = jnp.clip(images + ball.sample(key, images.shape), 0, 1)
    return jax.lax.fori_loop(0, steps, step, noisy)


def softened(targets: Array, logits: Array, progress: Array | float) -> Array:
    """One-hot `targets` [N, classes] mixed with a teacher's probabilities, from its `logits`.

    This is ADR (Wu et al., 2024). As `progress` goes from 0 to 1 the teacher grows surer and gets
    more weight. It gets less where it ranks another class above the true one.
    """
    late = (1 - jnp.cos(jnp.pi * progress)) / 2
    taught = jax.nn.softmax(logits / (1.5 - 0.5 * late))
    mistake = taught.max(axis=1) - jnp.sum(taught * targets, axis=1)
    weight = jnp.clip(0.7 + 0.25 * late - mistake, 0, 1)[:, None]
    return weight * taught + (1 - weight) * targets


def past_detector(
    key: Array,
    model: attacks.Model,
    suspicion: attacks.Suspicion,
    batch: tuple[Array, Array],
    epsilon: Array,
    steps: int,
) -> Array:
    """The images of `batch` moved to raise `model`'s loss, as far as the detector lets them.

    They are the aware attack's last, so a few may lie just beyond what it passes.
    """
    goal = Partial(_never_met, attacks.cross_entropy(model))
    (attack,) = attacks.aware_attack(goal, suspicion, epsilon, steps, tactics=["tinted"])
    attack = dataclasses.replace(attack, stop="last_step")
    return attacks.run(attack, key, *batch, pool_size=len(batch[0])).images


def _never_met(goal: attacks.Objective, key: Array, image: Array, label: Array) -> attacks.Progress:
    return goal(key, image, label)._replace(reached=jnp.array(False))


def has_overfitted(model: attacks.Model, batch: Batch, epsilon: float) -> bool:
    """Whether `model` withstands one sign step on far more of `batch` than it withstands PGD."""
    images = to_float(batch.images)

    def accuracy(attack: attacks.Attack) -> Array:
        sent = attacks.run(attack, jax.random.key(0), images, batch.labels).images
        return _accuracy(model, sent, batch.labels)

    one_step, many = (
        accuracy(recipe(model, epsilon, eight_bit=False)) for recipe in (attacks.fgsm, attacks.pgd)
    )
    return bool(one_step - many > _WIDEST_SOUND_GAP and many < one_step / 2)


@jax.jit
def _accuracy(model: attacks.Model, images: Array, labels: Array) -> Array:
    return jnp.mean(model(images).argmax(axis=1) == labels)
