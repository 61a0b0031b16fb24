"""Image files, decoded only when they are asked for."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from experiments.common.threads import map_on_threads
from experiments.datasets.framing import Framing
from experiments.storage.files import stamps

SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
"""A file with one of these must be a picture. Any other file is one if Pillow says so."""
# Pillow knows these, but needs another program to decode them. For EPS it would run Ghostscript.
_NOT_DECODED = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_TINY_BYTES, _FILES_TO_JUDGE_BY = 2**14, 8
# Pillow warns of a 108-megapixel photograph. It still refuses one of over 178.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclasses.dataclass(frozen=True)
class ImageFiles:
    """Stands in for a uint8 array [N, H, W, 3] that is indexed by arrays of rows.

    Without a framing, a picture lies at the top left of `size`, or is cut to its middle to fit.
    """

    paths: np.ndarray
    framing: Framing | None
    size: tuple[int, int] = (0, 0)  # Height and width.

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *(self.framing.shape if self.framing else self.size), 3

    def __len__(self) -> int:
        return len(self.paths)

    def __fingerprint__(self) -> tuple:
        """Reading every file would take as long as the work that the cache saves."""
        return stamps(*self.paths), self.framing, self.size

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = np.zeros((len(rows), *self.shape[1:]), np.uint8)

        def read(path: Path, canvas: np.ndarray) -> None:
            image = read_image(path)
            image = self.framing.picture(image) if self.framing else _middle(image, *self.size)
            canvas[: image.height, : image.width] = np.asarray(image)

        paths = self.paths[rows]
        largest = max((path.stat().st_size for path in paths[:_FILES_TO_JUDGE_BY]), default=0)
        for_each_file(read, paths, images, size_bytes=largest)
        return images


def for_each_file(work: Callable[..., None], *arguments: Iterable, size_bytes: int) -> None:
    """Calls `work` as `map` would, on all cores unless files of `size_bytes` are tiny.

    Tiny pictures take three times as long on threads, which then wait for Python's lock.
    """
    threads = None if size_bytes > _TINY_BYTES else 1
    list(map_on_threads(lambda each: work(*each), zip(*arguments, strict=True), threads))


def _middle(image: Image.Image, height: int, width: int) -> Image.Image:
    height, width = min(height, image.height), min(width, image.width)
    top, left = (image.height - height) // 2, (image.width - width) // 2
    return image.crop((left, top, left + width, top + height))


def read_image(path: Path) -> Image.Image:
    """The picture that a viewer shows, in RGB."""
    with opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = _from_deep_grey(image)
    elif image.mode in ("I", "F"):
        raise ValueError(f"{path} has 32-bit pixels of unknown range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """12 or 16 bits as 8. Pillow would clip them at 255, and ignore that a TIFF's 0 is white."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    grey = np.asarray(image) / (2**bits - 1)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 1 - grey
    return Image.fromarray(np.round(255 * grey).astype(np.uint8))


def is_picture(path: Path) -> bool:
    """Whether a file is named as a picture or, whatever its name, begins as one."""
    if path.suffix.lower() in SUFFIXES:
        return True
    with contextlib.suppress(ValueError):
        if path.is_file():  # Opening a named pipe would wait for ever.
            with opened(path):
                return True
    return False


@functools.cache
def _formats() -> list[str]:
    Image.preinit()  # The common formats are then tried first.
    Image.init()
    return [name for name in Image.ID if name not in _NOT_DECODED]


def shown_size(path: Path) -> tuple[int, int]:
    """The height and width that a viewer shows."""
    with opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        already_turned = image.format == "TIFF"  # Pillow does that on opening.
        return image.size if on_its_side and not already_turned else (image.height, image.width)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Opens a picture. Any failure to read it becomes a ValueError that names the file."""
    try:
        with Image.open(path, formats=_formats()) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {path}: {error}") from None
