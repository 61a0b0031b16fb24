"""RobustEdge's Algorithm 1, as its authors ran it. Their public code differs from their text:

- The loss is each image's squared distance from its target, summed over the batch. The text has
  the distance of the batch's mean score, whose step is 200 times shorter and learns nothing.
- The epoch with the widest gap between the two kinds' mean scores is kept, and not the last.
- A batch holds one kind of image, and every rate is 0.002. That code is older than the paper, whose
  batches of both kinds and first rate of 0.005 learn more. They are the default.

Two things are ours. A batch's gradient is estimated from a few of its images, and a layer that
diverges goes back to its best epoch at half the rate.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import threefry
from qes.architecture import Architecture
from qes.checks import check_range
from qes.convolution import patches
from qes.layers import Layer, for_each
from qes.quantisation import Bits, activation_step, levels
from qes.training import NATURAL_TARGET, PAPER_TARGETS, for_depth, input_ceiling

MOMENTUM, WEIGHT_DECAY = 0.6, 5e-4
# PyTorch's SGD, but for its rate, which a layer that diverges changes.
SGD = optax.chain(optax.add_decayed_weights(WEIGHT_DECAY), optax.trace(MOMENTUM))
_IMAGES_FOR_CEILING, _MOST_HELD_OUT = 200, 100
_DIVERGED = 100  # A mean score of this many times the adversarial target.


class Published(NamedTuple):
    """The settings of Algorithm 1. The defaults are the paper's for CIFAR.

    A detector with more layers than a sequence has entries repeats its last.

    Attributes:
      epochs: for every layer, or by layer.
      adversarial_targets: by layer, the score to which adversarial images are pulled.
      natural_target: the same for natural images, in every layer.
      learning_rates: by layer. On Tiny ImageNet the paper's first is 0.003.
      one_kind: whether natural and adversarial batches take turns. Otherwise each holds pairs.
      batches: in an epoch. They are drawn at random, so that a few thousand pairs get as many steps
        as CIFAR's 50,000.
      sampled: by layer, the even number of images from which a batch's gradient is estimated. With
        as many as a batch has, nothing is estimated.
    """

    epochs: int | Sequence[int] = 500
    adversarial_targets: Sequence[Array | float] = PAPER_TARGETS
    natural_target: Array | float = NATURAL_TARGET
    learning_rates: Sequence[Array | float] = (0.005, 0.002, 0.002)
    one_kind: bool = False
    batches: int = 500
    sampled: Sequence[int] = (4, 4, 2)

    def as_in_their_code(self) -> "Published":
        """These settings with the batches and rates of the authors' earlier public code."""
        return self._replace(one_kind=True, learning_rates=(0.002,))


class _Descent(NamedTuple):
    """The state of one layer's training."""

    weights: tuple[Array, Array]  # The kernel and the bias.
    velocity: optax.OptState
    rate: Array
    best: tuple[Array, Array]
    widest_gap: Array


def train_as_published(
    key: Array,
    architecture: Architecture,
    bits: Bits,
    natural: Array,
    adversarial: Array,
    settings: Published = Published(),  # noqa: B008
    batch_size: int = 200,
    track: Callable[[range], Iterable[int]] = iter,
) -> tuple[Layer, ...]:
    """Trains a detector's layers one after another, by RobustEdge's Algorithm 1.

    SGD pulls each image's score toward the target for its kind. The last tenth of the pairs, or
    100 at most, is held out to choose each layer's epoch. It works under `vmap` over keys, bits,
    targets or rates.

    Args:
      key: for the initial weights and the batches.
      architecture: the detector's shape, which may not have a head.
      bits: the bit width of weights and activations.
      natural: [N, H, W, C], floats in [0, 1].
      adversarial: the same images, attacked. The authors took one sign step of 0.04.
      settings: epochs, targets and learning rates.
      batch_size: the images over which a step's loss is summed.
      track: wraps each layer's range of epochs, as a progress bar does.

    Returns:
      The trained layers. With boundaries fitted to their scores, they make a `Detector`.
    """
    chex.assert_equal_shape([natural, adversarial])
    levels(bits)
    for images in (natural, adversarial):
        architecture.check(images)
    if architecture.head:
        raise ValueError("Algorithm 1 cannot train a head; lite needs the fast method")
    check_range("the number of pairs", len(natural), 2, np.inf)
    check_range("batches", settings.batches, 1, np.inf)
    if any(count < 2 or count % 2 for count in settings.sampled):
        raise ValueError(f"sampled must be even numbers above 0, not {settings.sampled}")
    by_layer = (
        np.atleast_1d(settings.epochs).tolist(),
        settings.adversarial_targets,
        settings.learning_rates,
        settings.sampled,
    )
    depth, layers = len(architecture.layers), list[Layer]()
    inputs = jnp.stack([natural, adversarial], axis=1)
    for index, (epochs, target, rate, sampled) in enumerate(
        zip(*(for_depth(each, depth) for each in by_layer), strict=True)
    ):
        start_key, order_key = threefry.split(threefry.fold_in(key, index))
        layer = random_layer(start_key, architecture.layer(index), bits)
        layer, inputs = (
            _fed_by(layers[-1], inputs, layer) if layers else (layer, _in_levels(layer, inputs))
        )
        weights, targets = (layer.kernel, layer.bias), jnp.array([settings.natural_target, target])
        state = _Descent(
            weights, SGD.init(weights), jnp.float32(rate), weights, jnp.float32(-jnp.inf)
        )
        kinds = np.indices((settings.batches, sampled))[0 if settings.one_kind else 1] % 2
        for epoch in track(range(epochs)):
            state = _epoch(order_key, epoch, layer, inputs, kinds, targets, state, batch_size)
            jax.block_until_ready(state)  # Or `track` would count epochs that are only queued.
        layers.append(_with(layer, state.best))
    return tuple(layers)


