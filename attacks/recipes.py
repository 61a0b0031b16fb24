"""Named attacks, each a choice of objective, ball and search."""

import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array

from attacks.balls import LinfBall
from attacks.engine import Attack, Stop
from attacks.gates import Gate
from attacks.objectives import Model, cross_entropy, gate_doubt
from attacks.searches import GradientSteps

# A transform is compared by identity, so a new one for each attack would compile each anew.
_momentum = functools.cache(optax.trace)


def pgd(
    model: Model, epsilon: Array | float, steps: Array | int = 10, eight_bit: bool = True
) -> Attack:
    """L-infinity PGD on the label (Madry et al., 2018): a random start, then steps of epsilon/4."""
    search = GradientSteps(epsilon / 4, random_start=True)
    return Attack(cross_entropy(model), LinfBall(epsilon), search, steps, "last_step", eight_bit)


def gate_pgd(
    model: Model,
    gate: Gate,
    epsilon: Array | float,
    steps: Array | int = 40,
    stop: Stop = "first_success",
    eight_bit: bool = True,
    momentum: float = 0.5,
) -> Attack:
    """GateDrain's white-box attack: L-infinity PGD toward an offload, from the clean image.

    The paper has no momentum. Without it, a few images jump to and fro between two confident
    classes and never land in the doubt between them.
    """
    search = GradientSteps(jnp.minimum(1 / 255, epsilon / 4), transform=_momentum(momentum))
    return Attack(gate_doubt(model, gate), LinfBall(epsilon), search, steps, stop, eight_bit)


@jax.jit(static_argnames="eight_bit")
def sign_noise(key: Array, images: Array, epsilon: Array | float, eight_bit: bool = True) -> Array:
    """The control: every pixel moves by the whole budget, up or down at random."""
    delta = epsilon * jax.random.rademacher(key, images.shape, images.dtype)
    return jnp.clip(images + (LinfBall(epsilon).snap(delta) if eight_bit else delta), 0, 1)
