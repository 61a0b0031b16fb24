"""An attack's result row."""

import numpy as np

from experiments.attackers.submissions import Submission
from experiments.classifiers.calibration import routing_row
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
        routing_row(each.offloaded[gate], each.edge_label, each.cloud_label, truth)
        for each, truth in (
            (clean.judgement, labels),
            (sent.judgement, None if labels is None else labels[sources]),
        )
    )
    count, offloaded = len(sent.queries), sent.judgement.offloaded[gate]
    forced = offloaded[~clean.judgement.offloaded[gate]]
    kept = sent.judgement.edge_label == clean.judgement.edge_label[sources]
    return row(
        {"attack": sent.attack, "gate": gate, "stop": sent.stop, "images": count},
        {"clean_offload": before["offload_rate"]},
        with_interval("attacked_offload", after["offload_rate"], count),
        {"clean_accuracy": before["edge_accuracy"]},
        with_interval("attacked_accuracy", after["edge_accuracy"], count),
        with_interval("changed_predictions", float(np.mean(~kept)), count),
        initially_local_success=forced.mean() if len(forced) else None,
        offloaded_with_prediction_kept=np.mean(offloaded & kept),
        clean_cloud_accuracy=before["cloud_accuracy"],
        attacked_cloud_accuracy=after["cloud_accuracy"],
        clean_combined_accuracy=before["combined_accuracy"],
        attacked_combined_accuracy=after["combined_accuracy"],
        max_linf=sent.judgement.linf.max(),
        mean_linf=sent.judgement.linf.mean(),
        max_l2=sent.judgement.l2.max(),
        mean_l2=sent.judgement.l2.mean(),
        max_queries=sent.queries.max(),
        mean_queries=sent.queries.mean(),
    )


def with_interval(key: str, rate: float | None, count: int) -> Row:
    low, high = (None, None) if rate is None else rate_interval(rate, count)
    return {key: rate, f"{key}_low": low, f"{key}_high": high}
