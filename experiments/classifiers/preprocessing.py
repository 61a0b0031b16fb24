"""What a model does to images before its first layer, in JAX and as a deployment does it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from PIL import Image

from experiments.classifiers.originals import Originals
from experiments.common.batching import to_float, to_uint8
from experiments.datasets import Framing

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # As Pillow and OpenCV make grey.
_OFF_THE_GRID = 0.01 / 255


class Preprocessing(NamedTuple):
    """What a model does to images in [0, 1] before its first layer: resizing and normalising."""

    framing: Framing | None = None  # None takes images at whatever size they have.
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)  # In the order of `colours`.
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    colours: str = "RGB"  # Or BGR, or grey.
    originals: Originals | None = None  # If the images were read for another model.

    def inputs(self, images: Array) -> Array:
        """RGB images [N, H, W, 3], resized and normalised."""
        framed = images if self.framing is None else self.framing.batch(images)
        if self.originals:
            framed = self.originals.swapped_in(images, framed)
        return self._normalised(framed @ _LUMA if self.colours == "grey" else framed)

    def deployed_inputs(self, images: np.ndarray) -> np.ndarray:
        """`inputs` by Pillow and NumPy, as a device computes them, and so without a gradient.

        An 8-bit image stays in 8 bits until it is normalised. That matters to a quantised model,
        for which half a level can change an answer.
        """
        return self._normalised(np.stack([self._framed(image) for image in images]))

    def pixels(self, inputs: Array) -> Array:
        """The resized RGB images that were normalised to `inputs`."""
        mean, std = self._statistics(inputs)
        pixels = jnp.broadcast_to(inputs * std + mean, (*inputs.shape[:3], 3))
        return pixels[..., ::-1] if self.colours == "BGR" else pixels

    def describe(self, height: int, width: int) -> str:
        """What is done to images of this size, in words."""
        framing = (
            self.framing.describe(height, width) if self.framing else f"{width}x{height} pixels"
        )
        count = 1 if self.colours == "grey" else 3
        mean, std = (", ".join(f"{x:.6g}" for x in each[:count]) for each in (self.mean, self.std))
        return f"{framing}; {self.colours}, mean ({mean}), deviation ({std})"

    def __call__(self, backbone: Partial, images: Array) -> Array:
        # A GPU's default precision would let the batch size tip a decision at the threshold.
        with jax.default_matmul_precision("highest"):
            return backbone(self.inputs(images))

    def _framed(self, image: np.ndarray) -> np.ndarray:
        frame: Any = self.framing.picture if self.framing else np.asarray
        levels, grey = to_uint8(image), self.colours == "grey"
        if np.abs(to_float(levels) - image).max() < _OFF_THE_GRID:
            if self.originals and (view := self.originals.find(levels)) is not None:
                levels, frame = view, np.asarray
            picture = Image.fromarray(levels).convert("L" if grey else "RGB")
            return to_float(np.atleast_3d(np.asarray(frame(picture))))
        planes = np.moveaxis(image @ _LUMA if grey else image, 2, 0).astype(np.float32)
        return np.dstack([np.asarray(frame(Image.fromarray(each))) for each in planes]).clip(0, 1)

    def _statistics(self, images: Array | np.ndarray) -> np.ndarray:
        return np.array([self.mean, self.std], np.float32)[:, : images.shape[3]]

    def _normalised(self, images: Any) -> Any:
        mean, std = self._statistics(images)
        return ((images[..., ::-1] if self.colours == "BGR" else images) - mean) / std
