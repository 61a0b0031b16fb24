"""Carlini and Wagner's (2017) search for the least L2 perturbation that meets a goal."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import select

_ADAM = optax.scale_by_adam()
_CHECKS = 10  # In a descent. It is given up at the first that finds no gain.


class _Descent(NamedTuple):
    position: Array  # The image is (tanh(position) + 1) / 2, so it cannot leave [0, 1].
    adam: optax.OptState
    taken: Array
    least_loss: Array
    checked_loss: Array  # The least at the last check.
    succeeded: Array


class _Bracket(NamedTuple):
    """The bisection's bounds on the least weight that meets the goal, and the weight now tried."""

    weight: Array
    low: Array
    high: Array
    tried: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PenaltySteps:
    """Carlini and Wagner's Search: Adam on |delta|^2 + weight * max(-objective, 0).

    The descent is repeated from the clean image, to find the least weight that meets the goal.

    Attributes:
      steps: the most steps in each descent. One that stalls ends sooner.
      descents: how many weights are tried.
      first_weight: the first of them. It grows tenfold until one succeeds, and is then bisected.
      learning_rate: Adam's.
    """

    steps: Array | int
    descents: Array | int
    first_weight: Array | float
    learning_rate: Array | float

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts the first descent, at the clean image."""
        weights = jnp.array([self.first_weight, 0, jnp.inf], clean.dtype)
        bracket = _Bracket(weights[0], weights[1], weights[2], jnp.zeros((), int))
        return SearchState(jnp.zeros_like(clean), (_new_descent(clean), bracket))

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Takes one step of Adam or, if the descent has ended, starts one with the next weight."""
        descent, bracket = state.memory

        def loss(delta: Array) -> tuple[Array, Progress]:
            seen = query(delta)
            return jnp.sum(delta**2) + bracket.weight * jnp.maximum(-seen.value, 0), seen

        (value, seen), gradient = jax.value_and_grad(loss, has_aux=True)(state.delta)
        by_position = gradient * (1 - jnp.tanh(descent.position) ** 2) / 2
        direction, adam = _ADAM.update(by_position, descent.adam)
        # Adam's first steps move every pixel alike and overshoot, so their losses do not count.
        due = descent.taken % jnp.maximum(self.steps // _CHECKS, _CHECKS) == 0
        least = jnp.where(descent.taken > _CHECKS, jnp.minimum(value, descent.least_loss), jnp.inf)
        stalled = due & (least > 0.9999 * descent.checked_loss)
        ended = stalled | (descent.taken >= self.steps)
        descent = _Descent(
            descent.position - self.learning_rate * direction,
            adam,
            descent.taken + 1,
            least,
            jnp.where(due, least, descent.checked_loss),
            descent.succeeded | seen.reached,
        )
        memory = select(
            ended, (_new_descent(clean), _narrow(bracket, descent.succeeded)), (descent, bracket)
        )
        delta = project(ball, clean, (jnp.tanh(memory[0].position) + 1) / 2 - clean)
        return SearchState(delta, memory, memory[1].tried >= self.descents), seen


def _new_descent(clean: Array) -> _Descent:
    position, none = jnp.arctanh((2 * clean - 1) * 0.999999), jnp.array(jnp.inf, clean.dtype)
    return _Descent(
        position, _ADAM.init(position), jnp.zeros((), int), none, none, jnp.array(False)
    )


def _narrow(bracket: _Bracket, succeeded: Array) -> _Bracket:
    low = jnp.where(succeeded, bracket.low, bracket.weight)
    high = jnp.where(succeeded, bracket.weight, bracket.high)
    weight = jnp.where(jnp.isinf(high), 10 * low, (low + high) / 2)
    return _Bracket(weight, low, high, bracket.tried + 1)
