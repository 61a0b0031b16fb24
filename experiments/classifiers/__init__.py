"""Image classifiers: their networks, importers, training, calibration and files."""

from experiments.classifiers.classifier import Classifier
from experiments.classifiers.deployment import calibrated, gates, validation_images
from experiments.classifiers.families import ARCHITECTURES
from experiments.classifiers.hints import Hints
from experiments.classifiers.labels import class_positions, count_classes, relabel, reordered
from experiments.classifiers.loading import load, resized
from experiments.classifiers.preprocessing import Preprocessing
from experiments.classifiers.starting_points import untrained, with_classes
from experiments.classifiers.stored import FILE_NAME, SHIPPED, to_bytes
from experiments.classifiers.training import OPTIMISERS, Recipe, train

__all__ = [
    "ARCHITECTURES",
    "FILE_NAME",
    "OPTIMISERS",
    "SHIPPED",
    "Classifier",
    "Hints",
    "Preprocessing",
    "Recipe",
    "calibrated",
    "class_positions",
    "count_classes",
    "gates",
    "load",
    "relabel",
    "reordered",
    "resized",
    "to_bytes",
    "train",
    "untrained",
    "validation_images",
    "with_classes",
]
