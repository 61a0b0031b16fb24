"""Matches a data set's classes to a model's by name, never by position."""

from collections.abc import Sequence

import numpy as np

from experiments.datasets import Dataset, Split


def relabel(dataset: Dataset, class_names: Sequence[str]) -> Dataset:
    """`dataset` with labels that index `class_names`. An unlabelled one is left as it is."""
    if not dataset.class_names:
        return dataset
    loosely = {_fold(name): index for index, name in enumerate(class_names)}
    exactly = {name: index for index, name in enumerate(class_names)}
    indices = [exactly.get(name, loosely.get(_fold(name))) for name in dataset.class_names]
    if None in indices:
        raise ValueError(
            f"the images have the class {dataset.class_names[indices.index(None)]!r}, which the "
            f"model does not know; its {len(class_names)} classes begin {list(class_names[:5])}"
        )
    mapping = np.array(indices, np.int32)
    splits = (dataset.train, dataset.validation, dataset.test)
    return Dataset(
        dataset.name,
        dataset.description,
        tuple(class_names),
        *(Split(split.images, mapping[split.labels]) for split in splits),
    )


def _fold(name: str) -> str:
    return name.casefold().replace(" ", "_").replace("-", "_")
