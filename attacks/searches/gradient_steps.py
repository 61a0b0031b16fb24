"""Projected steepest ascent: FGSM, PGD and their kin."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jax import Array

from attacks.balls import Ball, project
from attacks.objectives import Progress
from attacks.searches.protocol import Query, SearchState
from attacks.trees import STATIC


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GradientSteps:
    """Steps of one length along the ball's steepest direction.

    Attributes:
      transform: reshapes the gradient first, as momentum does.
      jitter: the deviation of Gaussian noise on the start.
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
        delta = ball.sample(key, clean.shape) if self.random_start else jnp.zeros_like(clean)
        if self.jitter:
            delta += self.jitter * jax.random.normal(jax.random.fold_in(key, 1), clean.shape)
        memory = (jnp.asarray(self.step_size, clean.dtype), self.transform.init(delta))
        return SearchState(project(ball, clean, delta), memory)

    def step(
        self, key: Array, query: Query, ball: Ball, clean: Array, state: SearchState
    ) -> tuple[SearchState, Progress]:
        (value, reached), gradient = jax.value_and_grad(query, has_aux=True)(state.delta)
        step_size, history = state.memory
        ascent, history = self.transform.update(gradient, history)
        delta = project(ball, clean, state.delta + step_size * ball.steepest(ascent))
        return SearchState(delta, (step_size * self.shrink, history)), Progress(value, reached)


# A transform is compared by identity, so a new one for each attack would compile each anew.
@functools.cache
def momentum(decay: float, normalised: bool = False) -> optax.GradientTransformation:
    """A decaying sum of gradients. MI-FGSM's are `normalised` to a mean magnitude of 1."""

    def normalise(gradient: Array, _: object) -> Array:
        return gradient / jnp.maximum(jnp.abs(gradient).mean(), jnp.finfo(gradient.dtype).tiny)

    first = optax.stateless(normalise) if normalised else optax.identity()
    return optax.chain(first, optax.trace(decay))
