"""Tells when pictures are unlike those that set a detector's boundaries."""

from collections.abc import Iterable

import numpy as np

UsualRanges = dict[str, list[float]]  # For each trait, its 1st and 99th percentile.

_TRAITS = ("fine detail", "colour noise")
_FEWEST_UNUSUAL, _MOST_UNUSUAL_SHARE = 3, 0.25
_ENOUGH_PIXELS, _FEWEST_IMAGES = 20_000_000, 200


def enough_to_compare(images: np.ndarray) -> np.ndarray:
    """The first of `images` [N, H, W, 3]: all of a few thousand small ones, and fewer if large."""
    return images[: max(_ENOUGH_PIXELS // images[0, ..., 0].size, _FEWEST_IMAGES)]


def usual_ranges(*kinds: np.ndarray) -> UsualRanges:
    """The range in which nearly all images of these `kinds`, in 8 bits, have each trait."""
    traits = [_traits(image) for images in kinds for image in enough_to_compare(images)]
    ends = np.percentile(traits, (1, 99), axis=0)
    return dict(zip(_TRAITS, ends.T.tolist(), strict=True))


def differences(usual: UsualRanges, images: Iterable[np.ndarray]) -> list[str]:
    """In words, each way in which over a quarter of `images` lie outside the `usual` ranges."""
    found = []
    for trait, values in zip(_TRAITS, np.transpose([_traits(x) for x in images]), strict=True):
        least, most = usual[trait]
        for side, beyond in (("less", values < least), ("more", values > most)):
            if beyond.sum() >= _FEWEST_UNUSUAL and beyond.mean() > _MOST_UNUSUAL_SHARE:
                found.append(f"{beyond.mean():.0%} have {side} {trait}")
    return found


def _traits(image: np.ndarray) -> tuple[float, float]:
    """The mean second difference, along both axes, of brightness and of colour, in levels."""
    curvature = np.diff(np.diff(image.astype(np.float32), 2, axis=0), 2, axis=1)
    grey = curvature.mean(axis=-1, keepdims=True)
    return float(np.abs(grey).mean()), float(np.abs(curvature - grey).mean())
