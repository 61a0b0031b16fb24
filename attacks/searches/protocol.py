"""The interface that every search implements."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array

from attacks.balls import Ball
from attacks.objectives import Progress

Query = Callable[[Array], Progress]
"""The objective as a differentiable function of the perturbation."""


class SearchState(NamedTuple):
    """What a search carries from one step to the next, for one image.

    Attributes:
      delta: [H, W, C], the perturbation that the next step queries.
      memory: any pytree that the search needs.
      exhausted: whether it has nothing more to try, which ends the run.
    """

    delta: Array
    memory: Any
    exhausted: Array | bool = False


class Search(Protocol):
    """A way to choose one image's perturbations, query by query: a pytree with these methods."""

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """The state before the first query, for the image `clean` [H, W, C]."""

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries `state.delta` once. Returns the next state and that query's answer."""
