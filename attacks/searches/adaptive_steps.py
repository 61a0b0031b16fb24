"""APGD's search (Croce and Hein, 2020, Algorithm 1)."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import select

_MOMENTUM = 0.25
_RISES_NEEDED = 0.75  # The share of a period's steps that must gain, or the step is halved.
_FIRST_PERIOD, _PERIOD_CUT, _LEAST_PERIOD = 22, 3, 6  # In hundredths of all steps.


class _Point(NamedTuple):
    value: Array
    delta: Array
    gradient: Array


class _Period(NamedTuple):
    """The steps between two reviews of the step size."""

    length: Array
    end: Array
    step_size: Array
    best_before: Array
    just_halved: Array
    rises: Array


class _Memory(NamedTuple):
    taken: Array
    last_delta: Array
    last_value: Array
    best: _Point
    period: _Period


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AdaptiveSteps:
    """APGD's Search: steepest ascent with momentum, from a step of twice the radius.

    When progress stalls, it halves the step and returns to the best point so far.

    Attributes:
      steps: the length of a run, which sets when progress is reviewed.
    """

    steps: Array | int

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts at a random point on the ball's surface, clipped to a valid image."""
        direction = ball.sample(key, clean.shape)
        delta = project(ball, clean, direction * ball.radius / (ball.norm(direction) + 1e-12))
        lowest, none = jnp.array(-jnp.inf, clean.dtype), jnp.zeros((), int)
        length, step_size = self._share(_FIRST_PERIOD), jnp.asarray(2 * ball.radius, clean.dtype)
        period = _Period(length, length, step_size, lowest, jnp.array(True), none)
        return SearchState(
            delta, _Memory(none, delta, lowest, _Point(lowest, delta, delta), period)
        )

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries the gradient, reviews the step size if that is due, and moves."""
        (value, reached), gradient = jax.value_and_grad(query, has_aux=True)(state.delta)
        taken, last_delta, last_value, best, period = state.memory
        here = _Point(value, state.delta, gradient)
        best = select(value > best.value, here, best)
        period = period._replace(rises=period.rises + ((taken > 0) & (value > last_value)))
        due = taken == period.end
        period = select(due, self._review(period, best.value), period)
        _, delta, gradient = select(due & period.just_halved, best, here)
        plain = project(ball, clean, delta + period.step_size * ball.steepest(gradient))
        carried = jnp.where(taken > 0, _MOMENTUM, 0)
        moved = plain + carried * (2 * delta - last_delta - plain)
        memory = _Memory(taken + 1, delta, value, best, period)
        return SearchState(project(ball, clean, moved), memory), Progress(value, reached)

    def _review(self, period: _Period, best: Array) -> _Period:
        stalled = ~period.just_halved & (best <= period.best_before)
        halve = stalled | (period.rises <= _RISES_NEEDED * period.length)
        length = jnp.maximum(period.length - self._share(_PERIOD_CUT), self._share(_LEAST_PERIOD))
        step_size = period.step_size / (1 + halve)
        return _Period(length, period.end + length, step_size, best, halve, jnp.zeros((), int))

    def _share(self, hundredths: int) -> Array:
        return jnp.maximum(jnp.asarray(self.steps, int) * hundredths // 100, 1)
