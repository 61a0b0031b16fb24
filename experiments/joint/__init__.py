"""Every defence against every attacker, from the pixels to the cloud's queue.

An audit does this once for the user's pipeline, and `reproduce --paper=joint` for many seeds.
"""

from experiments.joint.choice import TOLERATED_SLOWDOWN, Choice, choose
from experiments.joint.contest import contest, curves, saturation
from experiments.joint.defences import DEFENCES, DefenceStack
from experiments.joint.device import Device, DeviceRates
from experiments.joint.queue_trials import Matchup, QueueTrials, slowness
from experiments.joint.screen_trials import OBLIVIOUS, RatesByAttack, ScreenTrials, screen_rows

__all__ = [
    "DEFENCES",
    "OBLIVIOUS",
    "TOLERATED_SLOWDOWN",
    "Choice",
    "DefenceStack",
    "Device",
    "DeviceRates",
    "Matchup",
    "QueueTrials",
    "RatesByAttack",
    "ScreenTrials",
    "choose",
    "contest",
    "curves",
    "saturation",
    "screen_rows",
    "slowness",
]
