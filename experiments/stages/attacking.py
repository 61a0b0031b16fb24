"""Attacks the label and the gates, and has the resulting 8-bit images judged."""

import dataclasses

import numpy as np
from jax.tree_util import Partial

import attacks
import qes
from experiments import attackers, detectors
from experiments.attackers import Plan, Submission
from experiments.checks import bounded, check_choice, parse_epsilon


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackConfig:
    epsilon: str | float = "8/255"
    """The most by which a pixel may change, such as 8/255 or 0.03."""
    gate: str = "margin"
    """The deployed gate: margin, max_softmax or entropy. All three are attacked."""
    gate_steps: int = bounded(40, 1, 100_000)
    """Most steps of the attack on a gate."""
    stop: str = "first_success"
    """When that attack stops: first_success, or full_budget as in the paper."""
    label_steps: int = bounded(10, 1, 100_000)
    """Steps of the attack on the label, which always spends them all."""
    aware_steps: int = bounded(20, 1, 100_000)
    """Most steps of each of the three tactics of an attacker that knows the detector."""


class Attacker:
    """Makes each kind of attacked image within one budget."""

    def __init__(self, config: AttackConfig, seed: int) -> None:
        check_choice("--gate", config.gate, attacks.GATES)
        check_choice("--stop", config.stop, attackers.STOPS)
        self.config, self.epsilon = config, parse_epsilon(config.epsilon)
        if not attackers.reaches_a_level(self.epsilon):
            raise ValueError(
                f"--epsilon={config.epsilon} is under 1/255: no 8-bit image can change"
            )
        self.sender = attackers.Sender(seed)

    def label_plan(self, model: attacks.Model) -> Plan:
        return Plan.of(attacks.pgd(model, self.epsilon, self.config.label_steps))

    def gate_plan(self, model: attacks.Model, gate: attacks.Gate) -> Plan:
        steps, stop = self.config.gate_steps, attackers.STOPS[self.config.stop]
        return Plan.of(attacks.gate_pgd(model, gate, self.epsilon, steps, stop))


def submit_all(
    attacker: Attacker, pipeline: attacks.Pipeline, images: np.ndarray, labels: np.ndarray
) -> dict[str, Submission]:
    """By name: `clean`, `noise`, `label`, and each gate's name for the attack on it."""
    edge, submit = pipeline.edge, attacker.sender.submit
    threat = attackers.Threat(edge, None, attacker.epsilon)
    noise = attackers.plan(attackers.LABEL_ATTACKS["sign_noise"], threat)
    return {
        "clean": attacker.sender.clean(pipeline, images),
        "noise": submit("sign_noise", noise, pipeline, images),
        "label": submit("pgd", attacker.label_plan(edge), pipeline, images, labels),
    } | {
        gate.name: submit("gate_pgd", attacker.gate_plan(edge, gate), pipeline, images)
        for gate in pipeline.gates
    }


def submit_aware(
    attacker: Attacker,
    pipeline: attacks.Pipeline,
    gate: attacks.Gate,
    detector: qes.Detector,
    clean: Submission,
) -> dict[str, Submission]:
    """Attacks that also know the detector, on the clean prediction and on `gate`."""
    goals = {
        "aware_pgd": attacks.cross_entropy(pipeline.edge),
        "aware_gate_pgd": attacks.gate_doubt(pipeline.edge, gate),
    }
    settings = (Partial(qes.suspicion, detector), attacker.epsilon, attacker.config.aware_steps)
    batch = (clean.images, np.asarray(clean.judgement.edge_label))
    return {
        name: attacker.sender.submit(
            name, Plan.of(detectors.aware_attack(goal, *settings)), pipeline, *batch
        )
        for name, goal in goals.items()
    }
