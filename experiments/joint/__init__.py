"""Every defence against every attacker, from the pixels to the cloud's queue.

An audit does this once for the user's pipeline, and `reproduce --paper=joint` for many seeds.
"""

from experiments.joint.choice import Choice, choose
from experiments.joint.contest import (
    Saturation,
    Standing,
    Standings,
    by_flood,
    by_prior_traffic,
    contest,
    saturation,
    standing_rows,
)
from experiments.joint.defences import STACKS, DefenceStack
from experiments.joint.device import Device
from experiments.joint.screen_trials import OBLIVIOUS, RatesByAttack, ScreenTrials, screen_rows

__all__ = [
    "OBLIVIOUS",
    "STACKS",
    "Choice",
    "DefenceStack",
    "Device",
    "RatesByAttack",
    "Saturation",
    "ScreenTrials",
    "Standing",
    "Standings",
    "by_flood",
    "by_prior_traffic",
    "choose",
    "contest",
    "saturation",
    "screen_rows",
    "standing_rows",
]
