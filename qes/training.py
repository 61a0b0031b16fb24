"""Our layer-wise training: the order of RobustEdge's Algorithm 1, in whitened coordinates.

Neighbouring pixels are so alike that the covariance of patches has a condition number near 1e5,
and what tells a perturbation from a picture lies along its smallest directions. Plain SGD needs
hundreds of epochs to get there. Each layer's parameters here act on whitened patches instead, and
the whitening is folded into the kernel before it is quantised, so the deployed layer is unchanged.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

import threefry
from qes.architecture import Architecture
from qes.checks import check_range
from qes.convolution import patches
from qes.layers import Layer, architecture_of, for_each, forward
from qes.quantisation import Bits, levels, quantise_activations, quantise_keeping_sums

PAPER_TARGETS = (0.9, 1.3, 2.0)
NATURAL_TARGET = 0.1

_IMAGES_FOR_WHITENING = 128
_VARIANCE_FLOOR = 1e-5  # Relative to the largest, so that dead directions are not blown up.
_SHARPNESS, _SHARPNESS_WITH_A_HEAD = 40, 100  # Log-odds across a saturating score's range.
_AMPLIFICATION = 16
_CANDIDATES = 250
_STEPS, _STEPS_WITH_A_HEAD = (1200, 250), (4000, 250)  # For the first layer, and each later one.


class Schedule(NamedTuple):
    """How one layer is trained.

    Attributes:
      adversarial_target: the score wanted for adversarial images: the paper's lambda.
      natural_target: the score wanted for natural ones. With a saturating score, only the sum of
        the two targets matters.
      steps: of Adam.
      learning_rate: at the first step. It falls linearly to 0.
    """

    adversarial_target: Array | float
    natural_target: Array | float = NATURAL_TARGET
    steps: Array | int = 400
    learning_rate: Array | float = 0.03


class _Parameters(NamedTuple):
    weights: Array  # On whitened patches, until they are folded.
    bias: Array
    head: Array | None
    threshold: Array  # Of the logistic loss. Boundaries replace it afterwards.


def for_depth(by_layer: Sequence, depth: int) -> list:
    """A list of `depth` settings from `by_layer`, which is cut short or has its last repeated."""
    return [by_layer[min(index, len(by_layer) - 1)] for index in range(depth)]


def default_schedules(
    architecture: Architecture, first_target: Array | float = PAPER_TARGETS[0]
) -> list[Schedule]:
    """A Schedule for each layer of `architecture`, as `train` uses by default.

    The adversarial targets are the paper's, all shifted so that the first is `first_target`.
    """
    depth = len(architecture.layers)
    targets = for_depth([first_target + t - PAPER_TARGETS[0] for t in PAPER_TARGETS], depth)
    steps = for_depth(_STEPS_WITH_A_HEAD if architecture.head else _STEPS, depth)
    return [Schedule(target, steps=count) for target, count in zip(targets, steps, strict=True)]


def train(
    key: Array,
    architecture: Architecture,
    bits: Bits,
    natural: Array,
    adversarial: Array,
    schedules: Sequence[Schedule] | None = None,
    saturate: bool = True,
) -> tuple[Layer, ...]:
    """Trains a detector's layers one after another, to score adversarial images above natural ones.

    It works under `vmap` over keys, bits or schedules.

    Args:
      key: for the initial weights and the batches.
      architecture: the detector's shape.
      bits: the bit width of weights and activations.
      natural: [N, H, W, C], floats in [0, 1].
      adversarial: attacked images, best the same ones in the same order.
      schedules: one for each layer. By default `default_schedules`.
      saturate: if true, a magnitude counts only up to the sum of the layer's two targets, so that
        a few strong edges cannot outweigh faint noise everywhere, and the loss is logistic. If
        false, the score is the paper's, and the loss is its squared distance from its target.

    Returns:
      The trained layers. With boundaries fitted to their scores, they make a `Detector`.
    """
    architecture.check(natural)  # `train_layer` checks the rest, but sees one layer at a time.
    depth = len(architecture.layers)
    layers: tuple[Layer, ...] = ()
    schedules = default_schedules(architecture) if schedules is None else schedules
    for index, schedule in zip(range(depth), schedules, strict=True):
        layer_key, data = threefry.fold_in(key, index), (natural, adversarial)
        shape = architecture.layer(index)
        layers += (train_layer(layer_key, layers, shape, bits, *data, schedule, saturate),)
    return layers


def train_layer(
    key: Array,
    frozen: Sequence[Layer],
    shape: Architecture,
    bits: Bits,
    natural: Array,
    adversarial: Array,
    schedule: Schedule,
    saturate: bool = True,
    batch_size: int = 16,
) -> Layer:
    """Trains one new layer on the outputs of the `frozen` ones.

    `shape` describes the new layer alone, and a step takes `batch_size` images of each kind. The
    other arguments are as in `train`.
    """
    levels(bits)
    for images in (natural, adversarial):
        (architecture_of(frozen) if frozen else shape).check(images)
    check_range("batch_size", batch_size, 1, np.inf)
    for name in ("steps", "learning_rate"):
        check_range(name, getattr(schedule, name), 0, np.inf)
    return _train_layer(
        key, frozen, shape, bits, natural, adversarial, schedule, saturate, batch_size
    )


@jax.jit(static_argnames=("shape", "saturate", "batch_size"))
def _train_layer(
    key: Array,
    frozen: Sequence[Layer],
    shape: Architecture,
    bits: Bits,
    natural: Array,
    adversarial: Array,
    schedule: Schedule,
    saturate: bool,
    batch_size: int,
) -> Layer:
    size, outputs = shape.kernel, shape.channels[-1]
    sample_key, start_key, batch_key = threefry.split(key, 3)
    targets = jnp.array([schedule.natural_target, schedule.adversarial_target])
    limit = targets.sum() if saturate else jnp.array(jnp.inf)

    def batch(key: Array, count: int) -> Array:
        """[2, count, H, W, C]. Images that come in pairs stay paired, which steadies the loss."""
        position = threefry.uniform(key, (count,))
        return jnp.stack([x[(position * len(x)).astype(int)] for x in (natural, adversarial)])

    sample = forward(frozen, jnp.concatenate(batch(sample_key, _IMAGES_FOR_WHITENING // 2)))
    ceiling = input_ceiling(frozen, sample)

    def patches_of(inputs: Array) -> Array:
        rounded = quantise_activations(inputs, ceiling, shape.input_bits or bits)
        return patches(rounded, size, shape.padded)

    mean, whitening = _whitening(*for_each(lambda x: _moments(patches_of(x)), sample))

    def fold(params: _Parameters) -> _Parameters:
        """The same parameters on plain patches."""
        kernel = jnp.matmul(whitening, params.weights, precision="highest")
        kernel = quantise_keeping_sums(kernel.reshape(size, size, -1, outputs), bits)
        bias = params.bias - jnp.matmul(mean, kernel.reshape(-1, outputs), precision="highest")
        return params._replace(weights=kernel, bias=bias)

    def layer_of(folded: _Parameters) -> Layer:
        kernel, bias, head, _ = folded
        return Layer(kernel, bias, ceiling, bits, limit, head, shape.padded, shape.input_bits)

    def loss(folded: _Parameters, pair: Array) -> Array:
        scores = layer_of(folded).score_inputs(forward(frozen, pair))
        if not saturate:
            return jnp.mean((scores - targets) ** 2)
        sharpness = _SHARPNESS_WITH_A_HEAD if shape.head else _SHARPNESS
        log_odds = sharpness * (scores / limit - folded.threshold)
        return optax.sigmoid_binary_cross_entropy(log_odds, jnp.array([0.0, 1.0])).mean()

    def update(step: Array, carry: tuple) -> tuple:
        params, state = carry
        images = batch(threefry.fold_in(batch_key, step), batch_size)
        if shape.head:
            images = _with_one_amplified(images)
        folded, unfold = jax.vjp(fold, params)
        (gradient,) = unfold(_mean_over_pairs(jax.grad(loss), folded, images))
        direction, state = adam.update(gradient, state)
        rate = schedule.learning_rate * (1 - step / schedule.steps)
        return jax.tree.map(lambda p, d: p - rate * d, params, direction), state

    adam = optax.scale_by_adam()
    params = _Parameters(
        weights=threefry.normal(start_key, (len(mean), outputs)) / (2 * len(mean) ** 0.5),
        bias=jnp.zeros(outputs),
        # Half of a head's channels start out measuring the picture's own texture, to subtract it.
        head=jnp.resize(jnp.array([1.0, -1.0]), (outputs,)) if shape.head else None,
        threshold=jnp.array(0.0 if shape.head else 0.5),
    )
    start = params, adam.init(params)
    if shape.input_bits is None:
        return layer_of(fold(jax.lax.fori_loop(0, schedule.steps, update, start)[0]))
    # Beside finer pixels the weights' rounding is what limits it, and each step rounds them anew.
    fixed = batch(sample_key, _IMAGES_FOR_WHITENING)
    best = _best_on_the_way(
        update, start, schedule.steps, lambda each: _mean_over_pairs(loss, fold(each), fixed)
    )
    return layer_of(fold(best))


def _mean_over_pairs(function: Callable, folded: _Parameters, images: Array) -> Any:
    """Of `function(folded, pair)` for `images` [2, N, H, W, C]. One pair's patches fit in cache."""
    results = for_each(lambda *pair: function(folded, jnp.stack(pair)), *images)
    return jax.tree.map(lambda each: each.mean(axis=0), results)


