"""A defence is a screen on the device, and an admission policy in the cloud."""

from typing import NamedTuple

from experiments.cloud.candidates import Candidate

SCREENS = ("none", "preprocessing", "detector_local", "detector_lowest_tier")
"""An image that the detector flags is answered locally, or may be offloaded in a lowest tier."""

OPEN_DOOR = Candidate("none", {})

DEFENCES = {
    **{screen: (screen, False) for screen in SCREENS},
    "admission": ("none", True),
    "detector_local+admission": ("detector_local", True),
    "detector_lowest_tier+admission": ("detector_lowest_tier", True),
}
"""Each one's screen, and whether it has admission control."""


class DefenceStack(NamedTuple):
    screen: str = "none"
    admission: Candidate = OPEN_DOOR

    @property
    def layers(self) -> int:
        return (self.screen != "none") + (self.admission != OPEN_DOOR)
