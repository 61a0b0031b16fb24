"""RobustEdge's detector: quantised layers trained to score perturbed images higher."""

from qes import rivals
from qes.architecture import ARCHITECTURES, Architecture
from qes.boundaries import (
    PAPER_PERCENTILES,
    Boundaries,
    Detection,
    decide,
    fit_boundaries,
    fit_to_rate,
)
from qes.detector import Detector, detect, suspicion
from qes.layers import Layer, layer_scores
from qes.metrics import Quality, exit_fractions, quality, roc_auc
from qes.published import Published, train_as_published
from qes.quantisation import (
    BIT_WIDTHS,
    activation_step,
    quantise_activations,
    quantise_weights,
    weight_step,
)
from qes.training import PAPER_TARGETS, Schedule, default_schedules, train, train_layer

__all__ = [
    "ARCHITECTURES",
    "BIT_WIDTHS",
    "PAPER_PERCENTILES",
    "PAPER_TARGETS",
    "Architecture",
    "Boundaries",
    "Detection",
    "Detector",
    "Layer",
    "Published",
    "Quality",
    "Schedule",
    "activation_step",
    "decide",
    "default_schedules",
    "detect",
    "exit_fractions",
    "fit_boundaries",
    "fit_to_rate",
    "layer_scores",
    "quality",
    "quantise_activations",
    "quantise_weights",
    "rivals",
    "roc_auc",
    "suspicion",
    "train",
    "train_as_published",
    "train_layer",
    "weight_step",
]
