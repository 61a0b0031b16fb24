"""Image classifiers: their networks, training, calibration and files."""

from experiments.classifiers.classifier import Classifier, Network
from experiments.classifiers.convnet import ARCHITECTURES
from experiments.classifiers.deployment import calibrated, gates
from experiments.classifiers.labels import relabel
from experiments.classifiers.stored import FILE_NAME, SHIPPED, load, to_bytes
from experiments.classifiers.training import Recipe, train, untrained

__all__ = [
    "ARCHITECTURES",
    "FILE_NAME",
    "SHIPPED",
    "Classifier",
    "Network",
    "Recipe",
    "calibrated",
    "gates",
    "load",
    "relabel",
    "to_bytes",
    "train",
    "untrained",
]
