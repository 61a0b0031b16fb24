"""A search for an attacker who learns nothing from a failure."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

import threefry
from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import STATIC

_SMALL_SIDE = 32


def random_signs(key: Array, clean: Array) -> Array:
    """A pattern for `Guesses`: 1 or -1 at random, in the shape of `clean`."""
    return threefry.rademacher(key, clean.shape, dtype=clean.dtype)


def random_waves(key: Array, clean: Array) -> Array:
    """A pattern for `Guesses`: fine, mostly grey stripes at a random angle, shaped like `clean`.

    Every window of the image then excites the same filters, where those of noise cancel out. The
    stripes are 2 or 3 pixels apart on a side of 32, and 4 to 16 on one of 224.
    """
    frequency, angle, phase, colour, *offsets = threefry.uniform(key, (4 + clean.shape[-1],))
    rows, columns, _ = jnp.indices(clean.shape, sparse=True)
    across = rows * jnp.sin(jnp.pi * angle) + columns * jnp.cos(jnp.pi * angle)
    phase = phase + 0.3 * colour * jnp.stack(offsets)
    smaller = min(1, _SMALL_SIDE / min(clean.shape[:2]))
    least, most = 0.3 * smaller**0.8, 0.55 * smaller**0.4  # Cycles a pixel.
    return jnp.sin(2 * jnp.pi * ((least + (most - least) * frequency) * across + phase))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Guesses:
    """A Search that tries the clean image, and then independent random perturbations.

    Attributes:
      pattern: from (key, clean image) to a direction, which is followed to the ball's surface.
    """

    pattern: Callable[[Array, Array], Array] = dataclasses.field(metadata=STATIC)

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts at the clean image."""
        return SearchState(jnp.zeros_like(clean), None)

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries the current guess, without a gradient, and draws the next."""
        guess = ball.radius * ball.steepest(self.pattern(key, clean))
        return SearchState(project(ball, clean, guess), None), query(state.delta)
