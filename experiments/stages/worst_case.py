"""The worst that each kind of attacker can do to the deployed gate, and to the label."""

from typing import Any

import numpy as np

import attacks
from experiments import attackers
from experiments.attackers import Submission, Threat
from experiments.datasets import Batch
from experiments.stages.models import Subject
from experiments.storage.results import Row, row

# Each level of knowledge, and the others whose attacks it could also make.
_INCLUDES = {
    "none": (),
    "choice": (),
    "surrogate": ("none",),
    "decisions": ("none",),
    "scores": ("none", "decisions"),
    "universal": ("none",),
    "white_box": ("none", "surrogate", "decisions", "scores", "universal"),
}
_QUERIES = 500
_OPTIONS: dict[str, dict[str, dict[str, Any]]] = {
    "gate": {
        "sign_noise": {},
        "transfer": {"steps": 20},
        "decision_only": {},
        "square": {"queries": _QUERIES},
        "universal": {},
        "pgd": {},
        "stealthy": {},
    },
    "label": {
        "sign_noise": {},
        "transfer": {},
        "square": {"steps": _QUERIES - 2},
        "apgd_ce": {"steps": 20, "stop": "first_success"},
        "apgd_t": {"steps": 10, "stop": "first_success"},
        "fab": {"steps": 10, "stop": "first_success"},
    },
}
_TRAINING_IMAGES_FOR_A_TEST_IMAGE = 5


def worst_case_rows(
    subject: Subject,
    gate: attacks.Gate,
    epsilon: float,
    test: Batch,
    offload_rate: float,
    seed: int,
) -> list[Row]:
    """`test.labels` are those to attack. The cloud model serves as the attacker's surrogate."""
    edge, dataset, count = subject.edge.model, subject.dataset, len(test.images)
    pipeline, sender = attacks.Pipeline(edge, [gate]), attackers.Sender(seed, stream=1)
    training = dataset.train.sample(_TRAINING_IMAGES_FOR_A_TEST_IMAGE * count, seed).images
    validation = dataset.validation.sample(count, seed).images
    surrogate_gate = attacks.fit_gate(
        gate.name, subject.cloud.logits(validation), 1.0, offload_rate
    )
    on_gate = Threat(edge, gate, epsilon, surrogate=(subject.cloud.model, surrogate_gate))
    perturbation = attackers.fit_universal(
        attackers.GATE_ATTACKS["universal"], on_gate, seed, training, validation, steps=count
    )
    threats = {
        "gate": on_gate._replace(perturbation=perturbation),
        "label": Threat(edge, None, epsilon, surrogate=(subject.cloud.model, None)),
    }
    clean, rows = sender.clean(pipeline, test.images), []
    for goal, threat in threats.items():

        def won(sent: Submission, goal: str = goal) -> np.ndarray:
            offloaded, answers = sent.judgement.offloaded[gate.name], sent.judgement.edge_label
            return np.asarray(offloaded if goal == "gate" else answers != test.labels)

        wins: dict[str, dict[str, np.ndarray]] = {}
        for name, options in _OPTIONS[goal].items():
            if name == "apgd_t" and len(subject.edge.class_names) < 4:
                continue  # Its loss needs four logits. FAB still tries each rival.
            _, entry = attackers.find(name, on_gate=goal == "gate")
            sent = sender.submit(name, attackers.plan(entry, threat, **options), pipeline, *test)
            wins.setdefault(entry.knowledge, {})[name] = won(sent)
        if goal == "gate":
            _, selected = attackers.select_natural(clean, gate.name, seed)
            wins["choice"] = {selected.attack: won(selected)}
        shared = {"goal": goal, "gate": gate.name, "images": count, "clean": won(clean).mean()}
        rows += [row(shared, _level(level, wins)) for level in _INCLUDES if level in wins]
    return rows


def _level(level: str, wins: dict[str, dict[str, np.ndarray]]) -> Row:
    """An image counts as lost if any attack within the attacker's knowledge wins it."""
    own = np.any(list(wins[level].values()), axis=0)
    lesser = [won for other in _INCLUDES[level] for won in wins.get(other, {}).values()]
    lost = np.any([own, *lesser], axis=0)
    return row(
        {"knowledge": level, "attacks": ", ".join(wins[level])},
        attackers.with_interval("worst_case", lost.mean(), len(lost)),
        own_attacks_alone=own.mean(),
    )
