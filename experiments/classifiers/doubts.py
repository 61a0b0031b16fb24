"""Signs that a model is fed or read wrongly. Each function gives one sentence, or None."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from experiments.classifiers.classifier import Classifier
from experiments.common.batching import to_float

_BYTE = (0.00392157,) * 3
# The usual means, deviations and orders: torchvision's, TensorFlow's, Caffe's and none.
_RECIPES = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "RGB"),
    ((0.5,) * 3, (0.5,) * 3, "RGB"),
    ((0.4076, 0.4579, 0.485), _BYTE, "BGR"),
    ((0.0,) * 3, _BYTE, "RGB"),
    ((0.0,) * 3, (1.0,) * 3, "RGB"),
)
_SIGNIFICANCE, _LEAST_GAIN = 1e-3, 0.1
_FIRST_TRY = 24  # Images. Another recipe must mend two wrong answers among them to be tried on all.
_MOST_CLIPPED, _FEWEST_LEVELS, _RANGE_TOLERANCE = 1 / 3, 16, 0.04
# From the least logit to the greatest. Sheer scale makes even a random network sure of itself.
_PLAUSIBLE_WIDTH, _IMPOSSIBLE_WIDTH = 50, 1000
_FEWEST_FOR_COLLAPSE, _MORE_INFORMATION = 10, 2.5


class Observed(NamedTuple):
    """A model, the prefix of its flags, some 8-bit images and its logits for them."""

    prefix: str
    model: Classifier
    images: np.ndarray
    logits: np.ndarray

    @property
    def subject(self) -> str:
        return f"the {self.prefix.replace('_', ' ')}model"

    @property
    def advice(self) -> str:
        return f"check --{self.prefix}mean and --{self.prefix}std"

    def other_recipes(self) -> Iterator[tuple[str, Classifier]]:
        """The model under each usual normalisation but its own, after the flags for that."""
        _, mean, std, colours, *_ = self.model.preprocessing
        swapped = (mean, std, "RGB" if colours == "BGR" else "BGR")
        grey = [((m[0],) * 3, (s[0],) * 3, "grey") for m, s, _ in _RECIPES[1:]]
        for other in grey if colours == "grey" else (swapped, *_RECIPES):
            if other[2] != colours or not np.allclose(other[:2], (mean, std), rtol=0.02):
                texts = [
                    ",".join(f"{x:g}" for x in (v if len({*v}) > 1 else v[:1])) for v in other[:2]
                ]
                flags = f"--{self.prefix}mean={texts[0]} --{self.prefix}std={texts[1]}"
                order = {"BGR": f" --{self.prefix}bgr", "RGB": " in RGB" * (colours == "BGR")}
                fed = self.model.fed(mean=other[0], std=other[1], colours=other[2])
                yield flags + order.get(other[2], ""), fed


def outside_its_levels(observed: Observed) -> str | None:
    """A quantised input records the range that the model was calibrated for."""
    model = observed.model
    if not (levels := model.deployed and model.deployed.runtime.port.levels):
        return None
    (low, high), ours = levels.span, _span(model)
    said = f"{observed.subject} takes values from {low:.3g} to {high:.3g}, but gets {ours[0]:.3g}"
    said += f" to {ours[1]:.3g}"

    def is_its_range(span: Any) -> bool:
        return np.allclose(span, (low, high), rtol=0, atol=_RANGE_TOLERANCE * (high - low))

    # Symmetric quantisation spans both signs, whatever it saw.
    if not is_its_range(ours) and not is_its_range(np.abs(ours).max() * np.array([-1, 1])):
        for flags, other in observed.other_recipes():
            if is_its_range(_span(other)):
                return f"{said}; that range fits {flags}"
    values = model.preprocessing.deployed_inputs(to_float(observed.images[:_FIRST_TRY]))
    clipped = np.mean((values < low - levels.scale) | (values > high + levels.scale))
    if clipped > _MOST_CLIPPED or ours[1] - ours[0] < _FEWEST_LEVELS * levels.scale:
        return f"{said}; {observed.advice}"
    return None


def _span(model: Classifier) -> tuple[float, float]:
    mean, std = np.array(model.preprocessing.mean), np.array(model.preprocessing.std)
    return ((0 - mean) / std).min(), ((1 - mean) / std).max()


def collapsed(observed: Observed) -> str | None:
    """Without labels: a badly scaled input gives vast logits, or much the same answer to all."""
    images, logits = (each[:_FIRST_TRY] for each in (observed.images, observed.logits))
    if (width := _width(logits)) > _IMPOSSIBLE_WIDTH:
        return f"{observed.subject}'s logits lie {width:,.0f} apart; {observed.advice}"
    information, confidence = _information(logits)
    # No recipe can say more about an image than which of the images, or of the classes, it is.
    enough = max(_MORE_INFORMATION * information, np.log(3))
    if len(logits) < _FEWEST_FOR_COLLAPSE or enough >= np.log(min(logits.shape)):
        return None
    # A folder may well hold one class. But then no other recipe sorts it into several, confidently.
    tried = ((flags, fed.logits(images)) for flags, fed in observed.other_recipes())
    found = [(*_information(x), flags) for flags, x in tried if _width(x) < _PLAUSIBLE_WIDTH]
    more, surer, flags = max(found, default=(0, 0, ""))
    if more > enough and surer > min(1.5 * confidence, 0.5):
        return f"{observed.subject} answers most images alike, but tells them apart with {flags}"
    return None


def _width(logits: np.ndarray) -> float:
    return np.median(np.ptp(logits, axis=1))


def _information(logits: np.ndarray) -> tuple[float, float]:
    """How much the answers say about the image, in nats, and their mean confidence."""
    probabilities = special.softmax(np.nan_to_num(logits), axis=1)
    overall, each = special.entr(probabilities.mean(axis=0)), special.entr(probabilities)
    return overall.sum() - each.sum(axis=1).mean(), probabilities.max(axis=1).mean()


def better_recipe(observed: Observed, labels: np.ndarray) -> tuple[str, float] | None:
    """The flags of the usual recipe that is clearly more often right, if any, and its accuracy."""
    right, found = observed.logits.argmax(axis=1) == labels, []
    if not _clearly_better(right, np.ones_like(right)):
        return None
    wrong = np.flatnonzero(~right)[:_FIRST_TRY]
    for flags, other in observed.other_recipes():
        if np.sum(other.logits(observed.images[wrong]).argmax(axis=1) == labels[wrong]) >= 2:
            then = other.logits(observed.images).argmax(axis=1) == labels
            found += [(flags, float(then.mean()))] if _clearly_better(right, then) else []
    return max(found, key=lambda each: each[1], default=None)


def near_chance(observed: Observed, labels: np.ndarray) -> str | None:
    """With labels: an accuracy too low for a model that is set up right."""
    accuracy, chance = (
        np.mean(observed.logits.argmax(axis=1) == labels),
        1 / observed.logits.shape[1],
    )
    if accuracy >= chance + 0.1 * (1 - chance):
        return None
    prefix = observed.prefix
    return (
        f"{observed.subject} is right on {accuracy:.1%} of the clean images, and chance is "
        f"{chance:.1%}; the likely cause is a wrong --{prefix}mean, --{prefix}std or "
        f"--{prefix}classes, or a model that learned other images"
    )


def swapped_classes(observed: Observed, labels: np.ndarray) -> str | None:
    """With labels: another order, fitted on half of the images, is clearly better on the rest."""
    answers, present = observed.logits.argmax(axis=1), np.unique(labels)
    if not _clearly_better(answers == labels, np.isin(answers, present)):
        return None
    from scipy.optimize import linear_sum_assignment

    meant, halves = answers.copy(), np.arange(len(labels)) % 2 == 0
    for fitted in (halves, ~halves):
        counts = 1.0 * (answers[fitted] == present[:, None]) @ (labels[fitted, None] == present)
        _, places = linear_sum_assignment(counts + np.eye(len(present)) / 2, maximize=True)
        meaning = np.arange(observed.logits.shape[1])
        meaning[present] = present[places]
        meant[~fitted] = meaning[answers[~fitted]]
    if not _clearly_better(answers == labels, meant == labels):
        return None
    example, names = np.argmax((meant == labels) & (answers != labels)), observed.model.class_names
    return (
        f"{observed.subject} is right on {np.mean(answers == labels):.1%} of the clean images, but "
        f"on {np.mean(meant == labels):.1%} in another order of classes, in which its "
        f"{names[answers[example]]!r} means {names[labels[example]]!r}; check "
        f"--{observed.prefix}classes and --{observed.prefix}bgr"
    )


def _clearly_better(before: np.ndarray, after: np.ndarray) -> bool:
    """A one-sided sign test on two sets of right answers, and a gain worth stopping for."""
    gained, lost = int(np.sum(after & ~before)), int(np.sum(before & ~after))
    worthwhile = gained - lost >= _LEAST_GAIN * len(before)
    return worthwhile and special.bdtr(lost, gained + lost, 0.5) < _SIGNIFICANCE
