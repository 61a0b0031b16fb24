"""Projected steepest ascent: FGSM, PGD and their kin."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array

import threefry
from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import STATIC


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GradientSteps:
    """The Search of FGSM and PGD: projected steps along the ball's steepest direction.

    Attributes:
      step_size: the first step's length, in the ball's norm.
      random_start: whether to start at a uniform point in the ball, and not at the clean image.
      transform: an optax transform that is applied to the gradient first, such as `momentum`.
      jitter: the standard deviation of Gaussian noise on the start.
      shrink: each step's length over that of the one before.
    """

    step_size: Array | float
    random_start: bool = dataclasses.field(default=False, metadata=STATIC)
    transform: optax.GradientTransformation = dataclasses.field(
        default=optax.identity(), metadata=STATIC
    )
    jitter: float = dataclasses.field(default=0.0, metadata=STATIC)
    shrink: Array | float = 1.0

    def start(self, key: Array, ball: Ball, clean: Array) -> SearchState:
        """Starts at the clean image or a random point, plus any jitter."""
        delta = ball.sample(key, clean.shape) if self.random_start else jnp.zeros_like(clean)
        if self.jitter:
            delta += self.jitter * threefry.normal(threefry.fold_in(key, 1), clean.shape)
        memory = (jnp.asarray(self.step_size, clean.dtype), self.transform.init(delta))
        return SearchState(project(ball, clean, delta), memory)

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        """Queries the gradient, takes one step, and projects it into the ball."""
        (value, reached), gradient = jax.value_and_grad(query, has_aux=True)(state.delta)
        step_size, history = state.memory
        ascent, history = self.transform.update(gradient, history)
        delta = project(ball, clean, state.delta + step_size * self.direction(ball, ascent))
        return SearchState(delta, (step_size * self.shrink, history)), Progress(value, reached)

    def direction(self, ball: Ball, ascent: Array) -> Array:
        """The step of length 1 for the transformed gradient `ascent`: the ball's steepest."""
        return ball.steepest(ascent)


# A transform is compared by identity, so a new one for each attack would compile each anew.
@functools.cache
def momentum(decay: float, normalised: bool = False) -> optax.GradientTransformation:
    """The optax transform that adds each gradient to `decay` times the sum so far.

    If `normalised`, each is first scaled to a mean magnitude of 1, as in MI-FGSM.
    """

    def normalise(gradient: Array, _: object) -> Array:
        return gradient / jnp.maximum(jnp.abs(gradient).mean(), jnp.finfo(gradient.dtype).tiny)

    first = optax.stateless(normalise) if normalised else optax.identity()
    return optax.chain(first, optax.trace(decay))
