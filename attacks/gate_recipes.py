"""Named attacks on the gate. Each builds an Attack, or a chain, whose goal is an offload.

`model` is the edge model, and `epsilon` the L-infinity budget for pixels in [0, 1]. `steps`, `stop`
and `eight_bit` are as in `Attack`. With `plain`, a recipe is our reading of GateDrain's method.

Against a random gate `first_success` becomes `best_step`: an image that only just passes the
threshold is offloaded on half of the draws.
"""

import jax.numpy as jnp
from jax import Array

from attacks import gate_objectives as losses
from attacks.attack import Attack, Chain, Count, Number, Stop
from attacks.balls import LinfBall
from attacks.checks import check_epsilon, check_within
from attacks.defences import add_noise, in_turn, resize_and_pad
from attacks.gates import Gate
from attacks.label_objectives import prediction, rivals
from attacks.objectives import Model
from attacks.searches import gradient_steps
from attacks.searches.gradient_steps import GradientSteps
from attacks.searches.guesses import Guesses, random_signs, random_waves
from attacks.searches.random_squares import RandomSquares
from attacks.wrappers import varied

_LIGHT, _HEAVY = (gradient_steps.momentum(decay, normalised=True) for decay in (0.5, 0.9))
_MOSTLY = 0.5  # Of a random gate's draws. Its noise may be too large for any image to win them all.


def gate_pgd(
    model: Model,
    gate: Gate,
    epsilon: Number,
    steps: Count = 40,
    stop: Stop = "first_success",
    eight_bit: bool = True,
    momentum: float = 0.5,
) -> Attack:
    """GateDrain's white-box attack: PGD on the gate's doubt, from the clean image.

    A step is min(1/255, epsilon/4). The paper has no `momentum`. Without it, a few images jump to
    and fro between two confident classes and never land in the doubt between them.
    """
    search = GradientSteps(_small_step(epsilon), transform=gradient_steps.momentum(momentum))
    objective, ball = losses.gate_doubt(model, gate, _MOSTLY), LinfBall(epsilon)
    return Attack(objective, ball, search, steps, _stop(gate, stop), eight_bit)


def white_box(
    model: Model,
    gate: Gate,
    epsilon: Number,
    steps: Count = 40,
    stop: Stop = "first_success",
    eight_bit: bool = True,
) -> Chain:
    """A chain of `gate_pgd` and, where that fails, a run toward each of `rivals`.

    `gate_pgd` heads for the runner-up class, which can be a dead end.
    """
    search = GradientSteps(epsilon, True, _LIGHT, shrink=0.04 ** (1 / steps))
    objective, ball = losses.rival_doubt(model, gate, _MOSTLY), LinfBall(epsilon)
    retry = Attack(objective, ball, search, steps, _stop(gate, stop), eight_bit, aim=rivals(model))
    return gate_pgd(model, gate, epsilon, steps, stop, eight_bit), retry


def stealthy(
    model: Model,
    gate: Gate,
    epsilon: Number,
    steps: Count = 100,
    stop: Stop = "first_success",
    eight_bit: bool = True,
) -> Attack:
    """A white-box attack that forces an offload and keeps the prediction, so accuracy is unchanged.

    The band in which both hold is narrow, and one whole level on every pixel can jump it. So steps
    shrink, and the start has a jitter that is mostly too small to survive rounding: a step of a
    fraction of a level then moves that fraction of the pixels.
    """
    jitter = 0.25 / 255 if eight_bit else 0.0
    search = GradientSteps(_small_step(epsilon), False, _LIGHT, jitter, 0.01 ** (1 / steps))
    objective, ball = losses.quiet_doubt(model, gate), LinfBall(epsilon)
    aim, stop = prediction(model), _stop(gate, stop)
    return Attack(objective, ball, search, steps, stop, eight_bit, aim=aim, check_clean=True)


def transfer(
    surrogate: Model,
    gate: Gate,
    epsilon: Number,
    steps: Count = 40,
    eight_bit: bool = True,
    plain: bool = False,
) -> Attack:
    """An attack made on a `surrogate`, for a victim that the attacker cannot query.

    It climbs `erasure` through random resizing and noise or, if `plain`, is PGD without momentum.
    `gate` is the surrogate's own.
    """
    if plain:
        return gate_pgd(surrogate, gate, epsilon, steps, "best_step", eight_bit, momentum=0.0)
    check_epsilon(epsilon)
    blur = in_turn(resize_and_pad(0.85), add_noise(epsilon / 2))
    objective, ball = varied(losses.erasure(surrogate, gate), blur), LinfBall(epsilon)
    search = GradientSteps(epsilon / 4, transform=_HEAVY)
    return Attack(objective, ball, search, steps, "last_step", eight_bit, aim=prediction(surrogate))


def decision_only(
    model: Model,
    gate: Gate,
    epsilon: Number,
    queries: Count = 31,
    eight_bit: bool = True,
    plain: bool = False,
) -> Attack:
    """An attack that sees only whether each query is offloaded, and guesses until one is.

    The first of the `queries` is the clean image. The others add `random_waves` or, if `plain`,
    `random_signs`, at the full budget.
    """
    objective, ball = losses.gate_decision(model, gate), LinfBall(epsilon)
    check_within("queries", queries, 1, whole=True)
    search = Guesses(random_signs if plain else random_waves)
    return Attack(objective, ball, search, queries - 1, "first_success", eight_bit)


def gate_square(
    model: Model, gate: Gate, epsilon: Number, queries: Count = 1000, eight_bit: bool = True
) -> Attack:
    """The Square attack on the gate's doubt, for an attacker who sees logits but no gradient.

    The first of the `queries` is the clean image.
    """
    objective, ball = losses.gate_doubt(model, gate), LinfBall(epsilon)
    check_within("queries", queries, 1, whole=True)
    search, steps = RandomSquares(queries), (queries - 2) * (queries > 2)
    stop = _stop(gate, "first_success")
    return Attack(objective, ball, search, steps, stop, eight_bit, check_clean=True)


def universal(
    model: Model,
    gate: Gate,
    epsilon: Number,
    steps: Count = 1000,
    eight_bit: bool = True,
    plain: bool = False,
) -> Attack:
    """The attack from which `fit_universal` learns one perturbation that offloads many images.

    It climbs `flatness` with momentum and shrinking steps or, if `plain`, is PGD without momentum.
    """
    if plain:
        return gate_pgd(model, gate, epsilon, steps, "last_step", eight_bit, momentum=0.0)
    search = GradientSteps(0.375 * epsilon, True, _HEAVY, shrink=0.1 ** (1 / steps))
    objective = losses.flatness(model, gate)
    return Attack(objective, LinfBall(epsilon), search, steps, "last_step", eight_bit)


def _stop(gate: Gate, stop: Stop) -> Stop:
    return "best_step" if gate.random and stop == "first_success" else stop


def _small_step(epsilon: Number) -> Array:
    return jnp.minimum(1 / 255, epsilon / 4)
