"""Gradient steps that can leave most pixels alone."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from attacks.balls import Ball
from attacks.searches.gradient_steps import GradientSteps


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FocusedSteps(GradientSteps):
    """GradientSteps in which a pixel moves further the larger its gradient is.

    A sign step moves every pixel by a level at once, which is noise that a detector sees. Short
    focused steps add up to a whole level only in the pixels that matter most.

    Attributes:
      focus: the power of the gradient's magnitude by which a pixel moves. `step_size` is then the
        root mean square of a step. At 0, a step is that of GradientSteps.
    """

    focus: Array | float = 0.0

    def direction(self, ball: Ball, ascent: Array) -> Array:
        """`ascent` with its magnitudes raised to `focus`, scaled to a root mean square of 1."""
        tiny = jnp.finfo(ascent.dtype).tiny
        sizes = (jnp.abs(ascent) / jnp.maximum(jnp.abs(ascent).max(), tiny)) ** self.focus
        focused = jnp.sign(ascent) * sizes / jnp.maximum(jnp.sqrt(jnp.mean(sizes**2)), tiny)
        return jnp.where(self.focus > 0, focused, ball.steepest(ascent))
