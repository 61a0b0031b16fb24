"""The detectors that RobustEdge compares itself with. All but DetectX need the classifier."""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

import threefry
from qes.architecture import Architecture
from qes.checks import check_range
from qes.convolution import convolve
from qes.layers import Layer, scores_of
from qes.squeezers import squeezed
from qes.training import Schedule, train

Scorer = Partial
"""Images [N, H, W, C] to scores [N] that are higher for adversarial ones."""

_PAIRS_IN_A_BATCH = 16
_IMAGES_FOR_STATISTICS = 64


class Metzen(nn.Module):
    """The detector of Metzen et al. (2017): a CNN from hidden features to log-odds of an attack."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, (inputs, outputs) in enumerate(pairwise((x.shape[-1], 96, 192, 192))):
            kernel = self.param(
                f"kernel{index}", nn.initializers.he_normal(), (3, 3, inputs, outputs)
            )
            x = nn.relu(nn.LayerNorm()(convolve(x, kernel)))
            if index < 2 and x.shape[1] > 4:
                x = nn.avg_pool(x, (2, 2), (2, 2))
        return nn.Dense(1)(x.mean(axis=(1, 2)))[:, 0]


class Sterneck(nn.Module):
    """The detector of Sterneck et al. (2021): two dense layers on the `most_sensitive` layer."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        window = (max(1, x.shape[1] // 4), max(1, x.shape[2] // 4))
        pooled = nn.avg_pool(x, window, window).reshape(len(x), -1)
        return nn.Dense(1)(nn.relu(nn.Dense(128)(pooled)))[:, 0]


def most_sensitive(natural: Sequence[Array], adversarial: Sequence[Array]) -> Array:
    """The index of the layer whose activations an attack moves most, relative to their size.

    Each argument lists a classifier's activations by layer, for the same images.
    """
    moved = [
        jnp.sum((a - n) ** 2) / jnp.sum(n**2) for n, a in zip(natural, adversarial, strict=True)
    ]
    return jnp.stack(moved).argmax()


def train_on_features(
    key: Array,
    network: nn.Module,
    features: Partial,
    natural: Array,
    adversarial: Array,
    steps: int,
) -> Scorer:
    """Trains `network` to tell adversarial images from natural ones by a classifier's features.

    Args:
      key: for the initial weights and the batches.
      network: from features to log-odds [N], such as `Metzen()` or `Sterneck()`.
      features: from images to a hidden layer's output [N, H', W', C'].
      natural: [N, H, W, C], floats in [0, 1].
      adversarial: the same images, attacked.
      steps: of Adam, each on 16 pairs.
    """
    chex.assert_equal_shape([natural, adversarial])
    for images in (natural, adversarial):
        check_range("images", images, 0, 1)
    start_key, batch_key = threefry.split(key)
    params, scale = _start(start_key, network, features, natural[:_IMAGES_FOR_STATISTICS])
    state = optax.scale_by_adam().init(params)
    for step in range(steps):
        step_key, rate = threefry.fold_in(batch_key, step), 1e-3 * (1 - step / steps)
        params, state = _update(
            step_key, network, features, scale, params, state, natural, adversarial, rate
        )
    return Partial(functools.partial(_scores, network), features, scale, params)


def feature_squeezing(model: Callable[[Array], Array]) -> Scorer:
    """The detector of Xu et al. (2018), for a `model` from images to logits.

    Its score is the largest L1 distance between the probabilities for an image and for one of
    three `squeezed` copies.
    """
    return Partial(_largest_gap, model)


def detectx(key: Array, first_layer: Architecture, natural: Array, adversarial: Array) -> Scorer:
    """Trains the detector of Moitra and Panda (2021) on images [N, H, W, C].

    It is a convolution shaped like the classifier's first, whose mean magnitude is the score. It
    gets our whitening, without which it would need far longer.
    """
    layers = train(key, first_layer, 16, natural, adversarial, [Schedule(0.6)], saturate=False)
    return Partial(_only_score, layers)


def _scores(network: nn.Module, features: Partial, scale: Array, params: Any, x: Array) -> Array:
    return jnp.asarray(network.apply(params, features(x) / scale))


@jax.jit(static_argnames="network")
def _start(key: Array, network: nn.Module, features: Partial, images: Array) -> tuple[Any, Array]:
    sample = features(images)
    deviations = sample.std(axis=(0, 1, 2))
    return network.init(key, sample), deviations + 0.1 * deviations.mean()


@jax.jit(static_argnames="network")
def _update(
    key: Array,
    network: nn.Module,
    features: Partial,
    scale: Array,
    params: Any,
    state: optax.OptState,
    natural: Array,
    adversarial: Array,
    rate: float,
) -> tuple[Any, optax.OptState]:
    rows = threefry.randint(key, (_PAIRS_IN_A_BATCH,), 0, len(natural))
    images = jnp.concatenate([natural[rows], adversarial[rows]])
    kinds = jnp.arange(len(images)) >= len(rows)

    def loss(params: Any) -> Array:
        log_odds = _scores(network, features, scale, params, images)
        return optax.sigmoid_binary_cross_entropy(log_odds, kinds).mean()

    direction, state = optax.scale_by_adam().update(jax.grad(loss)(params), state)
    return optax.tree.add_scale(params, -rate, direction), state


def _only_score(layers: Sequence[Layer], images: Array) -> Array:
    return scores_of(layers, images)[:, 0]


def _largest_gap(model: Partial, images: Array) -> Array:
    logits = model(jnp.concatenate([images, *squeezed(images)]))
    predictions = jax.nn.softmax(logits).reshape(4, len(images), -1)
    return jnp.abs(predictions[1:] - predictions[0]).sum(axis=-1).max(axis=0)
