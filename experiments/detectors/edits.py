"""What ordinarily happens to a photograph, and should not be taken for an attack."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

_IMAGES_FOR_EACH_JPEG = 15  # Odd, so that they are paired with every budget.
EDIT_TITLES = {
    "grey_noise_2": "Grey noise of 2/255",
    "colour_noise_2": "Colour noise of 2/255",
    "sharpened": "Sharpened",
    "jpeg_90": "JPEG at 90",
    "jpeg_75": "JPEG at 75",
}


def ordinary_edits(images: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """8-bit `images` after each harmless edit, by the names in EDIT_TITLES."""
    noise = np.random.default_rng(seed).standard_normal(images.shape, np.float32)

    def noisy(levels: np.ndarray) -> np.ndarray:
        return np.clip(np.round(images + levels), 0, 255).astype(np.uint8)

    def each(edit: Callable[[Image.Image], Image.Image]) -> np.ndarray:
        return np.stack([np.asarray(edit(Image.fromarray(image))) for image in images])

    return {
        "grey_noise_2": noisy(2 * noise[..., :1]),
        "colour_noise_2": noisy(2 * noise),
        "sharpened": each(lambda image: image.filter(ImageFilter.UnsharpMask(1, 100, 0))),
        "jpeg_90": each(lambda image: _recompressed(image, 90)),
        "jpeg_75": each(lambda image: _recompressed(image, 75)),
    }


def partly_recompressed(images: np.ndarray) -> np.ndarray:
    """`images`, of which 2 in 15 have been saved as JPEG.

    A detector that is trained on no JPEG flags two in five of them.
    """
    images = images.copy()
    for start, quality in ((0, 90), (7, 75)):
        for index in range(start, len(images), _IMAGES_FOR_EACH_JPEG):
            images[index] = _recompressed(Image.fromarray(images[index]), quality)
    return images


def _recompressed(image: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)
