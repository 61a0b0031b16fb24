"""What an attack is made of."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from attacks.balls import Ball, LinfBall
from attacks.checks import check_epsilon, check_within
from attacks.objectives import Objective
from attacks.searches.protocol import Search
from attacks.trees import STATIC

Number = Array | float
Count = Array | int
Stop = Literal["first_success", "best_step", "last_step", "closest"]
"""When a search ends, and which image it returns. See `Attack`."""
Aim = Callable[[Array, Array | None], Any]
"""A function from (clean image [H, W, C], label or None) to what an objective takes as its label.

The result has a leading axis, and the attack makes a run for each entry until one meets the goal.
"""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Attack:
    """An attack on one image: a search for the perturbation in a ball that maximises an objective.

    `run` applies it to a batch. Numbers are traced, so a new budget compiles nothing.

    Attributes:
      objective: the value to raise, and whether the goal is met.
      ball: the perturbations that are allowed.
      search: how the next perturbation is chosen.
      steps: the most steps in one run of the search.
      stop: `first_success` returns the first image that meets the goal, or else the best one.
        The others spend every step. `best_step` and `last_step` return the best or the last
        image, and `closest` the nearest one that meets the goal, or else the clean one.
      eight_bit: query and return only images a whole number of 8-bit levels from the clean one,
        so that no success is lost on saving.
      restarts: the most runs for each aim. A further one is made only while the goal is unmet.
      aim: computes the objective's labels from the clean image. If None, it gets the given label.
      check_clean: query the clean image first, and return it if it meets the goal.
      most_distance: the budget of a search that must roam outside it, in the ball's norm. No image
        that is further away is returned.
    """

    objective: Objective
    ball: Ball
    search: Search
    steps: ArrayLike
    stop: Stop = dataclasses.field(metadata=STATIC)
    eight_bit: ArrayLike = True
    _: dataclasses.KW_ONLY
    restarts: int = dataclasses.field(default=1, metadata=STATIC)
    aim: Aim | None = None
    check_clean: bool = dataclasses.field(default=False, metadata=STATIC)
    most_distance: ArrayLike | None = None

    def __post_init__(self) -> None:
        if self.stop not in get_args(Stop):
            raise ValueError(f"unknown stop {self.stop!r}; choose from {', '.join(get_args(Stop))}")
        if self.stop == "closest" and self.most_distance is None:
            raise ValueError("the stop `closest` needs a most_distance, which may be infinite")
        if self.restarts > 1 and self.stop == "last_step":
            raise ValueError("restarts need a stop that sees whether the goal is met")
        check_within("restarts", self.restarts, 1, whole=True)
        # JAX rebuilds an Attack around any leaves, so only plain numbers are surely the caller's.
        self.check(int | float)

    def check(self, kinds: Any = ArrayLike) -> None:
        """Raises ValueError for a budget or a number of steps, of these `kinds`, that cannot be."""
        most = 1 if isinstance(self.ball, LinfBall) else math.inf
        for epsilon, limit in (
            (getattr(self.ball, "radius", None), most),
            (self.most_distance, math.inf),
        ):
            if isinstance(epsilon, kinds):
                check_epsilon(epsilon, limit)
        if isinstance(self.steps, kinds):
            check_within("steps", self.steps, 0, whole=True)

    def on_grid(self, delta: Array) -> Array:
        """`delta` in whole 8-bit levels if the attack is `eight_bit`, and otherwise unchanged."""
        return jnp.where(self.eight_bit, self.ball.snap(delta), delta)

    def perturb(self, clean: Array, delta: Array) -> Array:
        """`clean` plus `on_grid(delta)`, clipped to [0, 1], with the identity's gradient."""
        fixed = jax.lax.stop_gradient(delta)
        return jnp.clip(clean + self.on_grid(fixed), 0, 1) + (delta - fixed)


Chain = tuple[Attack, ...]
"""Attacks in turn, each on the images that those before it failed on."""


def links(attack: Attack | Chain) -> Chain:
    """The attacks of a chain, or a single attack as a chain of one."""
    return (attack,) if isinstance(attack, Attack) else attack


class Attacked(NamedTuple):
    """The images that an attack returns. `judge` and `won` say which of them succeed.

    Attributes:
      images: [N, H, W, C], in [0, 1].
      queries: [N], evaluations of the objective, the starting point's included.
    """

    images: Array
    queries: Array
