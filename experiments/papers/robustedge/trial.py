"""One detector, ours or a rival, judged on one data set's test images."""

import functools
from collections.abc import Callable

import numpy as np
from jax.tree_util import Partial

import attacks
import qes
from experiments.common.rows import Row, row
from experiments.common.tables import Column
from experiments.detectors import detection
from experiments.papers.robustedge.lab import Lab
from experiments.papers.robustedge.settings import PAPER_ATTACKS

AWARE_TITLE = "Detector-aware PGD"
AWARE_COLUMN = Column("Aware attacker's error", "aware_error", ".1%")


class Trial:
    """A detector's figures under each attack. `judge` gives its decisions on 8-bit images."""

    def __init__(
        self,
        lab: Lab,
        data: str,
        judge: Callable[[np.ndarray], qes.Detection],
        suspicion: attacks.Suspicion,
    ) -> None:
        self.lab, self.data, self.judge, self.suspicion = lab, data, judge, suspicion
        self.test = lab.test(data)
        self.natural = judge(self.test.images)

    @classmethod
    def of(cls, lab: Lab, data: str, detector: qes.Detector) -> "Trial":
        judge = functools.partial(detection.detect, detector)
        return cls(lab, data, judge, Partial(qes.suspicion, detector))

    def images(self, attack: str, victim: str | None = None) -> np.ndarray:
        """The test images under one of PAPER_ATTACKS, or under `aware`."""
        if attack == "aware":
            return self.lab.evading(self.data, self.suspicion)
        return self.lab.attacked(self.data, attack, victim)

    def quality(self, attack: str, victim: str | None = None) -> Row:
        """ROC AUC and the like under one attack: over all images, and those that it changed."""
        images = self.images(attack, victim)
        seen = self.judge(images)
        changed = (images != self.test.images[: len(images)]).any(axis=(1, 2, 3))
        # F1 depends on the mix, which is even.
        as_many = qes.Detection(*(part[: len(images)] for part in self.natural))
        figures = qes.quality(self.natural, seen)._replace(f1=qes.quality(as_many, seen).f1)
        of_changed = qes.quality(self.natural, qes.Detection(*(part[changed] for part in seen)))
        return row(
            {"data": self.data, "attack": attack, "images": len(images)},
            figures._asdict(),
            title=AWARE_TITLE if attack == "aware" else PAPER_ATTACKS[attack].title,
            changed=changed.mean(),
            changed_roc_auc=of_changed.roc_auc,
            changed_tpr_at_5_fpr=of_changed.tpr_at_5_fpr,
        )

    def errors(self, attack: str) -> Row:
        """The paper's Error: attacked images that pass and are misclassified."""
        images = self.images(attack)
        answers = self._predictions(images), self.test.labels[: len(images)]
        return row(
            error=attacks.won(
                "wrong_label", *answers, flagged=self.judge(images).adversarial
            ).mean(),
            undefended_error=attacks.won("wrong_label", *answers).mean(),
        )

    def aware_error(self) -> Row:
        return {"aware_error": self.errors("aware")["error"]}

    def accuracies(self) -> Row:
        """The paper's Accuracy: natural images that pass and are classified correctly."""
        right = self._predictions(self.test.images) == self.test.labels
        passed = ~self.natural.adversarial
        return row(accuracy=np.mean(right & passed), undefended_accuracy=right.mean())

    def by_attack(self, key: str, *names: str, victim: str | None = None) -> Row:
        """One figure of `quality`, as `ATTACK_KEY` for each attack."""
        return {f"{attack}_{key}": self.quality(attack, victim)[key] for attack in names}

    def _predictions(self, images: np.ndarray) -> np.ndarray:
        return self.lab.predictions(self.data, images)


def attack_columns(key: str, *names: str) -> list[Column]:
    """The table's columns for the figures that `Trial.by_attack` gives."""
    return [Column(PAPER_ATTACKS[attack].title, f"{attack}_{key}", ".3f") for attack in names]
