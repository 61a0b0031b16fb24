"""The door through which every command's models pass: each guess is checked on real images."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from experiments.classifiers import doubts, gradient_check, imagenet, outputs
from experiments.classifiers.classifier import Classifier, Weights
from experiments.classifiers.doubts import Observed
from experiments.classifiers.importing import AsLogits
from experiments.classifiers.labels import class_positions, count_classes, knows, reordered
from experiments.common.batching import to_float
from experiments.datasets import Batch, Split

_MOST_IMAGES, _FEWEST_IMAGES, _PIXELS = 200, 64, 200 * 64 * 64
_IMAGES_FOR_A_CHANCE_CHECK, _IMAGES_FOR_A_LOOK = 20, 8


class Demands(NamedTuple):
    """What a command needs of a model."""

    gradients: bool = True
    above_chance: bool = True  # Else that is only a warning, for a model with its own recipe.
    warn_only: bool = False


class Vetted(NamedTuple):
    """A model with a name for each class, and what was found out about it."""

    observed: Observed
    description: str  # What is done to an image, and what was assumed.
    warnings: list[str]

    @property
    def model(self) -> Classifier:
        return self.observed.model


def sample_for(models: Iterable[Classifier], *splits: Split) -> Batch:
    """Enough images to vet `models` on, from the first of `splits` and then from the others."""
    framings = filter(None, (model.preprocessing.framing for model in models))
    side = max([splits[0].images.shape[1], *(each.image_size for each in framings)])
    count, parts = int(np.clip(_PIXELS // side**2, _FEWEST_IMAGES, _MOST_IMAGES)), []
    for split in splits:
        parts.append(split.sample(count, seed=0))
        count -= len(parts[-1].labels)
    return Batch(*map(np.concatenate, zip(*parts, strict=True)))


def vet(
    prefix: str,
    model: Classifier,
    sample: Batch,
    image_classes: Sequence[str],
    demands: Demands,
    partners_classes: Sequence[str] = (),
) -> Vetted:
    """Checks a model's outputs, classes, preprocessing and gradients on a `sample` of the images.

    Args:
      prefix: of its flags, such as `edge_`.
      model: as `load_model` gave it.
      sample: 8-bit images, with labels that index `image_classes`.
      image_classes: none if the images have no labels.
      demands: what must hold.
      partners_classes: those of the pipeline's other model, for one that names none.

    Raises:
      ValueError: for a guess that the images refute, with the flags that would mend it.
    """
    observed, read_as = _read(prefix, model, sample.images)
    names, order = _class_names(observed, sample.labels, image_classes, partners_classes)
    observed = observed._replace(model=dataclasses.replace(observed.model, class_names=names))
    labels = class_positions(image_classes, names)[sample.labels] if image_classes else None
    doubt, fatal = _doubt(observed, labels, demands, assumed=bool(order))
    warnings = _raised(doubt, fatal and not demands.warn_only)
    gradients = gradient_check.check(observed) if demands.gradients else ""
    classes = f"classes {order}{', '.join(name.partition(',')[0] for name in names[:3])} and so on"
    parts = [model.preprocessing.describe(*sample.images.shape[1:3]), read_as, gradients, classes]
    return Vetted(observed, "; ".join(filter(None, parts)), warnings)


def compare(first: Vetted, second: Vetted, warn_only: bool) -> list[str]:
    """Without labels, each model's answers serve as the other's. It returns any warning.

    Both must have been vetted on the same images.
    """
    for one, other in ((first.observed, second.observed), (second.observed, first.observed)):
        answers = other.logits.argmax(axis=1)
        # Any recipe that gives one answer to everything would agree with a model that does.
        if not _is_guessed(one.model) or np.bincount(answers).max() > 0.6 * len(answers):
            continue
        order = reordered(one.model, other.model.class_names)
        one = one._replace(model=order, logits=order.logits(one.images))
        if better := doubts.better_recipe(one, answers):
            doubt = (
                f"the two models agree on {np.mean(one.logits.argmax(axis=1) == answers):.0%} of "
                f"the images, but on {better[1]:.0%} with {better[0]}, so one is fed wrongly"
            )
            return _raised(doubt, not warn_only)
    return []


def _raised(doubt: str | None, fatal: bool) -> list[str]:
    if doubt and fatal:
        raise ValueError(f"{doubt}. If it does ship like this, pass --warn_only")
    return [f"Warning: {doubt}."] if doubt else []


def _is_guessed(model: Classifier) -> bool:
    return bool(model.deployed and model.deployed.recipe_is_guessed)


def _read(prefix: str, model: Classifier, images: np.ndarray) -> tuple[Observed, str]:
    """The model's logits, and in words how its output was read."""
    count_classes(model, images.shape[1:])
    observed, said = Observed(prefix, model, images, model.logits(images)), ""
    if not np.isfinite(observed.logits).all():
        raise ValueError(f"{observed.subject} gives NaN or infinity; {observed.advice}")
    if deployed := model.deployed:
        runtime = deployed.runtime
        if deployed.kind == "probabilities" and deployed.kind_is_guessed:
            scores = deployed.scores(model.preprocessing, to_float(images[:_IMAGES_FOR_A_LOOK]))
            if outputs.kind_of(scores) != deployed.kind:
                raise ValueError(
                    f"{observed.subject}'s scores are probabilities for some images only; say what "
                    f"they are with --{prefix}output_kind"
                )
        among = f" in the output {runtime.output}, of {', '.join(runtime.outputs)}"
        said = f"{runtime.name} gives {deployed.kind}{among * (len(runtime.outputs) > 1)}"
    elif not isinstance(model.core, Weights):
        kind = outputs.kind_of(observed.logits) or "logits"
        if kind != "logits" or observed.logits.shape[1] == 1:
            model = dataclasses.replace(model, core=Partial(AsLogits(kind), model.backbone))
            logits, said = outputs.to_logits(observed.logits, kind), f"it gives {kind}"
            observed = observed._replace(model=model, logits=logits)
    return observed, said


