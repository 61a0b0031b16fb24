"""Confidence boundaries, and detection with early exit."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from qes.layers import Layer, chunk_size, score


class Boundaries(NamedTuple):
    """Percentiles of each layer's natural scores, [layers] each."""

    lower: Array  # An early layer passes an image below this,
    middle: Array  # the last layer flags one above this,
    upper: Array  # and an early layer flags one above this.


class Detector(NamedTuple):
    layers: tuple[Layer, ...]
    boundaries: Boundaries


class Detection(NamedTuple):
    score: Array  # Comparable across exits: above 0 exactly for a flagged image.
    adversarial: Array
    exit_layer: Array  # Counted from 1.


@jax.jit
def fit_boundaries(
    natural_scores: Array,
    percentile: Array | float = 92.0,
    below: Array | float = 30.0,
    above: Array | float = 5.0,
) -> Boundaries:
    """From the `layer_scores` of natural images. The three numbers are the paper's K, L and U."""
    ranks = jnp.array([percentile - below, percentile, percentile + above])
    return Boundaries(*jnp.percentile(natural_scores, ranks, axis=0))


@jax.jit
def detect(detector: Detector, images: Array) -> Detection:
    """Judges `images` [N, H, W, C]. A layer runs only on those that the ones before left open."""
    chex.assert_rank(images, 4)
    count, depth = len(images), len(detector.layers)
    signals, undecided = images, jnp.ones(count, bool)
    distance, exit_layer = jnp.zeros(count), jnp.zeros(count, int)
    for index, layer in enumerate(detector.layers):
        lower, middle, upper = (boundary[index] for boundary in detector.boundaries)
        is_last = index == depth - 1
        signals, scores = _run_where(layer, signals, undecided, keep_outputs=not is_last)
        exits = undecided & (is_last | (scores < lower) | (scores > upper))
        distance = jnp.where(exits, (scores - middle) / jnp.maximum(upper - lower, 1e-12), distance)
        exit_layer = jnp.where(exits, index + 1, exit_layer)
        undecided &= ~exits
    return Detection(distance, distance > 0, exit_layer)


def _run_where(
    layer: Layer, inputs: Array, wanted: Array, keep_outputs: bool
) -> tuple[Array, Array]:
    """The layer's outputs and scores for the wanted images, and zeros for the others."""
    count = len(inputs)
    chunk = min(count, chunk_size())
    (queue,) = jnp.nonzero(wanted, size=count + chunk, fill_value=count)
    channels = len(layer.bias) if keep_outputs else 0

    def run_chunk(index: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        rows = jax.lax.dynamic_slice_in_dim(queue, index * chunk, chunk)
        outputs = layer(inputs[rows])
        return (
            results[0].at[rows].set(outputs[..., :channels], mode="drop"),
            results[1].at[rows].set(score(outputs), mode="drop"),
        )

    blank = (jnp.zeros((*inputs.shape[:-1], channels)), jnp.zeros(count))
    return jax.lax.fori_loop(0, -(-wanted.sum() // chunk), run_chunk, blank)
