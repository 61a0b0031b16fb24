"""A Flax classifier of any family."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers.convolution import as_written, worth_preparing
from experiments.classifiers.families import FAMILIES
from experiments.classifiers.layers import PREPARED, Style, fold

HEAD = "head"


class Network(NamedTuple):
    """A Flax architecture and its options: all that fixes the computation but the weights."""

    architecture: str  # One of FAMILIES, after `tf_` if it was trained in TensorFlow.
    classes: int
    width: float = 1.0
    small_stem: bool = False

    def module(self, training: bool, blank: bool = False) -> "_Module":
        tensorflow = self.architecture.startswith("tf_")
        style = Style(training, self.width, self.small_stem, tensorflow, blank)
        return _Module(self.architecture.removeprefix("tf_"), self.classes, style)

    def initialise(self, key: Array, blank: bool = False) -> dict[str, Any]:
        return dict(self.module(training=True, blank=blank).init(key, jnp.zeros((1, 32, 32, 3))))

    def shapes(self) -> dict[str, Any]:
        return _initialised.eval_shape(self)

    def folded(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters for inference, with batch norm folded into the convolutions."""
        return fold(variables, self.module(False).style.epsilon)

    def backbone(self, variables: Mapping[str, Any], side: int) -> Partial:
        """The function from normalised images to logits, with batch norm folded away.

        It takes any size, and is fastest at `side`.
        """
        folded = {"params": jax.device_put(self.folded(variables))}
        if any(map(worth_preparing, jax.tree.leaves(folded))):
            folded |= _prepared(self, folded, side)
        return Partial(self, folded)

    def __call__(self, folded: dict[str, Any], inputs: Array) -> Array:
        return jnp.asarray(self.module(training=False).apply(folded, inputs))


@jax.jit(static_argnums=0)  # It is never run. This only keeps the trace for the next call.
def _initialised(network: Network) -> dict[str, Any]:
    with as_written(True):  # The faster forms are slower to trace.
        return network.initialise(jax.random.key(0), blank=True)


@jax.jit(static_argnums=(0, 2))
def _prepared(network: Network, folded: dict[str, Any], side: int) -> dict[str, Any]:
    blank = jnp.zeros((1, side, side, 3))
    with as_written(True):
        return dict(network.module(training=False).apply(folded, blank, mutable=PREPARED)[1])


class _Module(nn.Module):
    architecture: str
    classes: int
    style: Style

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        features = FAMILIES[self.architecture](self.architecture, self.style, inputs)
        return nn.Dense(self.classes, name=HEAD)(features)
