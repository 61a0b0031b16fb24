"""Trained detectors: their files, their export, and the attackers that know them."""

from experiments.detectors.edits import EDIT_TITLES, ordinary_edits, partly_recompressed
from experiments.detectors.evasion import TACTICS, Suspicion, aware_attack, evading
from experiments.detectors.naming import architecture, check_bits, untrained_shape, usual_bits
from experiments.detectors.stored import FILE_NAME, SHIPPED, Stored, load, to_bytes

__all__ = [
    "EDIT_TITLES",
    "FILE_NAME",
    "SHIPPED",
    "TACTICS",
    "Stored",
    "Suspicion",
    "architecture",
    "aware_attack",
    "check_bits",
    "evading",
    "load",
    "ordinary_edits",
    "partly_recompressed",
    "to_bytes",
    "untrained_shape",
    "usual_bits",
]
