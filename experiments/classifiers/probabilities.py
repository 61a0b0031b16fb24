"""Tells saved probabilities from logits, at any scale and rounding, and turns both into logits."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments.storage.arrays import check_rows

SAMPLE_ROWS = 2000  # Enough to tell what a file holds. Every row is then checked against that.
_SCALES = (1, 100, 256, 1000, 10_000, 65_536)  # With the tolerance, 255 and 65,535 too.
_SUM_TOLERANCE, _MOST_ROUNDED_AWAY = 0.02, 0.1
_INT8_ZERO = -128  # A quantised softmax's zero point.
_TINY = np.finfo(np.float32).tiny


class Logits(NamedTuple):
    """Logits [images, classes], and what the file held."""

    values: np.ndarray
    form: str  # In words.
    step: float = 0.0  # The step to which probabilities were rounded, if that made any 0.
    rounded_away: np.ndarray | None = None  # [images, classes]: those that it did.


def as_logits(path: Path, scores: np.ndarray) -> Logits:
    """`scores` [images, columns] as logits, in their own memory. One column is a sigmoid's."""
    largest = scores.max(axis=1)
    check_rows(path, np.isnan(largest) | np.isposinf(largest), "holds NaN or infinity")
    if scores.shape[1] == 1:
        return _from_one_output(path, scores)
    check_rows(path, np.isneginf(largest), "has no finite score")
    least = scores.min()
    if least == _INT8_ZERO and scale_of(scores[:SAMPLE_ROWS] - least) == 256:
        scores, least = scores - least, 0
    if least >= 0:
        scale = scale_of(scores[:SAMPLE_ROWS]) or (1 if largest.max() <= 1 else None)
        if scale:
            return _from_probabilities(path, scores, scale)
        if least == 0 and abs(scores.sum(axis=1).max() / 100 - 1) < _SUM_TOLERANCE:
            return _from_probabilities(path, scores, 100)  # Only the top few, which is refused.
    scores -= largest[:, None]
    if np.isneginf(least):  # A log-probability of minus infinity is a probability of 0.
        finite = np.isfinite(scores)
        scores[~finite] = scores.min(where=finite, initial=np.log(_TINY))
    return Logits(scores, "logits")


def scale_of(scores: np.ndarray) -> float | None:
    """What most rows of `scores` sum to, if they are probabilities."""
    if not scores.size or not scores.min() >= 0:
        return None
    sums = scores.sum(axis=1, dtype=float)
    usual, step = np.median(sums), _step(scores)
    for scale in _SCALES:
        rounding = min(scores.shape[1] * step / 2, _MOST_ROUNDED_AWAY * scale)
        if np.mean(np.abs(sums - scale) <= _SUM_TOLERANCE * scale + rounding) > 0.5:
            return scale
    # Centred and shifted logits have one sum too, but they are not mostly near 0.
    varied, peaked = len(np.unique(scores)) > 20, np.median(scores.min(axis=1)) < scores.mean() / 2
    even = np.abs(sums - usual).max() <= min(
        1e-3 * usual + scores.shape[1] * step / 2, _SUM_TOLERANCE * usual
    )
    return float(usual) if len(scores) >= 10 and varied and peaked and even else None


def _from_probabilities(path: Path, scores: np.ndarray, scale: float) -> Logits:
    step, sums = _step(scores[:SAMPLE_ROWS]), scores.sum(axis=1, dtype=float)
    slack = _SUM_TOLERANCE * scale + min(scores.shape[1] * step, scale) / 2 * (step < scale / 10)
    problem = f"does not sum to {scale:g}, although the scores look like probabilities"
    check_rows(path, np.abs(sums - scale) > slack, problem)
    form = "probabilities" if scale == 1 else f"probabilities that sum to {scale:g}"
    zeros = scores == 0
    if rounded := bool(zeros.any() and _TINY < step < scale):
        # What a row's sum lacks was rounded away, and is shared between its zeros.
        counts = np.maximum(zeros.sum(axis=1), 1)
        each = np.clip(scale - sums, step / 4, counts * step / 2) / counts
        np.copyto(scores, each[:, None], where=zeros, casting="same_kind")
    scores /= scores.sum(axis=1, keepdims=True)
    logits = np.log(np.maximum(scores, _TINY, out=scores), out=scores)
    if not rounded:
        return Logits(logits, form)
    return Logits(logits, f"{form}, of which {zeros.mean():.0%} are rounded to 0", step, zeros)


def _from_one_output(path: Path, scores: np.ndarray) -> Logits:
    check_rows(path, np.isneginf(scores), "holds NaN or infinity")
    if np.all(scores == scores.round()) or (scores.min() >= 0 and scores.max() > 1):
        raise ValueError(
            f"{path} must have a column for each class, or one of class 1's logit or probability"
        )
    if scores.min() < 0:
        return Logits(np.hstack([np.zeros_like(scores), scores]), "class 1's logits")
    logits = _from_probabilities(path, np.hstack([1 - scores, scores]), 1)
    return logits._replace(form=f"class 1's {logits.form}")


def _step(scores: np.ndarray) -> float:
    """The coarsest grid that the smallest positive scores lie on, or 0 if there is none."""
    smallest = np.unique(scores[scores > 0])[:50].astype(float)
    decimals = 10.0 ** -np.arange(13)
    for step in sorted([*decimals, *(smallest[:1] if len(smallest) > 5 else ())], reverse=True):
        multiples = smallest / step
        if np.all((np.abs(multiples - multiples.round()) < 0.01) & (multiples > 0.5)):
            return float(step)
    return 0.0
