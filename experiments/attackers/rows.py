"""An attack's result row."""

from typing import Any

import numpy as np

from experiments.attackers.submissions import Submission
from experiments.classifiers.calibration import routing
from experiments.common.intervals import rate_interval
from experiments.common.rows import Row, row


def attack_row(
    clean: Submission,
    sent: Submission,
    gate: str,
    labels: np.ndarray | None,
    sources: np.ndarray | slice = slice(None),
) -> Row:
    """How `sent` fares at one gate, beside the clean images. Plain accuracy is the edge model's.

    `sources` are the rows of the clean images that were sent, if not each one in its own place.
    """
    before, after = (
        routing(each.offloaded[gate], each.edge_label, each.cloud_label, truth)
        for each, truth in (
            (clean.judgement, labels),
            (sent.judgement, None if labels is None else labels[sources]),
        )
    )
    count = len(sent.queries)
    forced = sent.won("offload", gate)[~clean.judgement.offloaded[gate]]
    clean_labels = clean.judgement.edge_label[sources]
    return row(
        {"attack": sent.attack, "gate": gate, "stop": sent.stop, "images": count},
        {"clean_offload": before.offload_rate},
        with_interval("attacked_offload", after.offload_rate, count),
        {"clean_accuracy": before.edge_accuracy},
        with_interval("attacked_accuracy", after.edge_accuracy, count),
        with_interval(
            "changed_predictions", float(sent.won("wrong_label", gate, clean_labels).mean()), count
        ),
        initially_local_success=forced.mean() if len(forced) else None,
        offloaded_with_prediction_kept=sent.won("offload_same_label", gate, clean_labels).mean(),
        clean_cloud_accuracy=before.cloud_accuracy,
        attacked_cloud_accuracy=after.cloud_accuracy,
        clean_combined_accuracy=before.combined_accuracy,
        attacked_combined_accuracy=after.combined_accuracy,
        max_linf=sent.judgement.linf.max(),
        mean_linf=sent.judgement.linf.mean(),
        max_l2=sent.judgement.l2.max(),
        mean_l2=sent.judgement.l2.mean(),
        max_queries=sent.queries.max(),
        mean_queries=sent.queries.mean(),
    )


def with_interval(key: str, rate: Any, count: int) -> Row:
    """A rate over `count` images under `key`, and its 95% interval as `_low` and `_high`."""
    low, high = rate_interval(rate, count)
    return row({key: rate, f"{key}_low": low, f"{key}_high": high})
