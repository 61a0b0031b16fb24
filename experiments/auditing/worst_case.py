"""The worst that each kind of attacker can do to the deployed gate, and to the label."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import attacks
from experiments import attackers
from experiments.attackers import Submission, ThreatModel
from experiments.auditing.setup import Setup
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
_MASKING_GAP = 0.03


class WorstCase(NamedTuple):
    """The share of images on which an attacker with one level of knowledge meets one goal."""

    goal: str  # gate or label.
    gate: str
    images: int
    clean: float  # With no attack at all.
    knowledge: str
    submissions: tuple[Submission, ...]  # Of this level's attacks that were run.
    worst_case: float  # By any attack within its knowledge, those of lower levels included.
    own_attacks_alone: float

    @property
    def row(self) -> Row:
        return row(
            {"goal": self.goal, "gate": self.gate, "images": self.images, "clean": self.clean},
            {"knowledge": self.knowledge, "attacks": ", ".join(x.attack for x in self.submissions)},
            attackers.with_interval("worst_case", self.worst_case, self.images),
            own_attacks_alone=self.own_attacks_alone,
        )


def worst_cases(setup: Setup, goals: Sequence[str] = ("gate", "label")) -> Iterator[WorstCase]:
    """Runs every kind of attacker on the first test images, and yields each level as it ends.

    The cloud model serves as the attacker's surrogate.
    """
    config, cascade, gate, epsilon = setup.config, setup.cascade, setup.gate, setup.pgd.epsilon
    if config.worst_case_images == 0:
        return
    wanted = config.worst_case_images or setup.images_for_slow_attacks
    test, seed = Batch(*(each[:wanted] for each in setup.test)), config.seed
    edge, dataset, count = cascade.edge.model, cascade.dataset, len(test.images)
    pipeline, runner = attacks.Pipeline(edge, [gate]), attackers.AttackRunner(seed, stream=1)
    training = dataset.train.sample(_TRAINING_IMAGES_FOR_A_TEST_IMAGE * count, seed).images
    validation = dataset.validation.sample(count, seed).images
    surrogate_gate = attacks.fit_gate(
        gate.rule, cascade.cloud.logits(validation), 1.0, setup.offload_rate, jax.random.key(0)
    )
    threats = {
        "gate": ThreatModel(edge, gate, epsilon, surrogate=(cascade.cloud.model, surrogate_gate)),
        "label": ThreatModel(edge, None, epsilon, surrogate=(cascade.cloud.model, None)),
    }
    clean, classes = runner.clean(pipeline, test.images), len(cascade.edge.class_names)

    def won(goal: str, sent: Submission) -> np.ndarray:
        if gate.random:  # With a new draw for each attack, the best of them would only be luckiest.
            judged = attackers.AttackRunner(seed).judge(pipeline, test.images, sent.images)
            sent = sent._replace(judgement=judged)
        return sent.won("offload" if goal == "gate" else "wrong_label", gate.name, test.labels)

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

    for goal in goals:
        lost: dict[str, np.ndarray] = {}  # By level: the images that its own attacks win.
        for level, lower_levels in _INCLUDES.items():
            tried = []
            for sent in attempts(goal, level):
                tried.append(sent)
                lost[level] = lost.get(level, False) | won(goal, sent)
                if lost[level].all():
                    break  # Nothing is left to win.
            if tried:
                within = [lost[each] for each in (level, *lower_levels) if each in lost]
                yield WorstCase(
                    goal=goal,
                    gate=gate.name,
                    images=count,
                    clean=won(goal, clean).mean(),
                    knowledge=level,
                    submissions=tuple(tried),
                    worst_case=np.any(within, axis=0).mean(),
                    own_attacks_alone=lost[level].mean(),
                )


def masking(cases: Sequence[WorstCase]) -> str | None:
    """A warning if attackers who know less win more than next to nothing that gradients do not."""
    sentences = [
        f"On the {each.goal}, attacks with gradients win {each.own_attacks_alone:.1%} of the "
        f"images, and {each.worst_case:.1%} with the help of those without."
        for each in cases
        if each.knowledge == "white_box" and each.worst_case - each.own_attacks_alone > _MASKING_GAP
    ]
    return " ".join([*sentences, "Trust the worst case."]) if sentences else None
