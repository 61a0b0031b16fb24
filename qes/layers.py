"""One quantised detector layer, and its score."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qes.architecture import Architecture
from qes.checks import AnyArray
from qes.convolution import as_rows, convolve, planes, shifted_planes
from qes.quantisation import Bits, quantise_activations, quantise_weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    """One convolution of a detector, which quantises its inputs and weights as it runs.

    Attributes:
      kernel: [k, k, inputs, outputs].
      bias: [outputs], kept at full precision, as accumulators are.
      ceiling: the largest input that the quantiser represents, fixed in training.
      bits: the bit width of inputs and weights.
      limit: the most that one output's magnitude adds to the score. The paper has no limit.
      head: [outputs], each channel's weight in the score, or None for weights of 1.
      padded: whether inputs are padded with zeros, so that the output keeps their size.
      input_bits: the bit width of inputs, if it is not `bits`.
    """

    kernel: Array
    bias: Array
    ceiling: Array
    bits: Bits
    limit: Array | float = jnp.inf
    head: Array | None = None
    padded: bool = dataclasses.field(default=True, metadata={"static": True})
    input_bits: int | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def bits_read(self) -> Bits:
        """The bit width to which it rounds its inputs."""
        return self.input_bits or self.bits

    def __call__(self, inputs: Array) -> Array:
        """Pre-activations from images [..., H, W, C], or from the previous layer's.

        The quantiser clips its inputs at 0, which is the ReLU between layers.
        """
        kernel = quantise_weights(self.kernel, self.bits)
        sums = convolve(self._quantised(inputs), kernel, self.padded)
        return (as_rows(sums) + jnp.tile(self.bias, sums.shape[-2])).reshape(sums.shape)

    def respond(self, quantised_patches: Array) -> Array:
        """Pre-activations from the `patches` of inputs that are already quantised.

        It gives what calling the layer does, with a faster gradient for the kernel.
        """
        kernel = quantise_weights(self.kernel, self.bits).reshape(-1, self.kernel.shape[-1])
        return jnp.matmul(quantised_patches, kernel, precision="highest") + self.bias

    def score(self, pre_activations: Array) -> Array:
        """The mean magnitude of `pre_activations` [..., H, W, C], as [...].

        This is RobustEdge's Equation 1, which calls it energy, with `limit` and `head` applied.
        """
        magnitudes = jnp.minimum(jnp.abs(as_rows(pre_activations)), self.limit)
        magnitudes *= jnp.tile(self._shares(), pre_activations.shape[-2])
        return magnitudes.reshape(*magnitudes.shape[:-2], -1).mean(axis=-1)

    def score_inputs(self, inputs: Array) -> Array:
        """`score(self(inputs))` for a few images [N, H, W, C], with a fast gradient for weights."""
        windows = shifted_planes(self._quantised(inputs), len(self.kernel), self.padded)
        kernel = quantise_weights(self.kernel, self.bits).reshape(len(windows), -1)
        sums = jnp.matmul(kernel.T, windows.reshape(len(windows), -1), precision="highest")
        magnitudes = jnp.minimum(jnp.abs(sums + self.bias[:, None]), self.limit)
        by_filter = magnitudes.reshape(-1, *windows.shape[1:]).mean(axis=2)
        return jnp.mean(by_filter * self._shares()[:, None], axis=0)

    def scorer(self) -> Callable[[Array], Array]:
        """A function from one image [H, W, C] to its score, fused for speed in a small layer."""
        kernel, shares = quantise_weights(self.kernel, self.bits), self._shares()

        def score(image: Array) -> Array:
            sums = planes(self._quantised(image), kernel)
            total = sum(
                jnp.minimum(jnp.abs(plane + self.bias[index]), self.limit) * shares[index]
                for index, plane in enumerate(sums)
            )
            # Without padding the rim is computed too, and not counted: whole rows fill vectors.
            rim = 0 if self.padded else len(kernel) // 2
            counted = np.pad(np.ones([side - 2 * rim for side in image.shape[:2]], bool), rim)
            # Fused with the sum as well, the terms would no longer be vectorised.
            total = jax.lax.optimization_barrier(jnp.where(counted, total, 0))
            return total.sum() / (counted.sum() * len(sums))

        return score

    def _quantised(self, inputs: Array) -> Array:
        rows = quantise_activations(as_rows(inputs), self.ceiling, self.bits_read)
        return rows.reshape(inputs.shape)

    def _shares(self) -> Array:
        if self.head is None:
            return jnp.ones_like(self.bias)
        return quantise_weights(self.head[:, None], self.bits)[:, 0]


def architecture_of(layers: Sequence[Layer]) -> Architecture:
    """The Architecture that `layers` have, read from their shapes."""
    first = layers[0]
    channels = (first.kernel.shape[2], *(len(layer.bias) for layer in layers))
    has_head = first.head is not None
    return Architecture(channels, len(first.kernel), first.padded, has_head, first.input_bits)


def forward(layers: Sequence[Layer], signal: Array) -> Array:
    """The last layer's pre-activations for `signal` [..., H, W, C], or `signal` without layers."""
    for layer in layers:
        signal = layer(signal)
    return signal


def scores_of(layers: Sequence[Layer], signal: Array) -> Array:
    """Every layer's score, [..., layers], for images [..., H, W, C]."""
    scores = []
    for layer in layers:
        signal = layer(signal)
        scores.append(layer.score(signal))
    return jnp.stack(scores, axis=-1)


def layer_scores(layers: Sequence[Layer], images: AnyArray) -> Array:
    """Every layer's score, [N, layers], for `images` [N, H, W, C], without early exit."""
    architecture_of(layers).check(images)
    return _layer_scores(layers, images)


@jax.jit
def _layer_scores(layers: Sequence[Layer], images: Array) -> Array:
    return for_each(lambda image: scores_of(layers, image), images)


def for_each(function: Callable[..., Any], images: Array, *others: Any) -> Any:
    """Maps `function` over the first axis of `images` and `others`, in little memory.

    A CPU takes one image at a time, and a GPU a batch.
    """
    at_once = min(len(images), max(1, 250 * 32 * 32 // (images.shape[1] * images.shape[2])))
    return jax.lax.map(
        lambda arguments: function(*arguments),
        (images, *others),
        batch_size=None if jax.default_backend() == "cpu" else at_once,
    )
