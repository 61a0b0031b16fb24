"""What ordinarily happens to a photograph, and should not be taken for an attack."""

import io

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

    return {
        "grey_noise_2": noisy(2 * noise[..., :1]),
        "colour_noise_2": noisy(2 * noise),
        "sharpened": np.stack([np.asarray(sharpened(Image.fromarray(x), 100)) for x in images]),
        "jpeg_90": as_jpeg(images, 90),
        "jpeg_75": as_jpeg(images, 75),
    }


def sharpened(picture: Image.Image, percent: int) -> Image.Image:
    """`picture` under an unsharp mask of this strength, with a radius of one pixel."""
    return picture.filter(ImageFilter.UnsharpMask(1, percent, 0))


def as_jpeg(images: np.ndarray, quality: int) -> np.ndarray:
    """8-bit `images` once saved as JPEG, with colour at half resolution, and read again."""
    return np.stack([np.asarray(_recompressed(Image.fromarray(x), quality)) for x in images])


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
