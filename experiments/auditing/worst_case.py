"""The worst that each kind of attacker can do to the deployed gate, and to the label."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import attacks
from experiments import attackers
from experiments.attackers import Submission, ThreatModel
from experiments.classifiers.cascades import Cascade
from experiments.common.rows import Row, row
from experiments.datasets import Batch

# Each level of knowledge, and the earlier ones whose attacks it could also make.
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
        "natural_selection": {},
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
    cascade: Cascade,
    gate: attacks.Gate,
    epsilon: float,
    test: Batch,
    offload_rate: float,
    seed: int,
) -> Iterator[Row]:
    """`test.labels` are those to attack. The cloud model serves as the attacker's surrogate."""
    edge, dataset, count = cascade.edge.model, cascade.dataset, len(test.images)
    pipeline, runner = attacks.Pipeline(edge, [gate]), attackers.AttackRunner(seed, stream=1)
    training = dataset.train.sample(_TRAINING_IMAGES_FOR_A_TEST_IMAGE * count, seed).images
    validation = dataset.validation.sample(count, seed).images
    surrogate_gate = attacks.fit_gate(
        gate.name, cascade.cloud.logits(validation), 1.0, offload_rate
    )
    threats = {
        "gate": ThreatModel(edge, gate, epsilon, surrogate=(cascade.cloud.model, surrogate_gate)),
        "label": ThreatModel(edge, None, epsilon, surrogate=(cascade.cloud.model, None)),
    }
    clean, classes = runner.clean(pipeline, test.images), len(cascade.edge.class_names)

    def won(goal: str, sent: Submission) -> np.ndarray:
        offloaded, answers = sent.judgement.offloaded[gate.name], sent.judgement.edge_label
        return np.asarray(offloaded if goal == "gate" else answers != test.labels)

    def attempts(goal: str, level: str) -> Iterator[Submission]:
        for name, options in _OPTIONS[goal].items():
            _, entry = attackers.find(name, on_gate=goal == "gate")
            # The loss of apgd_t needs four logits. FAB still tries each rival.
            if entry.knowledge != level or (name == "apgd_t" and classes < 4):
                continue
            if level == "choice":
                yield attackers.select_natural(clean, gate.name, seed)[1]
                continue
            threat, labels = threats[goal], None if goal == "gate" else test.labels
            if level == "universal":
                fitted = attackers.fit_universal(
                    entry, threat, seed, training, validation, steps=count
                )
                threat = threat._replace(perturbation=fitted)
            perturber = attackers.perturber(entry, threat, **options)
            yield runner.submit(name, perturber, pipeline, test.images, labels)

    for goal in threats:
        wins: dict[str, dict[str, np.ndarray]] = {}
        shared = {"goal": goal, "gate": gate.name, "images": count}
        for level in _INCLUDES:
            for sent in attempts(goal, level):
                wins.setdefault(level, {})[sent.attack] = won(goal, sent)
                if np.any(list(wins[level].values()), axis=0).all():
                    break  # Nothing is left to win.
            if level in wins:
                yield row(shared, {"clean": won(goal, clean).mean()}, _level(level, wins))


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
