"""Tries a detector on natural, edited and attacked images, and on an attacker that knows it."""

import numpy as np

import attacks
import qes
from experiments import classifiers, datasets, detectors
from experiments.common.rows import Row, row
from experiments.common.tables import Column
from experiments.detectors import cameras, detection, edits

COLUMNS = (
    Column("Images", "title"),
    Column("Flagged", "flagged", ".1%"),
    Column("ROC AUC", "roc_auc", ".4f"),
    Column("Caught at 5% false positives", "tpr_at_5_fpr", ".1%"),
    Column("Passed with a changed label", "evaded", ".1%"),
)


def trial(
    detector: qes.Detector,
    victim: classifiers.Classifier,
    test: datasets.Batch,
    budgets: tuple[float, ...],
    aware_steps: int,
    seed: int,
) -> list[Row]:
    """Tests `detector`, and returns a row for each edit and each attack, the aware one last.

    The labels of `test` must be the victim's clean predictions.
    """
    natural = detection.detect(detector, test.images)

    def won(images: np.ndarray, seen: qes.Detection) -> np.ndarray:
        predicted = victim.logits(images).argmax(axis=1)
        return attacks.won("wrong_label", predicted, test.labels, flagged=seen.adversarial)

    def judged(
        name: str,
        title: str,
        images: np.ndarray,
        epsilon: float | None = None,
        unattacked: qes.Detection = natural,
    ) -> Row:
        """Without a budget it is no attack, and only the false alarms count."""
        reference = seen = detection.detect(detector, images)
        evaded = None
        if epsilon:
            reference, evaded = unattacked, won(images, seen).mean()
        figures = detection.detection_row(reference, seen, len(detector.layers))
        return (
            row(attack=name, title=title, epsilon=epsilon, images=len(images), evaded=evaded)
            | figures
        )

    rows = [judged("none", "Natural", test.images)]
    for name, images in detectors.ordinary_edits(test.images, seed).items():
        rows.append(judged(name, detectors.EDIT_TITLES[name], images))
    for budget in budgets:
        images = detection.attacked("pgd", attacks.pgd(victim.model, budget), test, seed)
        rows.append(judged("pgd", f"PGD at {budget * 255:.0f}/255", images, budget))
    goal, largest = attacks.cross_entropy(victim.model), budgets[-1]
    at_most = f"at {largest * 255:.0f}/255"
    for quality in cameras.QUALITIES:
        clean, saved = (edits.as_jpeg(each, quality) for each in (test.images, images))
        names = (f"pgd_jpeg_{quality}", f"PGD {at_most}, as JPEG at {quality}")
        rows.append(judged(*names, saved, largest, detection.detect(detector, clean)))
    for name, attack in cameras.other_attacks(victim.model, largest).items():
        sent = detection.attacked(name, attack, test, seed)
        rows.append(judged(name, f"{cameras.OTHER_TITLES[name]} {at_most}", sent, largest))
    aware = detection.evade(detector, goal, test, largest, aware_steps, seed)
    # Whoever knows the detector can also send the plain PGD image where that already wins.
    wins = won(images, detection.detect(detector, images))
    images = np.where(wins[:, None, None, None], images, aware)
    return [*rows, judged("aware_pgd", f"Detector-aware PGD {at_most}", images, largest)]
