"""The evidence in a cascade's saved scores. It needs no model, and the inputs may be anything."""

from pathlib import Path

import numpy as np

import attacks
from experiments.auditing.evidence import Evidence
from experiments.auditing.flags import Config
from experiments.auditing.gating import deployed_gate
from experiments.classifiers.calibration import NATURAL_CANDIDATES, gate_row, made_worse, offloads
from experiments.classifiers.scores import read_saved
from experiments.cloud.matchups import DeviceRates
from experiments.common.rows import row
from experiments.joint import RatesByAttack
from experiments.joint.device import Decisions, ReferenceLabels

_FEWEST_ROWS = 20


def gather(config: Config) -> Evidence:
    """Sets the gate on half of the rows and tries it on the rest, or on all if it is given."""
    paths = (config.scores, config.cloud_scores, config.labels)
    scores, cloud_scores, labels = (path and Path(path) for path in paths)
    assert scores
    saved = read_saved(scores, cloud_scores, labels, temperature=config.given_temperature)
    if (count := len(saved.logits)) < _FEWEST_ROWS:
        raise ValueError(f"{scores} has {count} rows, and an audit needs at least {_FEWEST_ROWS}")
    fitted, tried = np.array_split(np.random.default_rng(config.seed).permutation(count), 2)
    if config.threshold is not None:
        fitted = tried = np.arange(count)
    edge_labels = saved.logits.argmax(axis=1)
    cloud_labels = None if saved.cloud_logits is None else saved.cloud_logits.argmax(axis=1)
    gate, deployed = deployed_gate(config, saved.logits[fitted], _of(saved.labels, fitted), 1.0)
    sent = offloads(gate, saved.logits)

    def rates(
        rows: np.ndarray, cloud: np.ndarray | None, right: np.ndarray | None
    ) -> RatesByAttack:
        nothing = np.zeros(len(rows))
        known = (
            None if cloud is None or right is None else ReferenceLabels(cloud[rows], right[rows])
        )
        benign = Decisions(edge_labels[rows], sent[rows], nothing > 0, nothing).rates(known)
        picked = float(attacks.natural_selection_rate(benign.sent, NATURAL_CANDIDATES))
        by_attack = {
            "none": benign,
            "natural_selection": DeviceRates(picked),
            "aware_selection": DeviceRates(1.0),
        }
        return {attack: {"none": each} for attack, each in by_attack.items()}

    # A defence is chosen by the answers that it changes. An unknown cloud changes every one.
    answers = np.full(count, -1) if cloud_labels is None else cloud_labels
    setup = row(
        {
            "demo": False,
            "data": f"the scores in {scores.name}",
            "labelled": saved.labels is not None,
        },
        validation_images=len(fitted),
    )
    tested = gate_row(gate, saved.logits[tried], _of(saved.labels, tried), _of(cloud_labels, tried))
    return Evidence(
        deployed,
        {"setup": [setup], "calibrate": [tested]},
        held_out=rates(fitted, answers, np.where(sent, answers, edge_labels)),
        rates=rates(tried, cloud_labels, saved.labels),
        notes=saved.notes + made_worse(tested["ece_before"], tested["ece_after"]),
        images=None,
    )


def _of(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]
