"""The rival detectors, attached to a classifier's layers."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

import qes
from experiments.classifiers import Classifier
from experiments.classifiers.layers import Conv
from experiments.common.batching import to_float
from experiments.detectors.detection import training_pairs
from qes import rivals

TITLES = {
    "metzen": "Metzen et al.",
    "sterneck": "Sterneck et al.",
    "squeezing": "Xu et al., feature squeezing",
    "detectx": "Moitra et al., DetectX",
}
NETWORKS = {"metzen": rivals.Metzen(), "sterneck": rivals.Sterneck()}
_LAYERS_IN_THE_PAPER = {"metzen": 11, "sterneck": 5}  # Convolutions of VGG19, counted from 1.
_LARGEST_MAP_FOR_METZEN = 16
_IMAGES_FOR_SENSITIVITY = 64


def trained(
    name: str,
    victim: Classifier,
    natural: np.ndarray,
    adversarial: np.ndarray,
    steps: int,
    seed: int,
) -> rivals.Scorer:
    """Trains the rival `name`, one of TITLES, on pairs of 8-bit images."""
    key = jax.random.key(seed)
    if name == "squeezing":
        return rivals.feature_squeezing(victim.model)
    if name == "detectx":
        return rivals.detectx(
            key, _first_layer(victim), *training_pairs(natural, adversarial, seed)
        )
    images = jnp.asarray(to_float(natural)), jnp.asarray(to_float(adversarial))
    maps = [jax.jit(_features(victim))(kind[:_IMAGES_FOR_SENSITIVITY]) for kind in images]
    if name == "sterneck":
        index = int(rivals.most_sensitive(*maps))
    else:
        index = next(i for i, x in enumerate(maps[0]) if x.shape[1] <= _LARGEST_MAP_FOR_METZEN)
    return rivals.train_on_features(key, NETWORKS[name], _features(victim, index), *images, steps)


def networks(classifier: Classifier) -> dict[str, Callable[[Array], Array]]:
    """Each rival untrained, where the paper attaches it to VGG19: for counting what it costs."""
    framing, key = classifier.preprocessing.framing, jax.random.key(0)
    assert framing is not None
    blank = jnp.zeros((1, framing.image_size, framing.image_size, 3))
    depth = len(jax.eval_shape(_features(classifier), blank))
    attached = {
        name: rivals.train_on_features(
            key,
            head,
            _features(classifier, min(_LAYERS_IN_THE_PAPER[name], depth) - 1),
            blank,
            blank,
            0,
        )
        for name, head in NETWORKS.items()
    }
    return attached | {
        "squeezing": rivals.feature_squeezing(classifier.model),
        "detectx": lambda images: jnp.abs(_features(classifier, 0)(images)).mean(axis=(1, 2, 3)),
    }


def _features(classifier: Classifier, index: int | None = None) -> Partial:
    """Images to one convolution's rectified output, or to a list of them all."""
    return Partial(functools.partial(_hidden, index), classifier.model)


def _hidden(index: int | None, model: Partial, images: Array) -> Any:
    maps = []

    def record(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        outputs = call(*args, **kwargs)
        if isinstance(context.module, Conv) and context.method_name == "__call__":
            maps.append(nn.relu(outputs))
        return outputs

    with nn.intercept_methods(record):
        model(images)
    return maps if index is None else maps[index]


def _first_layer(classifier: Classifier) -> qes.Architecture:
    params = jax.tree.leaves(classifier.weights.variables["params"])
    size, _, *channels = next(p.shape for p in params if p.ndim == 4 and p.shape[2] == 3)
    return qes.Architecture(tuple(channels), size)
