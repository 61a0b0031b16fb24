"""Confidence boundaries: how they are fitted, and what they decide."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

PAPER_PERCENTILES = (92.0, 30.0, 5.0)
"""K, L and U."""

_RATES_TRIED = 1023
# For a requested rate, the natural images that an early layer flags, and those that it flags or
# leaves open, as multiples of the share above the middle boundary.
_FLAGGED_EARLY, _NOT_PASSED_EARLY = 1 / 8, 2.0


class Boundaries(NamedTuple):
    """Percentiles of each layer's natural scores, [layers] each."""

    lower: Array  # An early layer passes an image below this,
    middle: Array  # the last layer flags one above this,
    upper: Array  # and an early layer flags one above this.

    @property
    def span(self) -> Array:
        return jnp.maximum(self.upper - self.lower, 1e-12)

    def leaves_open(self, scores: Array) -> Array:
        """Whether each layer would hand the image on, were it not the last."""
        return (self.lower <= scores) & (scores <= self.upper)


class Detection(NamedTuple):
    score: Array  # Comparable across exits: above 0 exactly for a flagged image.
    adversarial: Array
    exit_layer: Array  # Counted from 1.


@jax.jit
def decide(boundaries: Boundaries, scores: Array) -> Detection:
    """The early-exit rule on `scores` [N, layers]. Those after an image's exit are not read."""
    exit_index = jnp.argmin(boundaries.leaves_open(scores).at[:, -1].set(False), axis=1)
    distances = (scores - boundaries.middle) / boundaries.span
    distance = jnp.take_along_axis(distances, exit_index[:, None], axis=1)[:, 0]
    return Detection(distance, distance > 0, exit_index + 1)


def distance_from_passing(boundaries: Boundaries, scores: Array) -> Array:
    """How far one image's `scores` [layers] are from the nearest exit that passes it, in spans.

    It is negative for an image that passes, and unlike `decide` it has a useful gradient.
    """
    lower, middle, upper = boundaries
    to_pass = (scores - lower.at[-1].set(middle[-1])) / boundaries.span
    to_go_on = (scores - upper) / boundaries.span
    by_exit = [jnp.append(to_go_on[:index], to_pass[index]).max() for index in range(len(scores))]
    return jnp.stack(by_exit).min()


@jax.jit
def fit_boundaries(
    natural_scores: Array,
    percentile: Array | float = PAPER_PERCENTILES[0],
    below: Array | float = PAPER_PERCENTILES[1],
    above: Array | float = PAPER_PERCENTILES[2],
) -> Boundaries:
    """From the `layer_scores` of natural images. The three numbers are the paper's K, L and U."""
    ranks = jnp.clip(jnp.array([percentile - below, percentile, percentile + above]), 0, 100)
    return Boundaries(*jnp.percentile(natural_scores, ranks, axis=0))


@jax.jit
def fit_to_rate(natural_scores: Array, false_positive_rate: Array | float) -> Boundaries:
    """The boundaries that, over all exits together, flag this share of the natural images."""
    shares = false_positive_rate * jnp.geomspace(1 / 4, 64, _RATES_TRIED)
    tails = jnp.outer(shares, jnp.array([_NOT_PASSED_EARLY, 1, _FLAGGED_EARLY]))
    tried = jnp.quantile(natural_scores, jnp.clip(1 - tails.ravel(), 0, 1), axis=0)
    tried = tried.reshape(*tails.shape, -1)
    rates = jax.lax.map(lambda b: decide(Boundaries(*b), natural_scores).adversarial.mean(), tried)
    return Boundaries(*tried[jnp.abs(rates - false_positive_rate).argmin()])
