"""Named attacks on the gate, in the L-infinity norm."""

import jax.numpy as jnp
from jax import Array

from attacks.attack import Attack, Stop
from attacks.balls import LinfBall
from attacks.gate_objectives import gate_doubt
from attacks.gates import Gate
from attacks.objectives import Model
from attacks.searches import gradient_steps
from attacks.searches.gradient_steps import GradientSteps


def gate_pgd(
    model: Model,
    gate: Gate,
    epsilon: Array | float,
    steps: Array | int = 40,
    stop: Stop = "first_success",
    eight_bit: bool = True,
    momentum: float = 0.5,
) -> Attack:
    """GateDrain's white-box attack: PGD toward an offload, from the clean image.

    The paper has no momentum. Without it, a few images jump to and fro between two confident
    classes and never land in the doubt between them.
    """
    step_size = jnp.minimum(1 / 255, epsilon / 4)
    search = GradientSteps(step_size, transform=gradient_steps.momentum(momentum))
    return Attack(gate_doubt(model, gate), LinfBall(epsilon), search, steps, stop, eight_bit)
