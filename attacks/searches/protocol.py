"""What every search is."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from attacks.balls import Ball
from attacks.objectives import Progress

Query = Callable[[Array], Progress]
"""The objective as a differentiable function of the perturbation."""


class SearchState(NamedTuple):
    delta: Array  # The perturbation that the next step queries.
    memory: Any
    exhausted: Array | bool = False  # The search has nothing more to try.


class Search(Protocol):
    """A pytree with these two methods."""

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """The state before the first query."""

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries `state.delta` once. Returns the next state and that query's answer."""
