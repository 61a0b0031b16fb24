"""Every defence against every attacker, from the pixels to the cloud's queue.

An audit does this once for the user's pipeline, and `reproduce --paper=joint` for many seeds.
"""

from experiments.joint.choice import TOLERATED_SLOWDOWN, Choice, choose
from experiments.joint.contest import (
    Saturation,
    Standing,
    Standings,
    contest,
    curves,
    saturation,
    standing_rows,
)
from experiments.joint.defences import STACKS, DefenceStack
from experiments.joint.device import Device, DeviceRates
from experiments.joint.queue_trials import Matchup, QueueTrials, TrialResult
from experiments.joint.screen_trials import OBLIVIOUS, RatesByAttack, ScreenTrials, screen_rows

__all__ = [
    "OBLIVIOUS",
    "STACKS",
    "TOLERATED_SLOWDOWN",
    "Choice",
    "DefenceStack",
    "Device",
    "DeviceRates",
    "Matchup",
    "QueueTrials",
    "RatesByAttack",
    "Saturation",
    "ScreenTrials",
    "Standing",
    "Standings",
    "TrialResult",
    "choose",
    "contest",
    "curves",
    "saturation",
    "screen_rows",
    "standing_rows",
]
