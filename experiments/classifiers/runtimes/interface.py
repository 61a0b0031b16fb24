"""What offgate needs of any runtime."""

import abc
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

_CHANNELS = (1, 3)
_SCORES_BY_NAME = re.compile("logit|prob|score|softmax|pred", re.IGNORECASE)


class Levels(NamedTuple):
    """The integers that stand for real values: a value is `scale * (level - zero)`."""

    scale: float
    zero: int
    dtype: Any

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest value."""
        levels = np.iinfo(self.dtype)
        return self.scale * (levels.min - self.zero), self.scale * (levels.max - self.zero)


class Port(NamedTuple):
    """A model's input. A size is 0 where the model leaves it free."""

    name: str
    layout: str  # NCHW, NHWC or, for grey images, NHW.
    batch: int
    height: int
    width: int
    channels: int
    dtype: Any = np.float32
    levels: Levels | None = None  # If it takes integers, or quantises its input at once.

    @staticmethod
    def of(source: object, name: str, shape: Sequence[Any], dtype: Any) -> "Port":
        """From a declared shape, in which anything but a positive number is a free size."""
        sizes = [n if isinstance(n, int) and n > 0 else 0 for n in shape]
        fitting = [
            layout
            for layout in ("NCHW", "NHWC")
            if len(sizes) == 4 and sizes[layout.index("C")] in _CHANNELS
        ]
        if len(sizes) == 3 and not {sizes[0], sizes[2]} & {3}:
            fitting = ["NHW"]
        if len(fitting) != 1:
            raise ValueError(f"{source} takes {list(shape)}, not grey or colour images in a batch")
        size = {"C": 1} | dict(zip(fitting[0], sizes, strict=True))
        levels = Levels(1.0, 0, dtype) if np.issubdtype(dtype, np.integer) else None
        return Port(name, fitting[0], size["N"], size["H"], size["W"], size["C"], dtype, levels)

    def arrange(self, images: Any) -> Any:
        """NHWC `images` in this layout."""
        if self.layout == "NHW":
            return images[..., 0]
        return images.transpose(0, 3, 1, 2) if self.layout == "NCHW" else images

    def feed(self, images: np.ndarray) -> np.ndarray:
        """Normalised NHWC `images` as the runtime takes them."""
        if self.levels and np.issubdtype(self.dtype, np.integer):
            inside = images.clip(*self.levels.span)
            images = np.round(inside / np.float32(self.levels.scale)) + self.levels.zero
        return np.ascontiguousarray(self.arrange(images), self.dtype)


class Runtime(abc.ABC):
    """A model, loaded in the program that it ships on.

    Attributes:
      name: the program and its version.
      source: the model, as messages name it.
      outputs: the names of all its outputs, of which `output` is read.
      class_names: those that the model itself gives, if any.
      approximate: it computes in integers, so that an import rounds some values differently.
      is_imported: its gradients come from a copy of its graph in JAX, and not from itself.
    """

    name: str
    source: str
    port: Port
    outputs: tuple[str, ...] = ("",)
    output: str = ""
    class_names: tuple[str, ...] = ()
    approximate: bool = False
    is_imported: bool = True

    @abc.abstractmethod
    def call(self, fed: np.ndarray) -> np.ndarray:
        """The output, in real values, of one call on what `Port.feed` made."""

    @abc.abstractmethod
    def differentiable(self, unsquashed: bool) -> tuple[Partial, bool]:
        """`scores` as a JAX function with a gradient, and whether it ends before a squashing.

        With `unsquashed` it leaves out a final softmax or sigmoid, where it finds one.

        Raises:
          ValueError: if the model cannot be differentiated, with the cause.
        """

    def scores(self, images: np.ndarray) -> np.ndarray:
        """The outputs [N, K] for normalised NHWC images.

        Each image goes through alone, as on a device: dynamic quantisation would otherwise let its
        neighbours change its answer. If the model fixes a batch size, the image fills the batch.
        """
        batch = self.port.batch or 1
        answers = (self.call(each[None].repeat(batch, 0)) for each in self.port.feed(images))
        return np.stack([answer.reshape(batch, -1)[0] for answer in answers]).astype(np.float32)

    def largest_batch(self, images: np.ndarray) -> int:
        """How many of these normalised images one call takes: all, or the model's fixed number."""
        if self.port.batch:
            return self.port.batch
        try:
            whole = self.call(self.port.feed(images)).size == self.scores(images[:1]).size * len(
                images
            )
        except ValueError:  # A graph may declare a free batch, and reshape to one of 1.
            whole = False
        return len(images) if whole else 1

    def choose_output(self, wanted: str | None, with_scores: Sequence[str]) -> int:
        """Sets `output`, and returns its place. `wanted` is a name, or a place from 0.

        By default it is the first of those `with_scores` whose name suggests scores, or else
        simply the first of them.
        """
        if wanted is None:
            named = [name for name in with_scores if _SCORES_BY_NAME.search(name)]
            if not with_scores:
                raise ValueError(f"{self.source} gives only integers, not a score for each class")
            wanted = (named or with_scores)[0]
        places = {str(n): name for n, name in enumerate(self.outputs)}
        self.output = wanted if wanted in self.outputs else places.get(wanted, "")
        if self.output not in with_scores:
            raise ValueError(
                f"{self.source} has no scores in an output {wanted}; "
                f"choose from {', '.join(with_scores)}"
            )
        return self.outputs.index(self.output)
