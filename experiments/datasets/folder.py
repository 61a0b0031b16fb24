"""A user's folder of images: one sub-folder for each class, or no labels at all."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from experiments import terminal
from experiments.datasets.dataset import Dataset, Split, partition

MAX_BYTES = 4 * 2**30
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def load_folder(folder: Path, image_size: int) -> Dataset:
    if not folder.is_dir():
        raise FileNotFoundError(f"--images must be a folder, and {folder} is not one")
    files = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file()]
    paths = [path for path in files if _is_image(path)]
    if not paths:
        raise ValueError(f"{folder} holds no images ({', '.join(sorted(_SUFFIXES))})")
    if len(paths) * image_size**2 * 3 > MAX_BYTES:
        raise ValueError(
            f"{len(paths):,} images of {image_size}x{image_size} pixels exceed the limit of "
            f"{MAX_BYTES // 2**30} GiB; use fewer images or a smaller --image_size"
        )
    class_names, labels = _labels(folder, paths)
    images = [read_image(folder / path, image_size) for path in terminal.track(paths, "Reading")]
    description = f"{len(paths):,} images from {folder}, at {image_size}x{image_size} pixels"
    if len(files) > len(paths):
        description += f" ({len(files) - len(paths):,} other files skipped)"
    splits = partition(Split(np.stack(images), labels), 6, 2, 2)
    return Dataset(folder.resolve().name, description, class_names, *splits)


def read_image(path: Path, size: int) -> np.ndarray:
    """The picture that a viewer shows, cropped to its central square and resized."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {path}: {error}") from None
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255.
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError(f"{path} has 32-bit pixels of unknown range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size)))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not any(part[0] == "." for part in path.parts)


def _labels(folder: Path, paths: list[Path]) -> tuple[tuple[str, ...], np.ndarray]:
    loose = [path for path in paths if len(path.parts) == 1]
    if len(loose) == len(paths):
        return (), np.zeros(len(paths), np.int32)
    if loose:
        raise ValueError(f"{folder / loose[0]} has no class: move it into one of the sub-folders")
    names, labels = np.unique([path.parts[0] for path in paths], return_inverse=True)
    if {"train", "test", "val"} >= {name.lower() for name in names}:
        raise ValueError(f"{folder} holds splits, not classes; pass {folder / names[0]} instead")
    return tuple(names.tolist()), labels.astype(np.int32)
