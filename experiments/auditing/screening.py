"""An audit's detector: where it comes from, what it flags, and the energy that it spends."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import attacks
import hwmodel
import qes
from experiments.attackers import AttackRunner, Submission
from experiments.auditing.attacking import Submissions
from experiments.auditing.evidence import Passage
from experiments.auditing.setup import Setup
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.datasets import Batch
from experiments.detectors import detection
from experiments.detectors.any_kind import AnyDetector, depth_of, suspicion_of
from experiments.hardware.pricing import Accelerator

_IMAGES_FOR_BOUNDARIES = 1000


class Screening(NamedTuple):
    """By attack, the images that were sent and what the detector made of them."""

    detector: AnyDetector
    gate: str  # The deployed one.
    sent: dict[str, Submission]
    detections: dict[str, qes.Detection]

    def offloaded(self, attack: str) -> np.ndarray:
        """Whether the gate offloads each of an attack's images, whatever the detector says."""
        return np.asarray(self.sent[attack].judgement.offloaded[self.gate])

    def evaded(self, attack: str, goal: attacks.Goal) -> np.ndarray:
        """Whether each image meets `goal` unflagged. The labels are the clean predictions."""
        sent, flagged = self.sent[attack], self.detections[attack].adversarial
        predictions = self.sent["none"].judgement.edge_label[: len(flagged)]
        return sent.won(goal, self.gate, predictions, flagged)

    def passage(self, attack: str) -> Passage:
        """Where an attack's images leave the detector, and the share that is then transmitted."""
        exits = qes.exit_fractions(self.detections[attack], depth_of(self.detector))
        sent = (self.evaded(attack, "offload"), self.offloaded(attack))
        return Passage(np.asarray(exits).tolist(), *(float(each.mean()) for each in sent))


def screen(setup: Setup, sent: Submissions) -> Screening:
    """Tries the detector on the attacked images, and on those of an attacker who knows it."""
    detector, gate = _detector(setup), setup.gate.name
    oblivious = (sent.clean, sent.noise, sent.on_label, sent.on_gate[gate])
    every = {each.attack: each for each in (*oblivious, *_aware(setup, detector, sent.clean))}
    detections = {name: detection.detect(detector, each.images) for name, each in every.items()}
    return Screening(detector, gate, every, detections)


def detection_rows(screened: Screening) -> list[Row]:
    """The rows of the stage `detect`: one for every attack."""
    natural, depth = screened.detections["none"], depth_of(screened.detector)
    return [
        row(
            {"attack": attack, "images": len(seen.score)},
            detection.detection_row(natural, seen, depth),
            evaded=screened.evaded(attack, "wrong_label").mean(),
            passed_and_offloaded=screened.passage(attack).passed_and_offloaded,
        )
        for attack, seen in screened.detections.items()
    ]


def energy_rows(
    accelerator: Accelerator, passages: Mapping[str, Passage], hostile_share: float
) -> list[Row]:
    """For each attack, the average request's energy when that share of the requests is under it."""
    flows = {
        n: hwmodel.Flow(np.array(x.exits), x.passed_and_offloaded) for n, x in passages.items()
    }
    rows = []
    for attack, passage in passages.items():
        share = 0.0 if attack == "none" else hostile_share
        offloaded = (1 - share) * passages["none"].offloaded + share * passage.offloaded
        rows.append(
            row(
                {"attack": attack},
                accelerator.detection_row(),
                accelerator.system_row(flows["none"], flows[attack], share),
                sent_rate=passage.passed_and_offloaded,
                undefended_energy_pj=offloaded * accelerator.send_pj,
            )
        )
    return rows


def _detector(setup: Setup) -> AnyDetector:
    """A stored one or the user's function as it is, or else one trained for this pipeline."""
    count, seed, (dataset, edge, *_) = setup.detector_images, setup.config.seed, setup.cascade
    if count is None:
        assert setup.detector is not None
        return setup.detector
    shape, bits = setup.accelerator.architecture, setup.accelerator.bits
    terminal.say(f"  Training it at {bits} bits on {count:,} images")
    images, labels = dataset.train.sample(count, seed)
    if not dataset.class_names:
        labels = edge.logits(images).argmax(axis=1)
    budgets = detection.training_budgets(setup.pgd.epsilon)
    adversarial = detection.attacked_for_training(edge.model, Batch(images, labels), seed, budgets)
    for_boundaries = dataset.validation.sample(_IMAGES_FOR_BOUNDARIES, seed).images
    return detection.train_detector(shape, bits, images, adversarial, for_boundaries, seed)


def _aware(setup: Setup, detector: AnyDetector, clean: Submission) -> list[Submission]:
    """Attacks that know the detector: on the clean predictions, and on the deployed gate."""
    edge, count = setup.cascade.edge.model, setup.joint_images
    goals = {
        "aware_pgd": (None, np.asarray(clean.judgement.edge_label[:count])),
        "aware_gate_pgd": (setup.gate, None),
    }
    runner, pipeline = AttackRunner(setup.config.seed), attacks.Pipeline(edge, [setup.gate])
    suspicion, images = suspicion_of(detector), clean.images[:count]
    return [
        runner.submit(name, setup.pgd.aware(edge, gate, suspicion), pipeline, images, labels)
        for name, (gate, labels) in goals.items()
    ]
