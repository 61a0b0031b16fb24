"""Trained detectors: their training, their trial, their files and their export."""

from attacks import aware_attack
from experiments.detectors.edits import EDIT_TITLES, ordinary_edits, partly_recompressed
from experiments.detectors.naming import architecture, check_bits, untrained_shape, usual_bits
from experiments.detectors.stored import FILE_NAME, SHIPPED, Stored, load, to_bytes

__all__ = [
    "EDIT_TITLES",
    "FILE_NAME",
    "SHIPPED",
    "Stored",
    "architecture",
    "aware_attack",
    "check_bits",
    "load",
    "ordinary_edits",
    "partly_recompressed",
    "to_bytes",
    "untrained_shape",
    "usual_bits",
]
