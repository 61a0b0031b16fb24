"""FAB's search for the nearest point of a decision boundary (Croce and Hein, 2020)."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState

_NEWTON_STEPS = 5


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BoundarySteps:
    """FAB's Search: steps onto the plane where the objective's linear approximation is 0.

    The paper backs off from a success and then takes a new gradient. Here the success's own
    gradient serves, so that a step is one query.

    Attributes:
      most_lean: the largest weight of the step from the clean image, beside the one from the
        current point.
      overshoot: a step's length, as a multiple of the distance to the plane.
      back_off: the factor by which a successful perturbation shrinks before the next step.
    """

    most_lean: Array | float = 0.1
    overshoot: Array | float = 1.05
    back_off: Array | float = 0.9

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts at the clean image."""
        return SearchState(jnp.zeros_like(clean), None)

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries the gradient, and moves just past the boundary that it predicts."""
        (value, reached), gradient = jax.value_and_grad(query, has_aux=True)(state.delta)

        def to_plane(delta: Array) -> tuple[Array, Array]:
            height = value + jnp.sum(gradient * (delta - state.delta))
            move = shortest_move(ball, clean + delta, gradient, -height)
            return delta + self.overshoot * move, ball.norm(move) + 1e-8

        here = jnp.where(reached, self.back_off, 1) * state.delta
        (from_here, near), (from_clean, far) = to_plane(here), to_plane(jnp.zeros_like(here))
        lean = jnp.minimum(near / (near + far), self.most_lean)
        delta = project(ball, clean, (1 - lean) * from_here + lean * from_clean)
        return SearchState(delta, None), Progress(value, reached)


def shortest_move(ball: Ball, image: Array, gradient: Array, gain: Array) -> Array:
    """The least move in the ball's norm whose dot product with `gradient` is `gain`.

    The moved `image` stays in [0, 1]. The gain is concave and piecewise linear in the move's
    length, so Newton's method needs no sort.
    """
    direction = jnp.sign(gain) * ball.steepest(gradient)

    def move(length: Array) -> Array:
        return jnp.clip(length * direction, -image, 1 - image)

    length = jnp.zeros(())
    for _ in range(_NEWTON_STEPS):
        moved = move(length)
        slope = jnp.sum(gradient * direction, where=moved == length * direction)
        missing = gain - jnp.sum(gradient * moved)
        length += jnp.where(slope == 0, 0, missing / slope)
    return move(length)
