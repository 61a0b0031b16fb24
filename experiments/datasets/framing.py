"""How a picture of any shape becomes a model's input: by torchvision's arithmetic."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

# The last is OpenCV's and TensorFlow's default, which skips pixels when it shrinks a picture.
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos", "bilinear_aliased")
_IN_JAX = {"lanczos": "lanczos3", "bilinear_aliased": "bilinear"}
Size = tuple[int, int]  # Height and width.


class Framing(NamedTuple):
    """The shorter side is resized to `image_size / crop_fraction`, and the centre is cut out.

    A picture that is already at size is left as it is, unless `cuts_at_size`.
    """

    image_size: int
    interpolation: str = "bilinear"
    crop_fraction: float = 1.0
    stretch: bool = False  # Resize both sides to that length instead.
    image_width: int = 0  # Of an oblong input, whose height is then `image_size`.
    cuts_at_size: bool = False
    rounds_down: bool = False  # The corner of the cut, as transformers does.
    later_margin: int = 0  # The pixels that a second cut takes off. See `uncut`.

    @property
    def shape(self) -> Size:
        """The height and width of the result."""
        return self.image_size, self.image_width or self.image_size

    def uncut(self) -> "Framing":
        """The framing that keeps the border. This one then only cuts, to just its usual pixels."""
        height, width = (int(side / self.crop_fraction) for side in self.shape)
        return self._replace(
            image_size=height,
            image_width=self.image_width and width,
            crop_fraction=1.0,
            later_margin=height - self.image_size,
        )

    def picture(self, image: Image.Image) -> Image.Image:
        """One picture, resized and cut by Pillow."""
        size, (top, left) = self._size_and_corner(image.height, image.width)
        if self.interpolation == "bilinear_aliased":
            resized = _aliased(image, size)
        else:
            resized = image.resize(size[::-1], Image.Resampling[self.interpolation.upper()])
        return resized.crop((left, top, left + self.shape[1], top + self.shape[0]))

    def pictures(self, images: np.ndarray) -> np.ndarray:
        """8-bit images [N, H, W, C], each resized and cut by Pillow."""
        return np.stack([np.asarray(self.picture(Image.fromarray(each))) for each in images])

    def batch(self, images: Array) -> Array:
        """Floats [N, H, W, C] resized and cut, with a gradient and without Pillow's rounding."""
        if images.shape[3] > 4:
            raise ValueError(f"images must be [N, H, W, C], not {images.shape}")
        size, (top, left) = self._size_and_corner(*images.shape[1:3])
        if images.shape[1:3] == size == self.shape:
            return images
        resized = jax.image.resize(
            images,
            (len(images), *size, images.shape[3]),
            _IN_JAX.get(self.interpolation, self.interpolation),
            antialias=self.interpolation != "bilinear_aliased",
        )
        cut = resized[:, top : top + self.shape[0], left : left + self.shape[1]]
        overshoots = self.interpolation in ("bicubic", "lanczos") and size != images.shape[1:3]
        return jnp.clip(cut, 0, 1) if overshoots else cut

    def resizes(self, height: int, width: int) -> bool:
        """Whether a picture of this size is resampled, and not only cut or left alone."""
        return self._size_and_corner(height, width)[0] != (height, width)

    def describe(self, height: int = 0, width: int = 0) -> str:
        """What is done to a picture of this size, or else to one of any size, in words."""
        if not height:
            (tall, wide), cut = self.uncut().shape, f"{self.shape[1]}x{self.shape[0]}"
            resized = f"{'stretched to' if self.stretch else 'resized to cover'} {wide}x{tall}"
            whole = self.stretch and (tall, wide) == self.shape
            return f"{resized} ({self.interpolation})" + ("" if whole else f" and cut to {cut}")
        size, _ = self._size_and_corner(height, width)
        verb = "stretched" if self.stretch else "resized"
        resizing = f"{verb} to {size[1]}x{size[0]} ({self.interpolation})"
        steps = [resizing] * (size != (height, width))
        steps += [f"cut to the middle {self.shape[1]}x{self.shape[0]}"] * (size != self.shape)
        return f"{width}x{height} pixels, {' and '.join(steps) or 'neither resized nor cut'}"

    def _size_and_corner(self, height: int, width: int) -> tuple[Size, Size]:
        """The size to resize to, and the corner of the cut."""
        if (height, width) == self.shape and not self.cuts_at_size:
            return (height, width), (0, 0)
        size = tall, wide = self.uncut().shape
        if not self.stretch and tall == wide:
            size = tall * height // min(height, width), wide * width // min(height, width)
        elif not self.stretch:  # As timm covers an oblong.
            ratio = min(height / tall, width / wide)
            size = round(height / ratio), round(width / ratio)
        return size, (self._corner(size[0] - self.shape[0]), self._corner(size[1] - self.shape[1]))

    def _corner(self, excess: int) -> int:
        whole = math.floor if self.rounds_down else round
        return whole((excess + self.later_margin) / 2) - whole(self.later_margin / 2)


def _aliased(image: Image.Image, size: Size) -> Image.Image:
    from skimage.transform import resize

    pixels = np.asarray(image)
    resized = resize(pixels, size, 1, "edge", preserve_range=True, anti_aliasing=False)
    return Image.fromarray((resized if image.mode == "F" else resized.round()).astype(pixels.dtype))
