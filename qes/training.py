"""Layer-wise training (RobustEdge's Algorithm 1), in whitened coordinates.

Neighbouring pixels are so alike that the covariance of patches has a condition number near 1e5,
and what tells a perturbation from a picture lies along its smallest directions. Plain SGD needs
hundreds of epochs to get there. Each layer's parameters here act on whitened patches instead, and
the whitening is folded into the kernel before it is quantised, so the deployed layer is unchanged.
"""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from qes.architecture import Architecture
from qes.layers import Layer, for_each, patches, score
from qes.quantisation import quantise_activations

_IMAGES_FOR_WHITENING = 256
_VARIANCE_FLOOR = 1e-5  # Relative to the largest, so that dead directions are not blown up.


class Schedule(NamedTuple):
    """How one layer is trained. Its targets are the paper's lambdas."""

    adversarial_target: Array | float
    natural_target: Array | float = 0.1
    steps: Array | int = 400
    learning_rate: Array | float = 0.03


PAPER_TARGETS = (0.9, 1.3, 2.0)


def train(
    key: Array,
    architecture: Architecture,
    bits: int,
    natural: Array,
    adversarial: Array,
    schedules: Sequence[Schedule] | None = None,
) -> tuple[Layer, ...]:
    """Every layer in turn, from images [N, H, W, C]. Layers past the third keep its target."""
    if schedules is None:
        targets = PAPER_TARGETS + PAPER_TARGETS[-1:] * len(architecture.layers)
        schedules = [Schedule(target) for target in targets[: len(architecture.layers)]]
    layers: tuple[Layer, ...] = ()
    for (_, outputs), schedule in zip(architecture.layers, schedules, strict=True):
        layer_key = jax.random.fold_in(key, len(layers))
        shape = (architecture.kernel, outputs)
        layers += (train_layer(layer_key, layers, shape, bits, natural, adversarial, schedule),)
    return layers


@jax.jit(static_argnames=("shape", "bits", "batch_size"))
def train_layer(
    key: Array,
    frozen: Sequence[Layer],
    shape: tuple[int, int],
    bits: int,
    natural: Array,
    adversarial: Array,
    schedule: Schedule,
    batch_size: int = 16,
) -> Layer:
    """The next layer after `frozen`, with `shape` its kernel size and output channels."""
    chex.assert_rank([natural, adversarial], 4)
    size, outputs = shape
    sample_key, start_key, batch_key = jax.random.split(key, 3)

    def inputs_of(signal: Array) -> Array:
        for layer in frozen:
            signal = layer(signal)
        return signal

    def batch(key: Array, count: int) -> Array:
        """[2, count, H, W, C]. Images that come in pairs stay paired, which steadies the loss."""
        position = jax.random.uniform(key, (count,))
        return jnp.stack([x[(position * len(x)).astype(int)] for x in (natural, adversarial)])

    sample = for_each(inputs_of, jnp.concatenate(batch(sample_key, _IMAGES_FOR_WHITENING // 2)))
    ceiling = jnp.maximum(sample.max(), 0) if frozen else jnp.ones(())

    def patches_of(inputs: Array) -> Array:
        return patches(quantise_activations(inputs, ceiling, bits), size)

    mean, whitening = _whitening(*for_each(lambda x: _moments(patches_of(x)), sample))

    def fold(params: tuple[Array, Array]) -> Layer:
        kernel = jnp.matmul(whitening, params[0], precision="highest")
        bias = params[1] - jnp.matmul(mean, kernel, precision="highest")
        return Layer(kernel.reshape(size, size, -1, outputs), bias, ceiling, bits)

    def loss(params: tuple[Array, Array], windows: Array) -> Array:
        targets = jnp.array([[schedule.natural_target], [schedule.adversarial_target]])
        # For each image, where the paper averages scores over the batch first: this also asks the
        # scores of one kind to lie close together.
        return jnp.mean((score(fold(params).respond(windows)) - targets) ** 2)

    def update(step: Array, carry: tuple) -> tuple:
        params, state = carry
        windows = patches_of(inputs_of(batch(jax.random.fold_in(batch_key, step), batch_size)))
        direction, state = adam.update(jax.grad(loss)(params, windows), state)
        rate = schedule.learning_rate * (1 - step / schedule.steps)
        return jax.tree.map(lambda p, d: p - rate * d, params, direction), state

    adam = optax.scale_by_adam()
    weights = jax.random.normal(start_key, (len(mean), outputs)) / (2 * len(mean) ** 0.5)
    params = (weights, jnp.zeros(outputs))
    params, _ = jax.lax.fori_loop(0, schedule.steps, update, (params, adam.init(params)))
    return fold(params)


def _moments(windows: Array) -> tuple[Array, Array]:
    """The mean and covariance of one image's patches."""
    flat = windows.reshape(-1, windows.shape[-1])
    centred = flat - flat.mean(axis=0)
    return flat.mean(axis=0), jnp.matmul(centred.T, centred, precision="highest") / len(flat)


def _whitening(means: Array, covariances: Array) -> tuple[Array, Array]:
    """The mean patch and the ZCA matrix, from each image's `_moments`."""
    mean, between_images = _moments(means)
    variances, axes = jnp.linalg.eigh(covariances.mean(axis=0) + between_images)
    floor = _VARIANCE_FLOOR * variances[-1] + 1e-12
    return mean, (axes / jnp.sqrt(jnp.maximum(variances, 0) + floor)) @ axes.T
