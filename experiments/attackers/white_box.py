"""The white-box attacks of an audit and of the joint study, and their flags."""

import dataclasses
from typing import NamedTuple

import attacks
from experiments.attackers.catalogue import STOPS
from experiments.attackers.perturbers import (
    AWARE_STEPS,
    Perturber,
    ThreatModel,
    past_the_detector,
    reaches_a_level,
)
from experiments.common.checks import check_choice, parse_epsilon
from experiments.common.flags import flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackConfig:
    """Attacks on the images."""

    epsilon: str | float = flag("8/255", traced=True)
    """The most by which a pixel may change, such as 8/255 or 0.03."""
    gate_steps: int = flag(40, 1, 100_000)
    """Most steps of the attack on a gate."""
    stop: str = "first_success"
    """When that attack stops: first_success, or full_budget as in the paper."""
    label_steps: int = flag(10, 1, 100_000)
    """Steps of the attack on the label, which always spends them all."""
    aware_steps: int = flag(AWARE_STEPS, 1, 100_000)
    """Most steps of each tactic of an attacker that knows the detector."""


class WhiteBoxAttacks(NamedTuple):
    """The settings of PGD on the label, on a gate and past a detector, all within one budget."""

    epsilon: float
    gate_steps: int
    stop: attacks.Stop
    label_steps: int
    aware_steps: int

    @staticmethod
    def of(config: AttackConfig) -> "WhiteBoxAttacks":
        """From the flags, which it checks."""
        check_choice("--stop", config.stop, STOPS)
        epsilon = parse_epsilon(config.epsilon)
        if not reaches_a_level(epsilon):
            raise ValueError(
                f"--epsilon={config.epsilon} is under 1/255: no 8-bit image can change"
            )
        return WhiteBoxAttacks(
            epsilon, config.gate_steps, STOPS[config.stop], config.label_steps, config.aware_steps
        )

    def on_label(self, model: attacks.Model) -> Perturber:
        """PGD on the cross-entropy of `model`."""
        return Perturber.of(attacks.pgd(model, self.epsilon, self.label_steps))

    def on_gate(self, model: attacks.Model, gate: attacks.Gate) -> Perturber:
        """PGD that makes `gate` offload."""
        return Perturber.of(attacks.gate_pgd(model, gate, self.epsilon, self.gate_steps, self.stop))

    def aware(
        self, model: attacks.Model, gate: attacks.Gate | None, detector: attacks.Suspicion
    ) -> Perturber:
        """The attack on `gate`, or without one on the label, with images that `detector` passes."""
        oblivious = self.on_gate(model, gate) if gate else self.on_label(model)
        threat = ThreatModel(model, gate, self.epsilon, detector=detector)
        return past_the_detector(threat, self.aware_steps, oblivious)
