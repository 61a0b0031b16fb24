"""A trained classifier, with everything needed to deploy it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from experiments.batching import map_batches
from experiments.classifiers.convnet import ConvNet
from experiments.classifiers.layers import fold


class Network(NamedTuple):
    """All that fixes the computation, apart from the weights. Calling it gives logits."""

    architecture: str
    classes: int
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def module(self, training: bool) -> ConvNet:
        return ConvNet(self.architecture, self.classes, training)

    def preprocess(self, images: Array) -> Array:
        """Resizes and normalises. An image that is already at size is not resampled."""
        shape = (len(images), self.image_size, self.image_size, 3)
        resized = jax.image.resize(images, shape, "bilinear")
        return (resized - jnp.array(self.mean)) / jnp.array(self.std)

    def initialise(self, key: Array) -> dict[str, Any]:
        blank = jnp.zeros((1, self.image_size, self.image_size, 3))
        return dict(self.module(training=True).init(key, blank))

    def __call__(self, folded: dict[str, Any], images: Array) -> Array:
        # A GPU's default precision would let the batch size tip a decision at the threshold.
        with jax.default_matmul_precision("highest"):
            logits = self.module(training=False).apply({"params": folded}, self.preprocess(images))
        return jnp.asarray(logits)


@dataclasses.dataclass(frozen=True)
class Classifier:
    network: Network
    variables: dict[str, Any]  # Flax's `params` and `batch_stats`.
    class_names: tuple[str, ...]
    temperature: float = 1.0
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)  # By gate.
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)  # How it was trained.

    @functools.cached_property
    def model(self) -> Partial:
        """The function from images in [0, 1] to logits, with batch norm folded away."""
        folded = fold(self.variables["params"], self.variables["batch_stats"])
        return Partial(self.network, jax.device_put(folded))

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Logits for any number of 8-bit images."""
        return map_batches(self.batch_logits, images, description="Classifying")

    def batch_logits(self, images: np.ndarray) -> Array:
        """`model`, compiled."""
        return _call(self.model, images)


@jax.jit
def _call(model: Partial, images: Array) -> Array:
    return model(images)
