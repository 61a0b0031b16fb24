"""Gives the cloud model its own view of pictures that were resized for the edge model."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from experiments.classifiers.runtimes.callbacks import on_host
from experiments.common.batching import to_float, to_uint8
from experiments.datasets import Framing, Images

_ROWS_AT_ONCE = 64


class Originals:
    """Finds, from an image as it was read, the same file as another model frames it.

    Pictures of many shapes must be brought to one before they can be attacked, and a square that
    was cut for one model lacks the sides that another would stretch into view. A clean request is
    the file itself. An attacked one is the image as it is saved, so it has no original.
    """

    def __init__(
        self, pairs: list[tuple[Images, Images]], framing: Framing, is_framed: bool
    ) -> None:
        """Each pair holds the same files twice: as they were read, and for the other model.

        Its `framing` is still to be applied to those, unless they are `is_framed`.
        """
        self._framing = None if is_framed else framing
        self._places: dict[bytes, tuple[Images, int]] = {}
        for read, framed in pairs:
            for rows in np.array_split(np.arange(len(read)), len(read) // _ROWS_AT_ONCE + 1):
                places = ((framed, row) for row in rows.tolist())
                self._places.update(zip(map(_digest, read[rows]), places, strict=True))

    def find(self, image: np.ndarray) -> np.ndarray | None:
        """The other view of an 8-bit `image`, or None if no file was read as just that."""
        framed, row = self._places.get(_digest(image), (None, 0))
        if framed is None:
            return None
        (view,) = framed[np.array([row])]
        return np.asarray(self._framing.picture(Image.fromarray(view))) if self._framing else view

    def swapped_in(self, images: Array, framed: Array) -> Array:
        """`framed` with the other view of each of `images` that has one, and the same gradient."""

        def choose(images: np.ndarray, framed: np.ndarray) -> np.ndarray:
            views = zip(map(self.find, to_uint8(images)), framed, strict=True)
            return np.stack([usual if view is None else to_float(view) for view, usual in views])

        images, fixed = jax.lax.stop_gradient((jnp.asarray(images), jnp.asarray(framed)))
        return on_host(choose, framed.shape, images, fixed) + (framed - fixed)


def _digest(image: np.ndarray) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()
