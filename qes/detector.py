"""A trained detector, and detection with early exit."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from qes.architecture import Architecture
from qes.boundaries import Boundaries, Detection, decide, distance_from_passing
from qes.layers import Layer, for_each, scores_of

_MOST_TERMS_TO_WRITE_OUT = 216  # d1's first layer. More take too long to compile.


class Detector(NamedTuple):
    layers: tuple[Layer, ...]
    boundaries: Boundaries

    @property
    def architecture(self) -> Architecture:
        first = self.layers[0]
        channels = (first.kernel.shape[2], *(len(layer.bias) for layer in self.layers))
        return Architecture(channels, len(first.kernel), first.padded, first.head is not None)

    @property
    def bits(self) -> int:
        return int(self.layers[0].bits)


@jax.jit
def detect(detector: Detector, images: Array) -> Detection:
    """Judges `images` [N, H, W, C]. A layer runs only on those that the ones before left open.

    A GPU runs every layer for a whole batch instead, which is faster there than a branch for each
    image, and decides the same.
    """
    chex.assert_rank(images, 4)
    if not jnp.issubdtype(images.dtype, jnp.floating):
        raise ValueError(f"images must be floats in [0, 1], not {images.dtype}")
    layers, boundaries = detector

    # Most images leave at the first layer, so it is scored first and run in full only for the rest.
    is_small = layers[0].kernel.size <= _MOST_TERMS_TO_WRITE_OUT
    first_score = layers[0].scorer() if is_small and jax.default_backend() == "cpu" else None

    def scores_from(index: int, signal: Array, scores: Array) -> Array:
        layer = layers[index]
        if index == 0 and first_score:
            score, outputs = first_score(signal), None
        else:
            outputs = layer(signal)
            score = layer.score(outputs)
        scores = scores.at[index].set(score)
        if index == len(layers) - 1:
            return scores
        return jax.lax.cond(
            boundaries.leaves_open(scores)[index],
            lambda: scores_from(index + 1, layer(signal) if outputs is None else outputs, scores),
            lambda: scores,
        )

    blank = jnp.zeros(len(layers))
    return decide(boundaries, for_each(lambda image: scores_from(0, image, blank), images))


def suspicion(detector: Detector, image: Array) -> Array:
    """Negative if `image` [H, W, C] passes. Its gradient crosses the quantisers and every exit."""
    return distance_from_passing(detector.boundaries, scores_of(detector.layers, image))
