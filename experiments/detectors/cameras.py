"""Training pairs like the pictures that devices send: noisy, sharpened, and mostly JPEG."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from PIL import Image

import attacks
from experiments.common.batching import to_uint8
from experiments.detectors import edits

QUALITIES = (95, 90, 75)
OTHER_TITLES = {"grey_pgd": "Grey PGD", "smooth_pgd": "Low-frequency PGD", "square": "Square"}

_MOST_DRAWS_OF_A_PAIR, _ENOUGH_PAIRS = 4, 50_000
_TRAINING_QUALITIES = (None, 95, 95, 95, 90, 90, 90, 90)  # At 75 too little is left to learn from.
_SQUARE_STEPS, _BLUR = 100, 4
_GREY_NOISE, _COLOUR_NOISE = 1.5 / 255, 1.2 / 255  # The largest deviations.
_ZOOMED, _SHRUNK, _SHARPENED, _NOISY = 0.2, 0.05, 0.1, 0.2  # Shares of the pairs.


def other_attacks(model: attacks.Model, epsilon: float) -> dict[str, attacks.Attack]:
    """Attacks that leave other traces than PGD's, by the names in OTHER_TITLES."""
    model = attacks.as_pytree(model)
    return {
        "grey_pgd": attacks.bim(Partial(_filtered, model, 1.0, 0.0), epsilon),
        "smooth_pgd": attacks.bim(Partial(_filtered, model, 0.0, 1.0), epsilon),
        "square": attacks.square(model, epsilon, _SQUARE_STEPS),
    }


def as_sent(
    natural: np.ndarray, adversarial: np.ndarray, stays_lossless: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to four random variants of each pair of 8-bit square crops.

    The natural crop is edited, the pair's perturbation is added to that, and both are saved at one
    quality, so that only the perturbation tells them apart.
    """
    rng, pairs = np.random.default_rng(seed), []
    perturbations = adversarial.astype(np.int16) - natural
    for _ in range(np.clip(_ENOUGH_PAIRS // len(natural), 1, _MOST_DRAWS_OF_A_PAIR)):
        for image, delta, lossless in zip(natural, perturbations, stays_lossless, strict=True):
            scene = _photographed(image, rng)
            pair = np.stack([scene, np.clip(scene + delta, 0, 255).astype(np.uint8)])
            quality = _TRAINING_QUALITIES[rng.integers(len(_TRAINING_QUALITIES))]
            pairs.append(pair if lossless or not quality else edits.as_jpeg(pair, quality))
    clean, perturbed = np.stack(pairs, axis=1)
    return clean, perturbed


def _photographed(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`image` with, by chance, less or more detail, sharpening and a sensor's noise."""
    side, picture, lens = len(image), Image.fromarray(image), rng.random()
    if lens < _ZOOMED:
        part = side * rng.uniform(0.25, 0.75)
        left, top = rng.uniform(0, side - part, 2)
        box = (left, top, left + part, top + part)
        picture = picture.resize((side, side), Image.Resampling.BICUBIC, box)
    elif lens < _ZOOMED + _SHRUNK:
        mirrored = Image.fromarray(np.pad(image, [(0, side), (0, side), (0, 0)], "reflect"))
        picture = mirrored.resize((side, side), Image.Resampling.BOX)
    if rng.random() < _SHARPENED:
        picture = edits.sharpened(picture, int(rng.integers(100)))
    if rng.random() >= _NOISY:
        return np.asarray(picture)
    grey = rng.normal(0, rng.uniform(0, _GREY_NOISE), (side, side, 1))
    colour = rng.normal(0, rng.uniform(0, _COLOUR_NOISE), image.shape)
    return to_uint8(np.clip(np.asarray(picture) / 255 + grey + colour, 0, 1))


def _filtered(model: Callable, grey: float, smooth: float, images: Array) -> Array:
    """`model`, with its gradient made so `grey` and so `smooth`, each from 0 to 1."""
    count, height, width, colours = images.shape
    seen = images + grey * (jnp.mean(images, axis=-1, keepdims=True) - images)
    coarse = (count, -(-height // _BLUR), -(-width // _BLUR), colours)
    blurred = jax.image.resize(jax.image.resize(seen, coarse, "linear"), seen.shape, "linear")
    seen += smooth * (blurred - seen)
    return model(jax.lax.stop_gradient(images) + (seen - jax.lax.stop_gradient(seen)))
