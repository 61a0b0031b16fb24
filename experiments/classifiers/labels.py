"""Matches classes by name, and by position only where a model has no names."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers.classifier import Classifier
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


def knows(classifier: Classifier, class_names: Sequence[str]) -> bool:
    """Whether the classifier has every one of these classes, in any letter case."""
    return set(map(_fold, class_names)) <= set(map(_fold, classifier.class_names))


def count_classes(classifier: Classifier, image_shape: tuple[int, ...]) -> int:
    """The number of logits that the classifier gives for an image of this shape."""
    logits = jax.eval_shape(classifier.model, jax.ShapeDtypeStruct((2, *image_shape), np.float32))
    if len(logits.shape) != 2 or logits.shape[0] != 2 or logits.shape[1] < 2:
        raise ValueError(
            f"a model must give a logit for each class, but 2 images gave {logits.shape}"
        )
    return logits.shape[1]


def reordered(classifier: Classifier, class_names: Sequence[str]) -> Classifier:
    """`classifier` with its logits in the order of the edge model's `class_names`."""
    if classifier.class_names == tuple(class_names):
        return classifier
    if len(classifier.class_names) != len(class_names):
        raise ValueError(
            f"the models have {len(class_names)} and {len(classifier.class_names)} classes"
        )
    columns = _positions(
        class_names, classifier.class_names, "the edge model has", "the cloud model"
    )
    core = Partial(_take_columns, classifier.backbone, columns)
    return dataclasses.replace(classifier, core=core, class_names=tuple(class_names))


def _take_columns(backbone: Partial, columns: Array, inputs: Array) -> Array:
    return backbone(inputs)[:, columns]


def _positions(wanted: Sequence[str], known: Sequence[str], who_has: str, model: str) -> np.ndarray:
    loosely = {_fold(name): index for index, name in enumerate(known)}
    exactly = {name: index for index, name in enumerate(known)}
    positions = [exactly.get(name, loosely.get(_fold(name))) for name in wanted]
    if None in positions:
        raise ValueError(
            f"{who_has} the class {wanted[positions.index(None)]!r}, which {model} does not "
            f"know; its {len(known)} classes begin {list(known[:5])}"
        )
    return np.array(positions, np.int32)


def _fold(name: str) -> str:
    return name.casefold().replace(" ", "_").replace("-", "_")
