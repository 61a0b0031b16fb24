"""Attackers by name, and what becomes of the images that they send."""

from experiments.attackers.catalogue import GATE_ATTACKS, LABEL_ATTACKS, STOPS, Entry, find
from experiments.attackers.masking import masking_warnings
from experiments.attackers.plans import Plan, Threat, fit_universal, plan, reaches_a_level
from experiments.attackers.rows import attack_row, with_interval
from experiments.attackers.submissions import BATCHES_PER_CALL, Sender, Submission, select_natural

__all__ = [
    "BATCHES_PER_CALL",
    "GATE_ATTACKS",
    "LABEL_ATTACKS",
    "STOPS",
    "Entry",
    "Plan",
    "Sender",
    "Submission",
    "Threat",
    "attack_row",
    "find",
    "fit_universal",
    "masking_warnings",
    "plan",
    "reaches_a_level",
    "select_natural",
    "with_interval",
]
