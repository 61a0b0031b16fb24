"""Matches classes one to one, by their names or their WordNet ids."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers import imagenet
from experiments.classifiers.classifier import Classifier
from experiments.classifiers.deployed import take_columns
from experiments.classifiers.imagenet import fold
from experiments.datasets import Dataset, Split


def relabel(dataset: Dataset, class_names: Sequence[str]) -> Dataset:
    """`dataset` with labels that index `class_names`. An unlabelled one is left as it is."""
    if not dataset.class_names:
        return dataset
    mapping = class_positions(dataset.class_names, class_names)
    splits: dict[str, Any] = {
        name: Split(getattr(dataset, name).images, mapping[getattr(dataset, name).labels])
        for name in ("train", "validation", "test")
    }
    return dataset._replace(class_names=tuple(class_names), **splits)


def class_positions(image_classes: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """Where each of the images' classes stands among a model's."""
    return _positions(image_classes, class_names, "the images have", "the model")


def knows(known: Sequence[str], class_names: Sequence[str]) -> bool:
    """Whether every one of `class_names` is among the `known`, without ambiguity."""
    try:
        class_positions(class_names, known)
    except ValueError:
        return False
    return True


def count_classes(classifier: Classifier, image_shape: tuple[int, ...]) -> int:
    """The number of logits that the classifier gives for an image of this shape."""
    shape = classifier.output_shape((2, *image_shape))
    if len(shape) != 2 or shape[0] != 2:
        raise ValueError(f"a model must give a logit for each class, but 2 images gave {shape}")
    return shape[1]


def reordered(
    classifier: Classifier, class_names: Sequence[str], roles: tuple[str, str] = ("edge", "cloud")
) -> Classifier:
    """`classifier` with its logits in the order of another model's `class_names`.

    Both must have the same classes, but for a first one called background. `roles` name the other
    model and this one in errors.
    """
    if classifier.class_names == tuple(class_names):
        return classifier
    wanted, known = (len(x) - _has_background(x) for x in (class_names, classifier.class_names))
    if wanted != known:
        raise ValueError(f"the models have {wanted} and {known} classes")
    lacking = int(len(class_names) > len(classifier.class_names))
    names = (f"the {roles[0]} model has", f"the {roles[1]} model")
    found = _positions(class_names[lacking:], classifier.class_names, *names)
    columns = (-1,) * lacking + tuple(found.tolist())
    if deployed := classifier.deployed:
        earlier = (*(deployed.columns or range(deployed.classes)), -1)
        deployed = deployed._replace(
            classes=len(columns), columns=tuple(earlier[n] for n in columns)
        )
    core = Partial(_Columns(columns), classifier.backbone)
    return dataclasses.replace(
        classifier, core=core, class_names=tuple(class_names), deployed=deployed
    )


class _Columns(NamedTuple):
    columns: tuple[int, ...]

    def __call__(self, backbone: Partial, inputs: Array) -> Array:
        return take_columns(backbone(inputs), self.columns)


def _has_background(names: Sequence[str]) -> bool:
    return fold(names[0]).strip("_") == imagenet.BACKGROUND


def _positions(wanted: Sequence[str], known: Sequence[str], who_has: str, model: str) -> np.ndarray:
    """Where each of the `wanted` names stands among the `known`, one to one."""
    index = collections.defaultdict(list)
    for place, keys in enumerate(_keys(known)):
        for key in keys:
            index[key].append(place)
    positions: dict[int, str] = {}
    for name, keys in zip(wanted, _keys(wanted), strict=True):
        # The surest kind of key that fits just one class decides.
        by_kind = itertools.groupby(keys, key=lambda key: key[0])
        fits = [{place for key in group for place in index[key]} for _, group in by_kind]
        fitting = min(filter(None, fits), key=len, default=set())
        if not fitting:
            raise ValueError(
                f"{who_has} the class {name!r}, which {model} does not know; its {len(known)} "
                f"classes begin {list(known[:5])}"
            )
        place, *others = sorted(fitting)
        if others:
            raise ValueError(
                f"{who_has} the class {name!r}, which could be number {place} ({known[place]!r}) "
                f"or number {others[0]} ({known[others[0]]!r}) of {model}; name them apart"
            )
        if place in positions:
            raise ValueError(
                f"{who_has} the classes {positions[place]!r} and {name!r}, which are both "
                f"{known[place]!r} to {model}"
            )
        positions[place] = name
    return np.array(list(positions), np.int32)


def _keys(names: Sequence[str]) -> list[list[tuple[str, str]]]:
    """For each name, the keys by which it may match another, each after its kind: surest first."""
    return [
        [
            *(("only id", id_) for id_ in ids if len(ids) == 1),
            ("exact", name),
            ("folded", fold(name)),
            *(("id", id_) for id_ in ids),
        ]
        for name, ids in zip(names, imagenet.wordnet_ids(names), strict=True)
    ]
