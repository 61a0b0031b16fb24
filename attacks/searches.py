"""How an attack moves through the ball, one image and one query at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import optax
from jax import Array

from attacks.balls import Ball, project
from attacks.objectives import Progress

Query = Callable[[Array], Progress]
"""The objective as a differentiable function of the perturbation."""


class SearchState(NamedTuple):
    delta: Array  # The perturbation that the next step queries.
    memory: Any


class Search(Protocol):
    """A pytree with these two methods."""

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """The state before the first query."""

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries `state.delta` once. Returns the next state and that query's answer."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GradientSteps:
    """Projected steepest ascent. `transform` reshapes the gradient first, as momentum does."""

    step_size: Array | float
    random_start: bool = dataclasses.field(default=False, metadata={"static": True})
    transform: optax.GradientTransformation = dataclasses.field(
        default=optax.identity(), metadata={"static": True}
    )

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        delta = ball.sample(key, clean.shape) if self.random_start else jnp.zeros_like(clean)
        return SearchState(project(ball, clean, delta), self.transform.init(delta))

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        (value, reached), gradient = jax.value_and_grad(query, has_aux=True)(state.delta)
        ascent, memory = self.transform.update(gradient, state.memory)
        delta = state.delta + self.step_size * ball.steepest(ascent)
        return SearchState(project(ball, clean, delta), memory), Progress(value, reached)
