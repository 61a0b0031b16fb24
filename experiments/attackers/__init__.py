"""Attackers by name, and what becomes of the images that they send."""

from experiments.attackers.catalogue import GATE_ATTACKS, LABEL_ATTACKS, STOPS, Entry, find
from experiments.attackers.masking import masking_warnings
from experiments.attackers.perturbers import (
    Perturber,
    ThreatModel,
    fit_universal,
    perturber,
    reaches_a_level,
)
from experiments.attackers.rows import attack_row, with_interval
from experiments.attackers.submissions import (
    BATCHES_PER_CALL,
    AttackRunner,
    Submission,
    select_natural,
)

__all__ = [
    "BATCHES_PER_CALL",
    "GATE_ATTACKS",
    "LABEL_ATTACKS",
    "STOPS",
    "AttackRunner",
    "Entry",
    "Perturber",
    "Submission",
    "ThreatModel",
    "attack_row",
    "find",
    "fit_universal",
    "masking_warnings",
    "perturber",
    "reaches_a_level",
    "select_natural",
    "with_interval",
]
