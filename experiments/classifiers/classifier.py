"""A classifier of any origin, with everything needed to deploy it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers.network import Network
from experiments.common.batching import map_batches
from experiments.datasets import Framing, Images


class Preprocessing(NamedTuple):
    """What a model does to images in [0, 1] before its first layer: resizing and normalising."""

    framing: Framing | None = None  # None takes images at whatever size they have.
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def inputs(self, images: Array) -> Array:
        """Images [N, H, W, 3], resized and normalised."""
        framed = images if self.framing is None else self.framing.batch(images)
        return (framed - jnp.array(self.mean)) / jnp.array(self.std)

    def __call__(self, backbone: Partial, images: Array) -> Array:
        # A GPU's default precision would let the batch size tip a decision at the threshold.
        with jax.default_matmul_precision("highest"):
            return backbone(self.inputs(images))


class Weights(NamedTuple):
    """A Flax network with its variables. Only such a classifier can be trained and stored."""

    network: Network
    variables: dict[str, Any]  # Flax's `params` and `batch_stats`.

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A model with its preprocessing, class names, temperature and gate thresholds."""

    core: Weights | Partial  # Or any function from preprocessed images to logits.
    preprocessing: Preprocessing
    class_names: tuple[str, ...] = ()  # Empty if its file does not say.
    temperature: float = 1.0
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)  # By gate.
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)  # How it was trained.

    @functools.cached_property
    def backbone(self) -> Partial:
        """The function from preprocessed images to logits."""
        core, framing = self.core, self.preprocessing.framing
        if not isinstance(core, Weights):
            return core
        assert framing is not None
        return core.network.backbone(core.variables, framing.image_size)

    @property
    def model(self) -> Partial:
        """The function from images in [0, 1] to logits."""
        return Partial(self.preprocessing, self.backbone)

    @property
    def weights(self) -> Weights:
        """Its Flax network and variables. An ONNX file or a function has none."""
        if not isinstance(self.core, Weights):
            raise ValueError(
                "this needs a Flax model: a built-in or timm one, and not an ONNX file"
            )
        return self.core

    def logits(self, images: Images) -> np.ndarray:
        """Logits for any number of 8-bit images."""
        side = self.preprocessing.framing.image_size if self.preprocessing.framing else 0
        return map_batches(self.batch_logits, images, description="Classifying", working_side=side)

    def batch_logits(self, images: np.ndarray) -> Array:
        """Logits for one batch of float images, from `model` compiled."""
        return _call(self.model, images)


@jax.jit
def _call(model: Partial, images: Array) -> Array:
    return model(images)
