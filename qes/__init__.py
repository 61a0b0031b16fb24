"""RobustEdge's detector: quantised layers trained to score perturbed images higher."""

from qes.architecture import ARCHITECTURES, Architecture
from qes.detector import Boundaries, Detection, Detector, detect, fit_boundaries
from qes.layers import Layer, layer_scores
from qes.metrics import Quality, exit_fractions, quality, roc_auc
from qes.quantisation import quantise_activations, quantise_weights
from qes.training import Schedule, train, train_layer

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "Boundaries",
    "Detection",
    "Detector",
    "Layer",
    "Quality",
    "Schedule",
    "detect",
    "exit_fractions",
    "fit_boundaries",
    "layer_scores",
    "quality",
    "quantise_activations",
    "quantise_weights",
    "roc_auc",
    "train",
    "train_layer",
]
