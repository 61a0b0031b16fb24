"""Finds, or trains, the edge and cloud models that belong with the images."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments import classifiers, datasets, terminal
from experiments.classifiers import Classifier

# For each role, a stand-in's architecture and how many images it sees in training.
_STAND_INS = {"edge": ("convnet-s", 12_000), "cloud": ("convnet-m", 36_000)}
_IMAGES_FOR_CHANCE_CHECK = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelsConfig(datasets.DataConfig):
    edge_model: str | None = None
    """A shipped model's name or a path. By default the data set's, or one trained on the spot."""
    cloud_model: str | None = None
    """The same for the cloud."""


class Subject(NamedTuple):
    """What is under audit. The data set's labels index the models' classes."""

    dataset: datasets.Dataset
    edge: Classifier
    cloud: Classifier
    names: dict[str, str]  # Of the models, by role.


def prepare(config: ModelsConfig, seed: int) -> Subject:
    given = {"edge": config.edge_model, "cloud": config.cloud_model}
    if config.dataset == "cifar100":
        given = {role: name or f"cifar100-{role}" for role, name in given.items()}
    names = {role: str(name) for role, name in given.items() if name}
    if not names:
        return _with_stand_ins(datasets.load(config), seed)
    for role in given.keys() - names.keys():
        raise ValueError(f"--{role}_model is missing: name both models, or neither")
    edge, cloud = classifiers.load(names["edge"]), classifiers.load(names["cloud"])
    if edge.class_names != cloud.class_names:
        raise ValueError(f"{names['edge']} and {names['cloud']} have different classes")
    if config.dataset is None and config.images is None:
        raise ValueError("name the images for these models, with --dataset or --images")
    dataset = classifiers.relabel(datasets.load(config, edge.network.image_size), edge.class_names)
    if dataset.class_names:
        _check_above_chance(names["edge"], edge, dataset)
        _check_above_chance(names["cloud"], cloud, dataset)
    return Subject(dataset, edge, cloud, {role: Path(name).name for role, name in names.items()})


def _with_stand_ins(dataset: datasets.Dataset, seed: int) -> Subject:
    if not dataset.class_names:
        raise ValueError("images without labels need --edge_model and --cloud_model")
    models, names = [], {}
    for role, (architecture, images_seen) in _STAND_INS.items():
        terminal.say(f"Training a small {role} model, as none was given")
        recipe = classifiers.Recipe(math.ceil(images_seen / len(dataset.train.images)), 64)
        start = classifiers.untrained(architecture, dataset, seed)
        models.append(classifiers.train(start, dataset, recipe, seed))
        names[role] = f"{architecture}, trained for this audit"
    return Subject(dataset, models[0], models[1], names)


def _check_above_chance(name: str, classifier: Classifier, dataset: datasets.Dataset) -> None:
    split = dataset.validation.sample(_IMAGES_FOR_CHANCE_CHECK, seed=0)
    accuracy = np.mean(classifier.logits(split.images).argmax(axis=1) == split.labels)
    chance = 1 / len(classifier.class_names)
    if accuracy < chance + 0.05 * (1 - chance):
        raise ValueError(
            f"{name} is right on {accuracy:.1%} of the clean images, and chance is {chance:.1%}; "
            "the likely cause is wrong labels, or a model trained on other images"
        )
