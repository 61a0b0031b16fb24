"""Norm balls: the perturbations that an attacker may add to one image."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

import threefry

_LEVELS = 255
_SLACK = 1e-4  # In levels: 8/255 times 255 must count as 8, however it was rounded.


class Ball(Protocol):
    """The perturbations [H, W, C] of one image whose norm is at most a radius."""

    @property
    def radius(self) -> Array | float:
        """The budget, for pixels in [0, 1]."""
        ...

    def norm(self, delta: Array) -> Array:
        """The size of `delta` in the ball's norm."""
        ...

    def project(self, delta: Array) -> Array:
        """The nearest perturbation inside the ball."""

    def steepest(self, gradient: Array) -> Array:
        """The step of norm 1 that gains most along `gradient`."""

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """A perturbation drawn uniformly from the ball."""

    def snap(self, delta: Array) -> Array:
        """A nearby perturbation in whole 8-bit levels that is still inside the ball."""


class LinfBall(NamedTuple):
    """The Ball in which no pixel's channel changes by more than `radius`."""

    radius: Array | float

    def norm(self, delta: Array) -> Array:
        """The largest magnitude in `delta`."""
        return jnp.abs(delta).max()

    def project(self, delta: Array) -> Array:
        """`delta` with each entry clipped to the radius."""
        return jnp.clip(delta, jnp.negative(self.radius), self.radius)

    def steepest(self, gradient: Array) -> Array:
        """The sign of `gradient`."""
        return jnp.sign(gradient)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """A perturbation drawn uniformly from the ball."""
        return self.radius * threefry.uniform(key, shape, minval=-1.0)

    def snap(self, delta: Array) -> Array:
        """`delta` rounded to the nearest whole 8-bit levels inside the ball."""
        most = jnp.floor(self.radius * _LEVELS + _SLACK)
        return jnp.clip(jnp.round(delta * _LEVELS), -most, most) / _LEVELS


class L2Ball(NamedTuple):
    """The Ball of perturbations whose Euclidean length is at most `radius`."""

    radius: Array | float

    def norm(self, delta: Array) -> Array:
        """The Euclidean length of `delta`, over all its entries."""
        return jnp.linalg.vector_norm(delta)

    def project(self, delta: Array) -> Array:
        """`delta`, scaled down to the radius if it is longer."""
        outside = self.norm(delta) > self.radius
        return jnp.where(outside, self.radius * self.steepest(delta), delta)

    def steepest(self, gradient: Array) -> Array:
        """`gradient` scaled to length 1, or zero if it is zero."""
        norm = self.norm(gradient)
        return gradient / jnp.where(norm > 0, norm, 1.0)

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """A perturbation drawn uniformly from the ball."""
        direction_key, length_key = threefry.split(key)
        direction = self.steepest(threefry.normal(direction_key, shape))
        return self.radius * threefry.uniform(length_key) ** (1 / direction.size) * direction

    def snap(self, delta: Array) -> Array:
        """`delta` in whole 8-bit levels, rounded toward zero as far as the ball requires."""

        # The nearest level could leave the ball, so take the least bias toward zero that does not.
        def rounded(offset: Array) -> Array:
            return jnp.sign(delta) * jnp.floor(jnp.abs(delta) * _LEVELS + offset) / _LEVELS

        offsets = jnp.linspace(_SLACK, 0.5, 8)
        inside = jax.vmap(lambda offset: self.norm(rounded(offset)))(offsets) <= self.radius
        return rounded(jnp.max(offsets, where=inside, initial=_SLACK))


class MaskedBall(NamedTuple):
    """The part of another Ball that changes only some pixels. With a radius of 1, it is a patch.

    Attributes:
      ball: the budget inside the mask.
      mask: [H, W, 1] or [H, W, C], true where an image may change.
    """

    ball: Ball
    mask: Array

    @property
    def radius(self) -> Array | float:
        """The radius of `ball`."""
        return self.ball.radius

    def norm(self, delta: Array) -> Array:
        """The size of `delta` in the norm of `ball`."""
        return self.ball.norm(delta)

    def project(self, delta: Array) -> Array:
        """The masked `delta`, projected into `ball`."""
        return self.ball.project(self._masked(delta))

    def steepest(self, gradient: Array) -> Array:
        """The steepest step for the masked `gradient`, so that none of its length is wasted."""
        return self.ball.steepest(self._masked(gradient))

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        """A perturbation drawn from `ball`, and masked."""
        return self._masked(self.ball.sample(key, shape))

    def snap(self, delta: Array) -> Array:
        """The masked `delta` in whole 8-bit levels."""
        return self.ball.snap(self._masked(delta))

    def _masked(self, values: Array) -> Array:
        if self.mask.shape not in (values.shape, (*values.shape[:2], 1)):
            raise ValueError(f"the mask is {self.mask.shape}, but an image is {values.shape}")
        return jnp.where(self.mask, values, 0)


def project(ball: Ball, clean: Array, delta: Array) -> Array:
    """Projects `delta` into the ball, and clips it so that `clean + delta` stays in [0, 1]."""
    return jnp.clip(ball.project(delta), -clean, 1 - clean)