def random_layer(key: Array, shape: Architecture, bits: Bits) -> Layer:
    """An untrained layer of the one-layer `shape`, initialised as in PyTorch, like the paper's."""
    inputs, outputs = shape.channels
    bound = (inputs * shape.kernel**2) ** -0.5
    values = threefry.uniform(
        key, (inputs * shape.kernel**2 + 1, outputs), minval=-bound, maxval=bound
    )
    kernel = values[1:].reshape(shape.kernel, shape.kernel, inputs, outputs)
    return Layer(
        kernel, values[0], jnp.ones(()), bits, padded=shape.padded, input_bits=shape.input_bits
    )


def step(
    layer: Layer,
    velocity: optax.OptState,
    images: Array,
    targets: Array,
    rate: Array | float,
    batch_size: int,
) -> tuple[tuple[Array, Array], optax.OptState]:
    """`layer`'s kernel and bias, and the state of `SGD`, after one step.

    `images` [n, H, W, C] are its quantised inputs, with `targets` [n] for their scores. They stand
    for a batch of `batch_size`.
    """

    def loss(weights: tuple[Array, Array], image: Array, target: Array) -> Array:
        return (_score(_with(layer, weights), image) - target) ** 2

    weights = (layer.kernel, layer.bias)
    slopes = for_each(lambda *one: jax.grad(loss)(weights, *one), images, targets)
    summed = jax.tree.map(lambda slope: batch_size * slope.mean(axis=0), slopes)
    ascent, velocity = SGD.update(summed, velocity, weights)
    return optax.tree.add_scale(weights, -rate, ascent), velocity


@jax.jit
def _epoch(
    key: Array,
    epoch: int,
    layer: Layer,
    inputs: Array,
    kinds: Array,
    targets: Array,
    state: _Descent,
    batch_size: int,
) -> _Descent:
    """A step for each row of `kinds` [batches, sampled], on `inputs` [N, 2, H, W, C] in levels."""
    held_out = int(np.clip(len(inputs) // 10, 1, _MOST_HELD_OUT))

    def update(carry: tuple, batch: tuple[Array, Array]) -> tuple[tuple, None]:
        (weights, velocity), (rows, kinds) = carry, batch
        images, now = _from_levels(layer, inputs[rows, kinds]), _with(layer, weights)
        return step(now, velocity, images, targets[kinds], state.rate, batch_size), None

    key = threefry.fold_in(key, epoch)
    rows = threefry.randint(key, kinds.shape, 0, len(inputs) - held_out)
    rows = jnp.where(kinds > jnp.roll(kinds, 1, axis=1), jnp.roll(rows, 1, axis=1), rows)  # Pairs.
    moved = jax.lax.scan(update, state[:2], (rows, kinds))[0]
    pairs = _from_levels(layer, inputs[-held_out:])
    natural, adversarial = (
        for_each(lambda x: _score(_with(layer, moved[0]), x), pairs[:, kind]).mean()
        for kind in (0, 1)
    )
    sound = natural + adversarial < _DIVERGED * targets[1]  # NaN is not.
    wider = sound & (adversarial - natural > state.widest_gap)
    again = (state.best, SGD.init(state.best), state.rate / 2)
    weights, velocity, rate = optax.tree.where(sound, (*moved, state.rate), again)
    best = optax.tree.where(wider, (weights, adversarial - natural), state[3:])
    return _Descent(weights, velocity, rate, *best)


@jax.jit
def _fed_by(frozen: Layer, inputs: Array, layer: Layer) -> tuple[Layer, Array]:
    """`layer` with a ceiling for `frozen`'s outputs, and those in its levels, computed once."""

    def outputs(pair: Array) -> Array:
        return frozen(_from_levels(frozen, pair))

    largest = jax.lax.map(lambda pair: outputs(pair).max(), inputs[:_IMAGES_FOR_CEILING])
    layer = dataclasses.replace(layer, ceiling=input_ceiling([frozen], largest))
    return layer, for_each(lambda pair: _in_levels(layer, outputs(pair)), inputs)


def _in_levels(layer: Layer, inputs: Array) -> Array:
    """`inputs` as the whole numbers that `layer` rounds them to, which take half the memory."""
    spacing = activation_step(layer.ceiling, layer.bits_read)
    return jnp.round(jnp.clip(inputs, 0, layer.ceiling) / spacing).astype(jnp.uint16)


def _from_levels(layer: Layer, whole: Array) -> Array:
    return whole * activation_step(layer.ceiling, layer.bits_read)


def _score(layer: Layer, image: Array) -> Array:
    windows = patches(image, len(layer.kernel), layer.padded)
    return layer.score(layer.respond(windows))


def _with(layer: Layer, weights: tuple[Array, Array]) -> Layer:
    return dataclasses.replace(layer, kernel=weights[0], bias=weights[1])
