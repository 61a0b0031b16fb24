"""Image files, decoded only when they are asked for."""

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from experiments.datasets.framing import Framing

SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@dataclasses.dataclass(frozen=True)
class ImageFiles:
    """Stands in for a uint8 array [N, H, W, 3] that is indexed by arrays of rows."""

    paths: np.ndarray
    framing: Framing | None
    size: tuple[int, int] = (0, 0)  # Without a framing, the height and width that all have.

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *((self.framing.image_size,) * 2 if self.framing else self.size), 3

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.empty((len(rows), *self.shape[1:]), np.uint8)
        with ThreadPoolExecutor() as threads:
            decoded = threads.map(lambda path: read_image(path, self.framing), self.paths[rows])
            for index, image in enumerate(decoded):
                images[index] = image
        return images


def read_image(path: Path, framing: Framing | None) -> np.ndarray:
    """The picture that a viewer shows, framed."""
    with opened(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255.
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError(f"{path} has 32-bit pixels of unknown range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return np.asarray(framing.picture(image) if framing else image)


def shown_size(path: Path) -> tuple[int, int]:
    """The height and width that a viewer shows."""
    with opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size if on_its_side else (image.height, image.width)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {path}: {error}") from None
