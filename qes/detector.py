"""A trained detector, and detection with early exit."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from qes.architecture import Architecture
from qes.boundaries import Boundaries, Detection, decide, distance_from_passing
from qes.checks import AnyArray, check_range
from qes.convolution import as_rows
from qes.layers import Layer, architecture_of, for_each, scores_of

_MOST_TERMS_TO_WRITE_OUT = 270  # lite10's. More take too long to compile.


class Detector(NamedTuple):
    """Trained layers, with the boundaries that turn their scores into decisions."""

    layers: tuple[Layer, ...]
    boundaries: Boundaries

    @property
    def architecture(self) -> Architecture:
        """The shape that the layers have."""
        return architecture_of(self.layers)

    @property
    def bits(self) -> int:
        """The bit width of weights and activations. It cannot be read under `jit`."""
        return int(self.layers[0].bits)


def detect(detector: Detector, images: AnyArray, sizes: Array | None = None) -> Detection:
    """Decides for each image whether it is adversarial, with early exit.

    On a CPU, a layer runs only on the images that those before it left undecided. A GPU runs every
    layer for a whole batch, which is faster there than a branch for each image, and decides the
    same.

    Args:
      detector: the layers and their boundaries.
      images: [N, H, W, C], floats in [0, 1].
      sizes: [N, 2], the height and width of a smaller picture at the top left of each image, whose
        other pixels are zero. This lets pictures of many sizes share one compilation.
    """
    detector.architecture.check(images)
    if sizes is not None:
        chex.assert_shape(sizes, (len(images), 2))
        for name, axis in (("heights", 0), ("widths", 1)):
            check_range(name, sizes[:, axis], 1, images.shape[1 + axis])
    return _detect(detector, images, sizes)


@jax.jit
def _detect(detector: Detector, images: Array, sizes: Array | None) -> Detection:
    layers, boundaries = detector

    # Most images leave at the first layer, so it is scored first and run in full only for the rest.
    is_small = layers[0].kernel.size <= _MOST_TERMS_TO_WRITE_OUT
    fused = is_small and sizes is None and jax.default_backend() == "cpu"
    first_score = layers[0].scorer() if fused else None

    def scores_from(index: int, signal: Array, margins: Array | None, scores: Array) -> Array:
        layer = layers[index]
        if index == 0 and first_score:
            score, outputs = first_score(signal), None
        else:
            outputs, share = _without_margins(layer(signal), margins)
            score = layer.score(outputs) / share
        scores = scores.at[index].set(score)
        if index == len(layers) - 1:
            return scores

        def go_on() -> Array:
            onward = layer(signal) if outputs is None else outputs
            return scores_from(index + 1, onward, margins, scores)

        return jax.lax.cond(boundaries.leaves_open(scores)[index], go_on, lambda: scores)

    def scores_for(image: Array, size: Array | None) -> Array:
        margins = None if size is None else jnp.array(image.shape[:2]) - size
        return scores_from(0, image, margins, jnp.zeros(len(layers)))

    return decide(boundaries, for_each(scores_for, images, sizes))


def _without_margins(outputs: Array, margins: Array | None) -> tuple[Array, Array | float]:
    """Zeroes the last `margins` rows and columns of [H, W, C]. Also returns the share left."""
    if margins is None:
        return outputs, 1.0
    rows, columns = (jnp.arange(n) < n - margins[i] for i, n in enumerate(outputs.shape[:2]))
    inside = rows[:, None] & jnp.repeat(columns, outputs.shape[-1])
    kept = jnp.where(inside, as_rows(outputs), 0).reshape(outputs.shape)
    return kept, rows.mean() * columns.mean()


def suspicion(detector: Detector, image: Array) -> Array:
    """How far `image` [H, W, C] is from passing the detector: a scalar, negative if it passes.

    This is what an attacker who knows the detector minimises. Its gradient passes straight through
    the quantisers, and leads to the nearest exit that would pass the image.
    """
    detector.architecture.check(image[None])
    return distance_from_passing(detector.boundaries, scores_of(detector.layers, image))