def _best_on_the_way(
    update: Callable, start: tuple, steps: Array | int, loss: Callable[[_Parameters], Array]
) -> _Parameters:
    """Runs `update` for all `steps`, and returns the parameters that had the least `loss`."""

    def stretch(index: Array, carry: tuple) -> tuple:
        state, best, least = carry
        first, last = ((index + n) * steps // _CANDIDATES for n in (0, 1))
        state = jax.lax.fori_loop(first, last, update, state)
        now = loss(state[0])
        best = jax.tree.map(lambda new, old: jnp.where(now < least, new, old), state[0], best)
        return state, best, jnp.minimum(now, least)

    return jax.lax.fori_loop(0, _CANDIDATES, stretch, (start, start[0], jnp.inf))[1]


def input_ceiling(frozen: Sequence[Layer], inputs: Array) -> Array:
    """The ceiling for the layer after `frozen`: 1 for images, else the largest of `inputs`.

    It is at most the last frozen layer's `limit`.
    """
    return jnp.clip(inputs.max(), 0, frozen[-1].limit) if frozen else jnp.ones(())


def _with_one_amplified(pairs: Array) -> Array:
    """Enlarges the perturbation of the first of `pairs` [2, N, H, W, C].

    A head also subtracts, so it must be shown that a huge perturbation is still adversarial.
    """
    natural, adversarial = pairs[:, 0]
    return pairs.at[1, 0].set(jnp.clip(natural + _AMPLIFICATION * (adversarial - natural), 0, 1))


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
    scaled = axes / jnp.sqrt(jnp.maximum(variances, 0) + floor)
    return mean, jnp.matmul(scaled, axes.T, precision="highest")
