"""The Square attack's search (Andriushchenko et al., 2020), which needs no gradient."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import select

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # Of the area, in 10,000 queries.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RandomSquares:
    """Square's Search: repaints ever smaller random squares, and keeps those that gain.

    Attributes:
      steps: the length of a run, over which the schedule of sizes is stretched.
      first_area: the first squares' area, as a share of the image's.
    """

    steps: Array | int
    first_area: Array | float = 0.8

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts with random vertical stripes at the full budget."""
        stripes = jax.random.rademacher(key, clean.shape[1:], clean.dtype)
        delta = project(ball, clean, jnp.broadcast_to(ball.radius * stripes, clean.shape))
        return SearchState(delta, (jnp.zeros((), int), jnp.array(-jnp.inf, clean.dtype), delta))

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries the current perturbation, and paints a new square on the best so far."""
        seen, (taken, best_value, best) = query(state.delta), state.memory
        best_value, best = select(
            seen.value > best_value, (seen.value, state.delta), (best_value, best)
        )
        draws = jax.random.uniform(key, (3 + clean.shape[-1],))
        window, signs = self._window(draws[:2], taken, clean), jnp.where(draws[3:] < 0.5, -1, 1)
        # A square that would change nothing gets another colour, or its query would be wasted.
        unchanged = jnp.all(best * signs >= 0, where=window)
        channel = jnp.arange(len(signs)) == (draws[2] * len(signs)).astype(int)
        signs = jnp.where(unchanged & channel, -signs, signs)
        delta = project(ball, clean, jnp.where(window, ball.radius * signs, best))
        return SearchState(delta, (taken + 1, best_value, best)), seen

    def _window(self, corner: Array, taken: Array, clean: Array) -> Array:
        height, width, _ = clean.shape
        halvings = jnp.sum(taken * (10_000 / self.steps) > jnp.array(_HALVINGS))
        side = jnp.round(jnp.sqrt(self.first_area * 0.5**halvings * height * width))
        side = jnp.clip(side, 1, min(height, width))
        rows, columns = (
            jnp.arange(length) - jnp.floor(at * (length - side + 1))
            for at, length in zip(corner, (height, width), strict=True)
        )
        return (((rows >= 0) & (rows < side))[:, None] & (columns >= 0) & (columns < side))[
            ..., None
        ]
