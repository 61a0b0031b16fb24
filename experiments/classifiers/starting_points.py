"""The classifier with which training begins."""

import dataclasses
import math
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from experiments.classifiers.classifier import Classifier, Weights
from experiments.classifiers.families import ARCHITECTURES
from experiments.classifiers.labels import knows
from experiments.classifiers.network import HEAD, Network
from experiments.classifiers.preprocessing import Preprocessing
from experiments.datasets import Dataset, Framing

_PIXELS_FOR_STATISTICS = 2000 * 32 * 32
_LARGEST_SMALL_IMAGE = 64


def untrained(
    name: str,
    dataset: Dataset,
    seed: int,
    image_size: int | None = None,
    width: float = 1.0,
    small_stem: bool | None = None,
) -> Classifier:
    """One of ARCHITECTURES with random weights, and the data's colour statistics and classes."""
    side = dataset.train.images.shape[1]
    pixels = (
        dataset.train.sample(_PIXELS_FOR_STATISTICS // side**2, seed=0).images.reshape(-1, 3) / 255
    )
    mean, std = (
        tuple(x.round(4).tolist()) for x in (pixels.mean(axis=0), pixels.std(axis=0).clip(min=0.01))
    )
    size = image_size or side
    small_stem = size <= _LARGEST_SMALL_IMAGE if small_stem is None else small_stem
    network = Network(ARCHITECTURES[name], len(dataset.class_names), width, small_stem)
    weights = Weights(network, _random_variables(network, seed))
    return Classifier(weights, Preprocessing(Framing(size), mean, std), dataset.class_names)


def with_classes(trained: Classifier, class_names: tuple[str, ...]) -> Classifier:
    """`trained` with a blank head for these classes, unless it knows them all."""
    if knows(trained.class_names, class_names):
        return trained
    width = len(trained.weights.variables["params"][HEAD]["kernel"])
    blank = with_head(trained, np.zeros((width, len(class_names)), np.float32))
    return dataclasses.replace(blank, class_names=class_names)


def with_head(trained: Classifier, kernel: Any, bias: Any = None) -> Classifier:
    """`trained` with another last layer: `kernel` [features, outputs], and a `bias` or zeros."""
    network, variables = trained.weights
    head = {"kernel": kernel, "bias": np.zeros_like(kernel[0]) if bias is None else bias}
    variables = variables | {"params": variables["params"] | {HEAD: head}}
    return dataclasses.replace(
        trained, core=Weights(network._replace(classes=kernel.shape[1]), variables)
    )


def _random_variables(network: Network, seed: int) -> dict:
    """He's initialisation, drawn in NumPy: compiling Flax's takes longer than a short training."""
    rng = np.random.default_rng(seed)

    def draw(path: tuple[str, ...], shape: tuple[int, ...]) -> np.ndarray:
        if path[-1] != "kernel":
            return np.full(shape, path[-1] in ("scale", "var"), np.float32)
        gain = 1 if path[-2] == HEAD else 2
        return rng.standard_normal(shape, np.float32) * math.sqrt(gain / math.prod(shape[:-1]))

    return unflatten_dict(
        {path: draw(path, leaf.shape) for path, leaf in flatten_dict(network.shapes()).items()}
    )
