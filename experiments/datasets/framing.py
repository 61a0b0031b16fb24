"""How a picture of any shape becomes a model's square input: by torchvision's arithmetic."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from PIL import Image

INTERPOLATIONS = ("bilinear", "bicubic")


class Framing(NamedTuple):
    """The shorter side is resized to `image_size / crop_fraction`, and the centre is cut out.

    A picture that is already at size is left as it is.
    """

    image_size: int
    interpolation: str = "bilinear"
    crop_fraction: float = 1.0
    stretch: bool = False  # Resize both sides to that length instead.

    def picture(self, image: Image.Image) -> Image.Image:
        """One picture, resized and cut by Pillow."""
        (height, width), (top, left) = self._size_and_corner(image.height, image.width)
        resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        return resized.crop((left, top, left + self.image_size, top + self.image_size))

    def batch(self, images: Array) -> Array:
        """Floats [N, H, W, 3] resized and cut, with a gradient and without Pillow's rounding."""
        if images.shape[1:3] == (self.image_size, self.image_size):
            return images
        shape, (top, left) = self._size_and_corner(*images.shape[1:3])
        resized = jax.image.resize(images, (len(images), *shape, 3), self.interpolation)
        cut = resized[:, top : top + self.image_size, left : left + self.image_size]
        return jnp.clip(cut, 0, 1) if self.interpolation == "bicubic" else cut

    def _size_and_corner(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The size to resize to, and the corner of the cut."""
        if height == width == self.image_size:
            return (height, width), (0, 0)
        side, shorter = int(self.image_size / self.crop_fraction), min(height, width)
        height, width = (side if self.stretch else side * n // shorter for n in (height, width))
        return (height, width), (
            round((height - self.image_size) / 2),
            round((width - self.image_size) / 2),
        )
