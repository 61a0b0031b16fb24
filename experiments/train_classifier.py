"""Train a classifier from scratch, or fine-tune a stored one, and calibrate its gates.

Example: offgate train_classifier --model=convnet-m --dataset=cifar100 --data_dir=DIR
"""

import dataclasses
import time
from pathlib import Path

import numpy as np

from experiments import classifiers, command, datasets, terminal
from experiments.checks import bounded
from experiments.reports.tables import Column, listing
from experiments.storage.results import Result, row


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(datasets.DataConfig, command.Config):
    """Flags of offgate train_classifier."""

    model: str = "convnet-m"
    """convnet-s, convnet-m or convnet-l to start afresh; a shipped model or a path to fine-tune."""
    epochs: int = bounded(20, 1)
    """Passes over the training split."""
    batch_size: int = bounded(128, 2)
    """Images in each step."""
    learning_rate: float = bounded(0.1, 0, 10)
    """The peak of the schedule."""
    weight_decay: float = bounded(5e-4, 0, 1)
    """Applied to kernels only."""
    label_smoothing: float = bounded(0.0, 0, 1)
    """Share of each target that is spread over all classes."""
    cutout: float = bounded(0.0, 0, 1)
    """Side of a randomly blanked square, as a share of the image's."""
    offload_rate: float = bounded(0.46, 0, 1)
    """Share of the validation split that the stored gates send to the cloud."""


@command.command
def run(config: Config) -> Result:
    recipe = classifiers.Recipe(*(getattr(config, name) for name in classifiers.Recipe._fields))
    start, dataset = _starting_point(config)
    terminal.say(f"Training {config.model} on {dataset.description}")
    began = time.perf_counter()
    trained = classifiers.train(start, dataset, recipe, config.seed)
    seconds = time.perf_counter() - began
    origin = row(
        recipe._asdict(), model=Path(config.model).name, data=dataset.name, seed=config.seed
    )
    trained = dataclasses.replace(
        classifiers.calibrated(trained, dataset, config.offload_rate), origin=origin
    )
    figures = row(
        origin,
        parameters=trained.parameter_count,
        training_s=seconds,
        validation_accuracy=_accuracy(trained, dataset.validation),
        test_accuracy=_accuracy(trained, dataset.test),
        temperature=trained.temperature,
        **{f"{name}_threshold": value for name, value in trained.thresholds.items()},
    )
    summary = listing(
        figures,
        Column("Parameters", "parameters", ","),
        Column("Training, s", "training_s", ".0f"),
        Column("Validation accuracy", "validation_accuracy", ".2%"),
        Column("Test accuracy", "test_accuracy", ".2%"),
        Column("Temperature", "temperature", ".3f"),
    )
    return Result([figures], [summary], {classifiers.FILE_NAME: classifiers.to_bytes(trained)})


def _starting_point(config: Config) -> tuple[classifiers.Classifier, datasets.Dataset]:
    if config.model in classifiers.ARCHITECTURES:
        dataset = datasets.load(config)
        return classifiers.untrained(config.model, dataset, config.seed), dataset
    if config.model not in classifiers.SHIPPED and not Path(config.model).exists():
        known = ", ".join([*classifiers.ARCHITECTURES, *classifiers.SHIPPED])
        raise ValueError(f"--model must be a path or one of {known}, but is {config.model!r}")
    stored = classifiers.load(config.model)
    dataset = datasets.load(config, stored.network.image_size)
    if not dataset.class_names:
        raise ValueError("training needs labels: put the images in a sub-folder for each class")
    return stored, classifiers.relabel(dataset, stored.class_names)


def _accuracy(classifier: classifiers.Classifier, split: datasets.Split) -> float:
    return float(np.mean(classifier.logits(split.images).argmax(axis=1) == split.labels))


if __name__ == "__main__":
    command.launch(Config, run)
