"""One quantised detector layer, and its score."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qes.quantisation import quantise_activations, quantise_weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    kernel: Array  # [k, k, inputs, outputs]
    bias: Array  # Kept at full precision, as accumulators are.
    ceiling: Array  # The largest input that it represents, fixed in training.
    bits: int = dataclasses.field(metadata={"static": True})

    def __call__(self, inputs: Array) -> Array:
        """Pre-activations for an image [..., H, W, C], or for the last layer's pre-activations.

        The ReLU between layers is the quantiser's lower limit.
        """
        quantised = quantise_activations(inputs, self.ceiling, self.bits)
        return self.respond(patches(quantised, len(self.kernel)))

    def respond(self, quantised_patches: Array) -> Array:
        kernel = quantise_weights(self.kernel, self.bits).reshape(-1, self.kernel.shape[-1])
        return jnp.matmul(quantised_patches, kernel, precision="highest") + self.bias


def patches(inputs: Array, size: int) -> Array:
    """[..., H, W, C] to the zero-padded window round each pixel, [..., H, W, size * size * C]."""
    height, width = inputs.shape[-3:-1]
    padded = jnp.pad(inputs, [(0, 0)] * (inputs.ndim - 3) + [(size // 2, size // 2)] * 2 + [(0, 0)])
    offsets = [(top, left) for top in range(size) for left in range(size)]
    return jnp.concatenate([padded[..., y : y + height, x : x + width, :] for y, x in offsets], -1)


def score(pre_activations: Array) -> Array:
    """The mean magnitude over [H, W, C]: RobustEdge's Equation 1, which calls it energy."""
    return jnp.abs(pre_activations).mean(axis=(-3, -2, -1))


@jax.jit
def layer_scores(layers: Sequence[Layer], images: Array) -> Array:
    """Every layer's score, [N, layers], without early exit."""

    def scores_of(signal: Array) -> Array:
        scores = []
        for layer in layers:
            signal = layer(signal)
            scores.append(score(signal))
        return jnp.stack(scores)

    return for_each(scores_of, images)


def for_each(function: Callable[[Array], Any], images: Array) -> Any:
    """`vmap`, a few images at a time, since their patches are nine times their size."""
    return jax.lax.map(function, images, batch_size=min(len(images), chunk_size()))


def chunk_size() -> int:
    return 10 if jax.default_backend() == "cpu" else 250
