"""Users' scores and labels, each checked as it is read."""

from pathlib import Path

import numpy as np

import attacks
from experiments.storage.arrays import check_rows, read_array

_SUM_TOLERANCE = 0.02  # Allows for probabilities that were rounded on saving.


def read_logits(path: Path) -> np.ndarray:
    """Scores [images, classes] as logits. Rows that sum to 1, or to 100, are probabilities."""
    scores = read_array(path)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise ValueError(
            f"{path} must have a column for each class, but its shape is {scores.shape}"
        )
    largest, least = scores.max(axis=1), scores.min()
    check_rows(path, np.isnan(largest) | np.isposinf(largest), "holds NaN or infinity")
    check_rows(path, np.isneginf(largest), "has no finite score")
    if least >= 0:
        sums = scores.sum(axis=1, dtype=float)
        if any(np.allclose(sums, whole, rtol=_SUM_TOLERANCE) for whole in (1, 100)):
            scores /= sums[:, None]
            return np.asarray(attacks.logits_from_probabilities(scores))
        off = ~np.isclose(sums, 1, rtol=_SUM_TOLERANCE) & (largest.max() <= 1)
        check_rows(path, off, "does not sum to 1, although the scores look like probabilities")
    scores -= largest[:, None]
    if np.isneginf(least):  # A log-probability of minus infinity is a probability of 0.
        finite, floor = np.isfinite(scores), float(attacks.logits_from_probabilities(0.0))
        scores[~finite] = scores.min(where=finite, initial=floor)
    return scores


def read_labels(path: Path, classes: int) -> np.ndarray:
    """Class numbers from 0, one for each image, or one-hot rows."""
    labels = read_array(path)
    if labels.ndim == 2 and labels.shape[1] == classes and np.all(labels.sum(axis=1) == 1):
        check_rows(path, ~np.isin(labels, (0, 1)), "is not one-hot")
        return labels.argmax(axis=1)
    if labels.size != len(labels):
        raise ValueError(f"{path} must hold one label for each image, but has shape {labels.shape}")
    unknown = ~np.isin(labels, np.arange(classes))
    check_rows(path, unknown, f"is not a class number from 0 to {classes - 1}")
    return labels.ravel().astype(np.int32)
