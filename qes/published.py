"""RobustEdge's Algorithm 1 as published: SGD on the mean scores of mini-batches."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from qes.architecture import Architecture
from qes.convolution import patches
from qes.layers import Layer, for_each, forward
from qes.quantisation import Bits, levels, quantise_activations
from qes.training import NATURAL_TARGET, PAPER_TARGETS, for_depth, input_ceiling

MOMENTUM, WEIGHT_DECAY = 0.6, 5e-4
_IMAGES_FOR_CEILING = 200


class Published(NamedTuple):
    """The settings of Algorithm 1. The defaults are the paper's for CIFAR.

    A detector with more layers than a sequence has entries repeats its last.

    Attributes:
      epochs: passes over the images, for each layer.
      adversarial_targets: by layer, the mean score to which adversarial images are pulled.
      natural_target: the same for natural images, in every layer.
      learning_rates: by layer. On Tiny ImageNet the paper's first is 0.003.
    """

    epochs: Array | int = 500
    adversarial_targets: Sequence[Array | float] = PAPER_TARGETS
    natural_target: Array | float = NATURAL_TARGET
    learning_rates: Sequence[Array | float] = (0.005, 0.002, 0.002)


def train_as_published(
    key: Array,
    architecture: Architecture,
    bits: Bits,
    natural: Array,
    adversarial: Array,
    settings: Published = Published(),  # noqa: B008
    batch_size: int = 200,
) -> tuple[Layer, ...]:
    """Trains a detector's layers one after another, by RobustEdge's Algorithm 1.

    SGD pulls each mini-batch's mean natural and mean adversarial score toward their targets (the
    paper's Equation 2). It works under `vmap` over keys or settings.

    Args:
      key: for the initial weights and the order of the images.
      architecture: the detector's shape, which may not have a head.
      bits: the bit width of weights and activations.
      natural: [N, H, W, C], floats in [0, 1].
      adversarial: the same images, attacked.
      settings: epochs, targets and learning rates.
      batch_size: pairs of images in a step. An epoch drops its incomplete last batch.

    Returns:
      The trained layers. With boundaries fitted to their scores, they make a `Detector`.
    """
    chex.assert_equal_shape([natural, adversarial])
    levels(bits)
    for images in (natural, adversarial):
        architecture.check(images)
    if architecture.head:
        raise ValueError("Algorithm 1 cannot train a head; lite needs the fast method")
    depth = len(architecture.layers)
    layers: list[Layer] = []
    targets, rates = (
        for_depth(each, depth) for each in (settings.adversarial_targets, settings.learning_rates)
    )
    for index in range(depth):
        start_key, order_key = jax.random.split(jax.random.fold_in(key, index))
        start = random_layer(start_key, architecture.layer(index), bits)
        layers.append(
            descend(
                order_key,
                layers,
                start,
                (natural, adversarial),
                (settings.natural_target, targets[index]),
                rates[index],
                settings.epochs,
                min(batch_size, len(natural)),
            )
        )
    return tuple(layers)


def random_layer(key: Array, shape: Architecture, bits: Bits) -> Layer:
    """An untrained layer of the one-layer `shape`, initialised as in PyTorch, like the paper's."""
    inputs, outputs = shape.channels
    bound = (inputs * shape.kernel**2) ** -0.5
    values = jax.random.uniform(
        key, (inputs * shape.kernel**2 + 1, outputs), minval=-bound, maxval=bound
    )
    kernel = values[1:].reshape(shape.kernel, shape.kernel, inputs, outputs)
    return Layer(
        kernel, values[0], jnp.ones(()), bits, padded=shape.padded, input_bits=shape.input_bits
    )


@jax.jit(static_argnames="batch_size")
def descend(
    key: Array,
    frozen: Sequence[Layer],
    start: Layer,
    images: tuple[Array, Array],
    targets: tuple[Array | float, Array | float],
    learning_rate: Array | float,
    epochs: Array | int,
    batch_size: int,
) -> Layer:
    """Trains the layer `start`, which follows the `frozen` ones: lines 5 to 12 of Algorithm 1.

    `images` and `targets` are both pairs of (natural, adversarial).
    """
    sample = jnp.concatenate([kind[:_IMAGES_FOR_CEILING] for kind in images])
    ceiling = input_ceiling(frozen, for_each(lambda x: forward(frozen, x).max(), sample))
    sgd = optax.chain(optax.add_decayed_weights(WEIGHT_DECAY), optax.sgd(learning_rate, MOMENTUM))

    def layer_of(params: tuple[Array, Array]) -> Layer:
        return Layer(*params, ceiling, start.bits, padded=start.padded, input_bits=start.input_bits)

    def score(params: tuple[Array, Array], image: Array) -> Array:
        inputs = quantise_activations(forward(frozen, image), ceiling, start.bits_read)
        layer = layer_of(params)
        return layer.score(layer.respond(patches(inputs, len(start.kernel), start.padded)))

    def gradient(params: tuple[Array, Array], batch: Array, target: Array | float) -> tuple:
        """The gradient of Equation 2's term for one kind of image, taken image by image."""
        scores, slopes = for_each(lambda image: jax.value_and_grad(score)(params, image), batch)
        return jax.tree.map(lambda each: 2 * (scores.mean() - target) * each.mean(axis=0), slopes)

    def update(carry: tuple, rows: Array) -> tuple[tuple, None]:
        params, state = carry
        terms = [gradient(params, x[rows], t) for x, t in zip(images, targets, strict=True)]
        updates, state = sgd.update(optax.tree.add(*terms), state, params)
        return (optax.apply_updates(params, updates), state), None

    def run_epoch(epoch: Array, carry: tuple) -> tuple:
        order = jax.random.permutation(jax.random.fold_in(key, epoch), len(images[0]))
        whole_batches = order[: len(order) - len(order) % batch_size].reshape(-1, batch_size)
        return jax.lax.scan(update, carry, whole_batches)[0]

    params = (start.kernel, start.bias)
    return layer_of(jax.lax.fori_loop(0, epochs, run_epoch, (params, sgd.init(params)))[0])
