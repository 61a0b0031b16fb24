"""Confidence boundaries: the thresholds on each layer's score, and the early-exit rule."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from qes.checks import AnyArray, check_range, check_scores

PAPER_PERCENTILES = (92.0, 30.0, 5.0)
"""RobustEdge's K, L and U: the boundaries are the percentiles K - L, K and K + U."""

_RATES_TRIED = 1023
# For a requested rate, the natural images that an early layer flags, and those that it flags or
# leaves open, as multiples of the share above the middle boundary.
_FLAGGED_EARLY, _NOT_PASSED_EARLY = 1 / 8, 2.0


class Boundaries(NamedTuple):
    """Three thresholds on each layer's score, set at percentiles of natural images' scores.

    Attributes:
      lower: [layers]. A layer before the last passes an image that scores below this.
      middle: [layers]. The last layer flags an image that scores above this, and passes the rest.
      upper: [layers]. A layer before the last flags an image that scores above this.
    """

    lower: Array
    middle: Array
    upper: Array

    @property
    def span(self) -> Array:
        """The distance from lower to upper, [layers], kept above 0 so that it can divide."""
        return jnp.maximum(self.upper - self.lower, 1e-12)

    def leaves_open(self, scores: Array) -> Array:
        """Whether each of `scores` [..., layers] is undecided: from lower to upper, inclusive."""
        return (self.lower <= scores) & (scores <= self.upper)


class Detection(NamedTuple):
    """A detector's verdict on each of N images.

    Attributes:
      score: [N], the exit layer's score less its middle boundary, in units of `Boundaries.span`.
        It is comparable across exits, and above 0 exactly for a flagged image.
      adversarial: [N], whether the image is flagged.
      exit_layer: [N], the layer that decided, counted from 1.
    """

    score: Array
    adversarial: Array
    exit_layer: Array


def decide(boundaries: Boundaries, scores: AnyArray) -> Detection:
    """Applies the early-exit rule to `scores` [N, layers].

    An image exits at the first layer whose score is outside the lower and upper boundaries, or else
    at the last. Its scores after that layer do not matter.
    """
    check_scores(scores, 2)
    chex.assert_equal_shape([boundaries.middle, scores], dims=-1)
    return _decide(boundaries, scores)


@jax.jit
def _decide(boundaries: Boundaries, scores: Array) -> Detection:
    exit_index = jnp.argmin(boundaries.leaves_open(scores).at[:, -1].set(False), axis=1)
    distances = (scores - boundaries.middle) / boundaries.span
    distance = jnp.take_along_axis(distances, exit_index[:, None], axis=1)[:, 0]
    return Detection(distance, distance > 0, exit_index + 1)


def distance_from_passing(boundaries: Boundaries, scores: Array) -> Array:
    """How far one image's `scores` [layers] are from the nearest exit that would pass it.

    The distance is in units of `Boundaries.span`. It is negative for an image that passes, and
    unlike `decide` it has a useful gradient.
    """
    lower, middle, upper = boundaries
    to_pass = (scores - lower.at[-1].set(middle[-1])) / boundaries.span
    to_go_on = (scores - upper) / boundaries.span
    by_exit = [jnp.append(to_go_on[:index], to_pass[index]).max() for index in range(len(scores))]
    return jnp.stack(by_exit).min()


def fit_boundaries(
    natural_scores: AnyArray,
    percentile: Array | float = PAPER_PERCENTILES[0],
    below: Array | float = PAPER_PERCENTILES[1],
    above: Array | float = PAPER_PERCENTILES[2],
) -> Boundaries:
    """Sets each layer's boundaries at percentiles of natural images' scores, as RobustEdge does.

    Args:
      natural_scores: [N, layers], from `layer_scores`.
      percentile: the paper's K, the percentile of the middle boundary, from 0 to 100.
      below: its L. The lower boundary is at the percentile K - L.
      above: its U. The upper boundary is at the percentile K + U.
    """
    check_scores(natural_scores, 2)
    for name, value in {"percentile": percentile, "below": below, "above": above}.items():
        check_range(name, value, 0, 100)
    return _at_percentiles(natural_scores, percentile, below, above)


@jax.jit
def _at_percentiles(
    natural_scores: Array, percentile: Array, below: Array, above: Array
) -> Boundaries:
    ranks = jnp.clip(jnp.array([percentile - below, percentile, percentile + above]), 0, 100)
    return Boundaries(*jnp.percentile(natural_scores, ranks, axis=0))


def fit_to_rate(natural_scores: AnyArray, false_positive_rate: Array | float) -> Boundaries:
    """Searches for the boundaries that flag a given share of natural images, over all exits.

    Each candidate leaves a share t of a layer's scores above the middle boundary, 2t above the
    lower and t/8 above the upper. The one whose rate is nearest to the request is returned.

    Args:
      natural_scores: [N, layers], from `layer_scores`.
      false_positive_rate: the share to flag, from 0 to 1.
    """
    check_scores(natural_scores, 2)
    check_range("false_positive_rate", false_positive_rate, 0, 1)
    return _at_rate(natural_scores, false_positive_rate)


@jax.jit
def _at_rate(natural_scores: Array, false_positive_rate: Array) -> Boundaries:
    shares = false_positive_rate * jnp.geomspace(1 / 4, 64, _RATES_TRIED)
    tails = jnp.outer(shares, jnp.array([_NOT_PASSED_EARLY, 1, _FLAGGED_EARLY]))
    tried = jnp.quantile(natural_scores, jnp.clip(1 - tails.ravel(), 0, 1), axis=0)
    tried = tried.reshape(*tails.shape, -1)
    rates = jax.lax.map(lambda b: decide(Boundaries(*b), natural_scores).adversarial.mean(), tried)
    return Boundaries(*tried[jnp.abs(rates - false_positive_rate).argmin()])
