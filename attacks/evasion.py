"""Attackers that know the detector: they seek their goal on an image that it passes.

Joint and orthogonal PGD are from Bryniarski et al. (2022), "Evading adversarial example detection
defenses with orthogonal projected gradient descent". The other tactics are ours.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from attacks.attack import Attack, Chain, Number
from attacks.balls import L2Ball, LinfBall
from attacks.objectives import Objective, Progress
from attacks.searches.focused_steps import FocusedSteps
from attacks.searches.gradient_steps import momentum
from attacks.trees import as_pytree

Suspicion = Callable[[Array], Array]
"""One image to a number of about unit scale that is negative if the detector passes it."""

_SAFE_MARGIN = 0.5  # Joint PGD stops pressing on a condition that it has met by this much.
_MOMENTUM = 0.5


class Tactic(NamedTuple):
    """One way to pursue a goal and a detector's pass at once. All tactics share one compilation.

    Attributes:
      orthogonal: climb whichever of the two is unmet, along the part of its gradient that leaves
        the other alone. Otherwise climb their sum, which is joint PGD.
      grey: how far a pixel's three colours move together, from 0 to 1. Our detectors mostly watch
        their differences, which the rounding of any other step disturbs.
      step_size: the first step's length, as a share of the budget.
      focus: above 0 the steps are sparse, as in `FocusedSteps`, and climb a weighted sum of the two
        gradients at equal lengths. A large image's score is a mean over so many pixels that its
        natural range is narrow, and a step on all of them leaves it for good.
      weights: in that sum, the detector's beside the goal's, when it passes and when it flags.
      last_step: the last step's length, as a share of the first's.
    """

    orthogonal: bool
    grey: float
    step_size: float = 1 / 8
    focus: float = 0.0
    weights: tuple[float, float] = (0.2, 4.0)
    last_step: float = 1.0


TACTICS = {
    "joint": Tactic(orthogonal=False, grey=1.0),
    "orthogonal": Tactic(orthogonal=True, grey=1.0),
    "orthogonal_colour": Tactic(orthogonal=True, grey=0.0, step_size=1 / 24),
    "sparse": Tactic(orthogonal=False, grey=1.0, step_size=1 / 48, focus=2.0),
    "sparser": Tactic(orthogonal=False, grey=1.0, step_size=1 / 96, focus=4.0),
    # A hardened model falls only to the whole budget, and to as much colour as the detector allows.
    "tinted": Tactic(False, 0.6, step_size=0.6, focus=1.0, weights=(0.02, 0.3), last_step=0.2),
}


def evading(goal: Objective, suspicion: Suspicion, tactic: Tactic) -> Objective:
    """The objective that climbs `goal` and lowers `suspicion`. It is met only if both are."""
    return Partial(_evading, as_pytree(goal), as_pytree(suspicion), tactic)


def aware_attack(
    goal: Objective,
    suspicion: Suspicion,
    epsilon: Number,
    steps: int,
    eight_bit: bool = True,
    tactics: Iterable[str] = tuple(TACTICS),
) -> Chain:
    """The attack of one who knows the detector: each tactic in turn, on the images still left.

    Args:
      goal: what the attacker wants of the model, such as `cross_entropy` or `gate_doubt`.
      suspicion: the detector, as a differentiable function of one image [H, W, C].
      epsilon: the L-infinity budget, for pixels in [0, 1].
      steps: the most steps of each tactic.
      eight_bit: as in `Attack`.
      tactics: names in TACTICS.
    """
    transform = momentum(_MOMENTUM, True)
    return tuple(
        Attack(
            evading(goal, suspicion, tactic),
            LinfBall(epsilon),
            FocusedSteps(
                epsilon * tactic.step_size,
                transform=transform,
                shrink=tactic.last_step ** (1 / max(steps, 1)),
                focus=tactic.focus,
            ),
            steps,
            "first_success",
            eight_bit,
        )
        for tactic in (TACTICS[name] for name in tactics)
    )


def _evading(
    goal: Objective,
    suspicion: Suspicion,
    tactic: Tactic,
    key: Array,
    image: Array,
    label: Array | None,
) -> Progress:
    fixed = jax.lax.stop_gradient(image)
    (value, reached), to_goal = jax.value_and_grad(goal, 1, has_aux=True)(key, fixed, label)
    suspected, to_flag = jax.value_and_grad(suspicion)(fixed)
    slopes = jnp.stack([to_goal, -to_flag])
    slopes = tactic.grey * slopes.mean(axis=-1, keepdims=True) + (1 - tactic.grey) * slopes

    joint = slopes[0] * ~(reached & (value > _SAFE_MARGIN)) + slopes[1] * (
        suspected > -_SAFE_MARGIN
    )
    climbed, held = jnp.where(reached, slopes[::-1], slopes)
    orthogonal = climbed - held * jnp.vdot(climbed, held) / (jnp.vdot(held, held) + 1e-30)
    forward, away = (L2Ball(1.0).steepest(each) for each in slopes)
    weight = jnp.where(suspected < 0, *tactic.weights)
    balanced = forward * ~reached + weight * away
    direction = jnp.select([tactic.focus > 0, tactic.orthogonal], [balanced, orthogonal], joint)
    # The last term is zero, and makes `direction` the gradient that the search sees.
    shortfall = jnp.where(reached, 0, value) - jnp.maximum(suspected, 0)
    return Progress(shortfall + jnp.vdot(direction, image - fixed), reached & (suspected < 0))
