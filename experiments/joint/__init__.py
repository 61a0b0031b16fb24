"""Every defence against every attacker, from the pixels to the cloud's queue.

An audit does this once for the user's pipeline, and `reproduce --paper=joint` for many seeds.
"""

from experiments.joint.arena import Arena, Match, slowness
from experiments.joint.choice import TOLERATED_SLOWDOWN, Choice, choose
from experiments.joint.contest import contest, curves, saturation
from experiments.joint.defences import DEFENCES, Defence
from experiments.joint.device import Device, Outcome
from experiments.joint.images import OBLIVIOUS, Images, Outcomes, screen_rows

__all__ = [
    "DEFENCES",
    "OBLIVIOUS",
    "TOLERATED_SLOWDOWN",
    "Arena",
    "Choice",
    "Defence",
    "Device",
    "Images",
    "Match",
    "Outcome",
    "Outcomes",
    "choose",
    "contest",
    "curves",
    "saturation",
    "screen_rows",
    "slowness",
]
