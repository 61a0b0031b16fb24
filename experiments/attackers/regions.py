"""The pixels that --mask or --patch leaves to an attacker."""

from pathlib import Path

import numpy as np

from experiments.attackers.flags import Config
from experiments.datasets.image_files import read_image


def mask(config: Config, height: int, width: int) -> np.ndarray | None:
    """[H, W, 1], true where images of this size may change, or None if all of them may."""
    if config.patch is not None:
        return _rectangle(str(config.patch), height, width)
    if config.mask is None:
        return None
    white = np.asarray(read_image(Path(config.mask))).mean(axis=2, keepdims=True) > 127
    if white.shape[:2] != (height, width):
        size = f"{white.shape[1]}x{white.shape[0]}"
        raise ValueError(
            f"--mask is {size} pixels, but the images are attacked at {width}x{height}"
        )
    if not white.any():
        raise ValueError(f"--mask={config.mask} has no white pixel, so nothing could change")
    return white


def _rectangle(text: str, height: int, width: int) -> np.ndarray:
    try:
        left, top, wide, tall = map(int, text.split(","))
    except ValueError:
        raise ValueError(f"--patch must be LEFT,TOP,WIDTH,HEIGHT in pixels, not {text!r}") from None
    if not (0 <= left < left + wide <= width and 0 <= top < top + tall <= height):
        raise ValueError(
            f"--patch={text} is empty, or not inside the images' {width}x{height} pixels"
        )
    inside = np.zeros((height, width, 1), bool)
    inside[top : top + tall, left : left + wide] = True
    return inside
