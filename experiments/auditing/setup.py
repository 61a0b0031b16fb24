"""The row that records what was audited."""

import numpy as np

from experiments import classifiers
from experiments.classifiers.cascades import Cascade, ModelsConfig
from experiments.common.rows import Row, row

_IMAGES_FOR_FOLDER_ACCURACY = 5000


def is_demo(config: ModelsConfig) -> bool:
    return config.images is None and config.dataset in (None, "demo")


def setup_row(config: ModelsConfig, cascade: Cascade) -> Row:
    dataset = cascade.dataset
    return row(
        {"demo": is_demo(config), "data": dataset.description},
        {"labelled": bool(dataset.class_names)},
        cascade.facts,
        {} if config.images is None else _accuracies_on_all_splits(cascade),
        validation_images=classifiers.validation_images(dataset),
    )


def _accuracies_on_all_splits(cascade: Cascade) -> Row:
    """For users to check against what they know of their models, if their folder is small."""
    splits = (cascade.dataset.train, cascade.dataset.validation, cascade.dataset.test)
    labels = np.concatenate([split.labels for split in splits])
    if not cascade.dataset.class_names or len(labels) > _IMAGES_FOR_FOLDER_ACCURACY:
        return {}
    return {
        f"{role}_folder_accuracy": np.mean(
            np.concatenate([model.logits(split.images).argmax(axis=1) for split in splits])
            == labels
        )
        for role, model in (("edge", cascade.edge), ("cloud", cascade.cloud))
    }