def _class_names(
    observed: Observed,
    labels: np.ndarray,
    image_classes: Sequence[str],
    partners_classes: Sequence[str],
) -> tuple[tuple[str, ...], str]:
    """A name for each output, and in words the order that was assumed, if one was."""
    count, names, order = observed.logits.shape[1], observed.model.class_names, ""
    if not names and len(image_classes) == count:
        # torchvision and Keras sort class folders as text, and timm as a person would.
        orders = {
            "sorted as text": tuple(sorted(image_classes)),
            "in natural order": tuple(sorted(image_classes, key=_naturally)),
        }
        answers, truth = observed.logits.argmax(axis=1), np.array(image_classes)[labels]
        if list(image_classes) != sorted(image_classes):  # A data set's official order.
            orders = {"in their own order": tuple(image_classes)} | orders
        if len(partners_classes) == count and knows(partners_classes, image_classes):
            orders["in the other model's order"] = tuple(
                np.array(image_classes)[class_positions(partners_classes, image_classes)].tolist()
            )
        best = max(orders, key=lambda each: np.sum(np.array(orders[each])[answers] == truth))
        names, order = orders[best], f"the images', {best}"
    elif not names and len(partners_classes) == count:
        names, order = tuple(partners_classes), "the other model's"
    elif not names and (image_classes or partners_classes) and imagenet.class_names(count):
        names, order = imagenet.class_names(count), "ImageNet's"
    elif not names:
        names = tuple(image_classes or map(str, range(count)))
    if len(names) != count:
        raise ValueError(
            f"{observed.subject} has {count} outputs, but there are {len(names)} class names; "
            f"list its classes in order with --{observed.prefix}classes"
        )
    return names, order and f"assumed to be {order}: "


def _naturally(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _doubt(
    observed: Observed, labels: np.ndarray | None, demands: Demands, assumed: bool
) -> tuple[str | None, bool]:
    """The first sign that the model is set up wrongly, and whether it stops the command."""
    guessed = _is_guessed(observed.model)
    if guessed and (doubt := doubts.outside_its_levels(observed)):
        return doubt, True
    if labels is None:
        return doubts.collapsed(observed) if guessed else None, True
    enough = demands.above_chance or len(labels) >= _IMAGES_FOR_A_CHANCE_CHECK
    chance = doubts.near_chance(observed, labels) if enough else None
    if guessed and (better := doubts.better_recipe(observed, labels)):
        accuracy = np.mean(observed.logits.argmax(axis=1) == labels)
        now = chance or f"{observed.subject} is right on {accuracy:.1%} of the clean images"
        return f"{now}; with {better[0]} it is right on {better[1]:.1%}", True
    if chance:
        return chance, guessed or demands.above_chance
    return doubts.swapped_classes(observed, labels) if guessed or assumed else None, True
