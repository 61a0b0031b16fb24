"""A classifier of any origin, with everything needed to deploy it."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from attacks import Model, batch_logits
from experiments.classifiers.deployed import Deployed
from experiments.classifiers.network import Network
from experiments.classifiers.preprocessing import Preprocessing
from experiments.common.batching import map_batches
from experiments.datasets import Images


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
    deployed: Deployed | None = None  # If another runtime answers. `core` then gives gradients.

    @functools.cached_property
    def backbone(self) -> Partial:
        """The function from preprocessed images to logits."""
        core, framing = self.core, self.preprocessing.framing
        if not isinstance(core, Weights):
            return core
        assert framing is not None
        return core.network.backbone(core.variables, framing.image_size)

    @property
    def model(self) -> Model:
        """The function from images in [0, 1] to logits."""
        in_jax = self.in_jax
        return self.deployed.model(self.preprocessing, in_jax) if self.deployed else in_jax

    @property
    def in_jax(self) -> Model:
        """`model` as JAX computes it. For a deployed one, this only imitates the runtime."""
        return Partial(self.preprocessing, self.backbone)

    @property
    def weights(self) -> Weights:
        """Its Flax network and variables. An imported file or a function has none."""
        if not isinstance(self.core, Weights):
            raise ValueError(
                "this needs a Flax model: a built-in one, or a timm one of the same families"
            )
        return self.core

    def fed(self, **changes: Any) -> "Classifier":
        """This classifier with other values for some fields of its preprocessing."""
        return dataclasses.replace(self, preprocessing=self.preprocessing._replace(**changes))

    def logits(self, images: Images) -> np.ndarray:
        """Logits for any number of 8-bit images."""
        side = self.preprocessing.framing.image_size if self.preprocessing.framing else 0
        return map_batches(self.batch_logits, images, description="Classifying", working_side=side)

    def batch_logits(self, images: np.ndarray) -> Array | np.ndarray:
        """Logits for one batch of float images, from its runtime or from `model` compiled."""
        if self.deployed:
            return self.deployed.logits(self.preprocessing, np.asarray(images))
        return batch_logits(self.model, images)

    def output_shape(self, batch_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of what `model` gives for a batch of images. Nothing is computed."""
        images = jax.ShapeDtypeStruct(batch_shape, np.float32)
        return jax.eval_shape(batch_logits, self.model, images).shape
