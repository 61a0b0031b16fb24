"""Attacks the label and the gates, and has the resulting 8-bit images judged."""

import dataclasses

import numpy as np
from jax.tree_util import Partial

import attacks
import qes
from experiments import attackers
from experiments.attackers import Perturber, Submission
from experiments.common.checks import bounded, check_choice, parse_epsilon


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


class WhiteBoxAttacks:
    """Makes each kind of attacked image within one budget."""

    def __init__(self, config: AttackConfig, seed: int) -> None:
        check_choice("--gate", config.gate, attacks.GATES)
        check_choice("--stop", config.stop, attackers.STOPS)
        self.config, self.epsilon = config, parse_epsilon(config.epsilon)
        if not attackers.reaches_a_level(self.epsilon):
            raise ValueError(
                f"--epsilon={config.epsilon} is under 1/255: no 8-bit image can change"
            )
        self.runner = attackers.AttackRunner(seed)

    def on_label(self, model: attacks.Model) -> Perturber:
        return Perturber.of(attacks.pgd(model, self.epsilon, self.config.label_steps))

    def on_gate(self, model: attacks.Model, gate: attacks.Gate) -> Perturber:
        steps, stop = self.config.gate_steps, attackers.STOPS[self.config.stop]
        return Perturber.of(attacks.gate_pgd(model, gate, self.epsilon, steps, stop))

    def aware(self, goal: attacks.Objective, detector: qes.Detector) -> Perturber:
        suspicion, steps = Partial(qes.suspicion, detector), self.config.aware_steps
        return Perturber.of(attacks.aware_attack(goal, suspicion, self.epsilon, steps))


def submit_all(
    attacker: WhiteBoxAttacks, pipeline: attacks.Pipeline, images: np.ndarray, labels: np.ndarray
) -> dict[str, Submission]:
    """By name: `clean`, `noise`, `label`, and each gate's name for the attack on it."""
    edge, submit = pipeline.edge, attacker.runner.submit
    threat = attackers.ThreatModel(edge, None, attacker.epsilon)
    noise = attackers.perturber(attackers.LABEL_ATTACKS["sign_noise"], threat)
    return {
        "clean": attacker.runner.clean(pipeline, images),
        "noise": submit("sign_noise", noise, pipeline, images),
        "label": submit("pgd", attacker.on_label(edge), pipeline, images, labels),
    } | {
        gate.name: submit("gate_pgd", attacker.on_gate(edge, gate), pipeline, images)
        for gate in pipeline.gates
    }


def submit_aware(
    attacker: WhiteBoxAttacks,
    edge: attacks.Model,
    gate: attacks.Gate,
    detector: qes.Detector,
    clean: Submission,
    count: int,
) -> list[Submission]:
    """Attacks that also know the detector, on the first `count` clean predictions and on `gate`."""
    images, predictions = clean.images[:count], np.asarray(clean.judgement.edge_label[:count])
    goals = {
        "aware_pgd": (attacks.cross_entropy(edge), predictions),
        "aware_gate_pgd": (attacks.gate_doubt(edge, gate), None),
    }
    submit, pipeline = attacker.runner.submit, attacks.Pipeline(edge, [gate])
    return [
        submit(name, attacker.aware(goal, detector), pipeline, images, labels)
        for name, (goal, labels) in goals.items()
    ]
