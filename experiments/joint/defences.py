"""The defences that the joint study compares: screens on the device, and admission control."""

from typing import NamedTuple

from experiments.cloud.candidates import Candidate

SCREENS = ("none", "preprocessing", "detector_local", "detector_lowest_tier")
"""What an image meets before the gate. The two with a detector differ in what becomes of a flagged
image: it is answered locally, or it may be offloaded in a lowest tier."""

NO_ADMISSION_CONTROL = Candidate("none", {})

STACKS = {
    **{screen: (screen, False) for screen in SCREENS},
    "admission": ("none", True),
    "detector_local+admission": ("detector_local", True),
    "detector_lowest_tier+admission": ("detector_lowest_tier", True),
}
"""By name, each stack's screen and whether it has admission control."""


class DefenceStack(NamedTuple):
    """A screen on the device together with an admission policy in the cloud."""

    screen: str = "none"
    admission: Candidate = NO_ADMISSION_CONTROL

    @property
    def layers(self) -> int:
        """How many defences it has in use: 0, 1 or 2."""
        return (self.screen != "none") + (self.admission != NO_ADMISSION_CONTROL)
