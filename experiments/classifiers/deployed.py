"""A model whose answers come from the runtime that it ships on, and its gradients from JAX."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

import attacks
from experiments.classifiers import outputs
from experiments.classifiers.preprocessing import Preprocessing
from experiments.classifiers.runtimes.callbacks import on_host
from experiments.classifiers.runtimes.interface import Runtime

TWIN = "its twin"


class Deployed(NamedTuple):
    """A runtime, and how its output is read as logits."""

    runtime: Runtime
    kind: str  # One of `outputs.KINDS`.
    classes: int
    gradients: str | None  # Where they come from, in words. None if there are none.
    columns: tuple[int, ...] | None = None  # Its classes, if they are taken in another order.
    recipe_is_guessed: bool = True  # Flags or defaults gave its preprocessing, and no checkpoint.
    kind_is_guessed: bool = True

    def scores(self, preprocessing: Preprocessing, images: np.ndarray) -> np.ndarray:
        """The runtime's own output [N, K] for float images in [0, 1]."""
        return self.runtime.scores(preprocessing.deployed_inputs(images))

    def logits(self, preprocessing: Preprocessing, images: np.ndarray) -> np.ndarray:
        """The runtime's logits [N, classes] for float images in [0, 1]."""
        logits = outputs.to_logits(self.scores(preprocessing, images), self.kind)
        return logits if self.columns is None else take_columns(logits, self.columns)

    def model(self, preprocessing: Preprocessing, imitation: Callable) -> attacks.Model:
        """`logits` as a JAX function, with the gradient of `imitation`, which takes images too.

        So an attack stops on the runtime's answer, and keeps the step that is best by it.
        """
        answer = Partial(_with_gradient_of, Partial(_Answers(self, preprocessing)))
        if self.has_close_imitation:
            return attacks.imitated(answer, imitation)
        return Partial(_with_gradient_of, *answer.args, imitation)

    @property
    def has_close_imitation(self) -> bool:
        """Whether its gradients come from the same arithmetic, and not from a twin or integers."""
        return self.gradients not in (None, TWIN) and not self.runtime.approximate


def take_columns(logits: Any, columns: Any) -> Any:
    """`logits` in the order of `columns`. A class that the model lacks, -1, is never its answer."""
    columns = np.asarray(columns)
    return logits[:, columns] - np.float32(1000) * (columns < 0)


class _Answers(NamedTuple):
    """It is compared by value, so that equal models share their compilations."""

    deployed: Deployed
    preprocessing: Preprocessing

    def __call__(self, images: Array) -> Array:
        logits = functools.partial(self.deployed.logits, self.preprocessing)
        return on_host(logits, (len(images), self.deployed.classes), images)

    def match_the_imitations(self, images: Array) -> bool:
        """Whether that calls this very runtime on the same pixels, and reads it alike."""
        deployed, (framing, _, _, colours, originals) = self
        own = deployed.gradients == deployed.runtime.name and deployed.kind == "logits"
        redrawn = (
            colours == "grey" or originals or (framing and framing.resizes(*images.shape[1:3]))
        )
        return own and not redrawn


@jax.custom_vjp
def _with_gradient_of(answers: Partial, imitation: Partial, images: Array) -> Array:
    return answers(images)


def _forward(answers: Any, imitation: Partial, images: Array) -> tuple[Array, Callable]:
    imitated, pull_back = jax.vjp(imitation, images)
    return imitated if answers.func.match_the_imitations(images) else answers(images), pull_back


_with_gradient_of.defvjp(_forward, lambda pull_back, pull: (None, None, *pull_back(pull)))
