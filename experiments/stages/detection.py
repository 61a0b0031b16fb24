"""Trains a QES detector and tries it on submitted images."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import qes
from experiments.batching import map_batches, to_float
from experiments.storage.results import Row, row

_TRAINING_SIDE = 32
_MOST_CROPS_OF_AN_IMAGE = 10


def train_detector(
    architecture: qes.Architecture,
    bits: int,
    natural: np.ndarray,
    adversarial: np.ndarray,
    for_boundaries: np.ndarray,
    seed: int,
) -> qes.Detector:
    """From pairs of 8-bit images, with boundaries set on other natural ones."""
    clean, attacked = (jnp.asarray(to_float(_crops(x, seed))) for x in (natural, adversarial))
    layers = qes.train(jax.random.key(seed), architecture, bits, clean, attacked)
    score = functools.partial(qes.layer_scores, layers)
    scores = map_batches(score, for_boundaries, description="Setting boundaries")
    return qes.Detector(layers, qes.fit_boundaries(scores))


def detect(detector: qes.Detector, images: np.ndarray) -> qes.Detection:
    run = functools.partial(qes.detect, detector)
    return map_batches(run, images, description="Detecting", batches_at_once=4)


def detection_row(natural: qes.Detection, submitted: qes.Detection, depth: int) -> Row:
    exits = np.asarray(qes.exit_fractions(submitted, depth))
    return row(
        {} if submitted is natural else qes.quality(natural, submitted)._asdict(),
        {f"exit_at_layer_{layer}": share for layer, share in enumerate(exits, start=1)},
        flagged=submitted.adversarial.mean(),
    )


def _crops(images: np.ndarray, seed: int) -> np.ndarray:
    """A score is a mean over positions, so crops of a large image are enough to train on."""
    side = min(_TRAINING_SIDE, images.shape[1])
    each = min((images.shape[1] // side) ** 2, _MOST_CROPS_OF_AN_IMAGE)
    corners = np.random.default_rng(seed).integers(
        images.shape[1] - side + 1, size=(len(images) * each, 2)
    )
    return np.stack(
        [images[n // each, y : y + side, x : x + side] for n, (y, x) in enumerate(corners)]
    )
