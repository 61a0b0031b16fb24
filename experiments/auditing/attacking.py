"""An audit's attacks on the label and on each gate, by an attacker who knows of no defence."""

from typing import NamedTuple

import attacks
from experiments import attackers
from experiments.attackers import Submission
from experiments.auditing.setup import Setup
from experiments.classifiers.calibration import gate_row
from experiments.common.rows import Row


class Submissions(NamedTuple):
    """The test images as each attack sends them, judged at all three gates and by both models."""

    clean: Submission
    noise: Submission
    on_label: Submission
    on_gate: dict[str, Submission]  # By the name of the gate that was attacked.


def attack(setup: Setup) -> Submissions:
    """Sends the test images clean, with random noise, and under PGD on the label and each gate."""
    edge, (images, labels), pgd = setup.cascade.edge.model, setup.test, setup.pgd
    pipeline = attacks.Pipeline(edge, list(setup.gates.values()), setup.cascade.cloud.model)
    threat = attackers.ThreatModel(edge, None, pgd.epsilon)
    noise = attackers.perturber(attackers.LABEL_ATTACKS["sign_noise"], threat)
    runner = attackers.AttackRunner(setup.config.seed)
    return Submissions(
        runner.clean(pipeline, images),
        runner.submit("sign_noise", noise, pipeline, images),
        runner.submit("pgd", pgd.on_label(edge), pipeline, images, labels),
        {
            gate.name: runner.submit("gate_pgd", pgd.on_gate(edge, gate), pipeline, images)
            for gate in pipeline.gates
        },
    )


def attack_rows(setup: Setup, sent: Submissions) -> dict[str, list[Row]]:
    """The rows of the stages `calibrate` and `attack`."""
    cloud_labels, budget = sent.clean.judgement.cloud_label, {"epsilon": setup.pgd.epsilon}
    return {
        "calibrate": [
            gate_row(gate, setup.logits, setup.labels, cloud_labels)
            for gate in setup.gates.values()
        ],
        "attack": [
            attackers.attack_row(sent.clean, each, gate, setup.labels) | budget
            for gate in setup.gates
            for each in (sent.noise, sent.on_label, sent.on_gate[gate])
        ],
    }
