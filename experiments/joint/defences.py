"""The defences that the joint study compares: screens and a ration, and admission control."""

from typing import NamedTuple

from experiments.cloud.matchups import (
    NO_ADMISSION_CONTROL,
    Candidate,
    DeviceRates,
    FloodStrategy,
    Matchup,
)

SCREENS = ("none", "preprocessing", "detector_local", "detector_lowest_tier")
"""What an image meets before the gate. The two with a detector differ in what becomes of a flagged
image: it is answered locally, or it may be offloaded in a lowest tier."""


class Layers(NamedTuple):
    """What a stack consists of, before its settings are chosen."""

    screen: str = "none"
    controlled: bool = False  # By an admission policy.
    rationed: bool = False


STACKS = {
    **{screen: Layers(screen) for screen in SCREENS},
    "ration": Layers(rationed=True),
    "admission": Layers(controlled=True),
    "ration+admission": Layers(controlled=True, rationed=True),
    "detector_local+admission": Layers("detector_local", controlled=True),
    "detector_lowest_tier+admission": Layers("detector_lowest_tier", controlled=True),
}
"""The stacks that are compared, by name."""


class DefenceStack(NamedTuple):
    """A screen and a ration on the device, together with an admission policy in the cloud."""

    screen: str = "none"
    admission: Candidate = NO_ADMISSION_CONTROL
    ration: float | None = None

    @property
    def is_controlled(self) -> bool:
        return self.admission != NO_ADMISSION_CONTROL

    @property
    def layers(self) -> int:
        """How many defences it has in use."""
        return (self.screen != "none") + self.is_controlled + (self.ration is not None)

    @property
    def arguments(self) -> list[str]:
        """The flags of `offgate simulate` for its policy and its ration."""
        return self.admission.arguments + [f"--ration={self.ration}"] * (self.ration is not None)

    def against(
        self, benign: DeviceRates, hostile: DeviceRates, strategy: FloodStrategy
    ) -> Matchup:
        """Its matchup with one attacker, given the device's rates behind its screen."""
        return Matchup(self.admission, self.ration, benign, hostile, strategy)
