"""What a detector, a hardened model and both save of the label, and what each of them costs."""

from collections.abc import Sequence

import numpy as np

import attacks
import hwmodel
import qes
from experiments import attackers
from experiments.attackers import Submission
from experiments.auditing.gating import deployed_gate
from experiments.auditing.screening import Screening
from experiments.auditing.setup import Setup
from experiments.auditing.worst_case import WorstCase, worst_cases
from experiments.classifiers import Classifier
from experiments.classifiers.deployment import validation_images
from experiments.common.rows import Row, row
from experiments.detectors import detection
from experiments.detectors.any_kind import AnyDetector, depth_of, suspicion_of


def label_rows(setup: Setup, screened: Screening, worst: Sequence[WorstCase]) -> list[Row]:
    """The rows of the stage `label`: one for each defence, the last two if a model is hardened."""
    detector, (clean, *attacked) = (
        screened.detector,
        (screened.sent[name] for name in ("none", "pgd", "aware_pgd")),
    )
    rows = _rows(setup, detector, clean, [*attacked, *_on_label(worst)], ("none", "detector"))
    if setup.hardened is None:
        return rows
    setup = _with_edge(setup, setup.hardened)
    cascade, count = setup.cascade, setup.joint_images
    edge, runner = cascade.edge.model, attackers.AttackRunner(setup.config.seed)
    pipeline = attacks.Pipeline(edge, [setup.gate])
    images, labels = (each[:count] for each in setup.test)
    suspicion, pgd = suspicion_of(detector), setup.pgd
    # Cross-entropy alone makes a hardened model behind a detector look some points better.
    margin = attacks.aware_attack(
        attacks.logit_margin(edge), suspicion, pgd.epsilon, pgd.aware_steps
    )
    perturbers = {
        "pgd": pgd.on_label(edge),
        "aware_pgd": pgd.aware(edge, None, suspicion),
        "aware_margin": attackers.Perturber.of(margin),
    }
    attacked = [
        *(runner.submit(name, x, pipeline, images, labels) for name, x in perturbers.items()),
        *_on_label(list(worst_cases(setup, goals=("label",)))),
    ]
    with_cloud = attacks.Pipeline(edge, [setup.gate], cascade.cloud.model)
    clean = runner.clean(with_cloud, setup.test.images)
    return rows + _rows(setup, detector, clean, attacked, ("hardened", "both"))


def _on_label(cases: Sequence[WorstCase]) -> list[Submission]:
    return [sent for case in cases if case.goal == "label" for sent in case.submissions]


def _with_edge(setup: Setup, edge: Classifier) -> Setup:
    """`setup` with another edge model, calibrated as the first was, behind the same threshold."""
    dataset, images = setup.cascade.dataset, setup.test.images
    validation = dataset.validation.sample(validation_images(dataset), seed=0)
    truth = validation.labels if dataset.class_names else None
    own, _ = deployed_gate(setup.config, edge.logits(validation.images), truth, edge.temperature)
    logits = edge.logits(images)
    return setup._replace(
        cascade=setup.cascade._replace(edge=edge),
        gates={own.name: attacks.Gate(own.rule, setup.gate.threshold, own.temperature)},
        test=setup.test if dataset.class_names else setup.test._replace(labels=logits.argmax(1)),
        logits=logits,
    )


def _rows(
    setup: Setup,
    detector: AnyDetector,
    clean: Submission,
    attacked: Sequence[Submission],
    names: tuple[str, str],
) -> list[Row]:
    """One model's rows, without the detector and with it. The attacker picks for each image."""
    count = min(len(each.images) for each in attacked)
    tried = (clean, *attacked)
    wrong = np.stack([each.judgement.edge_label[:count] for each in tried])
    wrong = wrong != setup.test.labels[:count]
    flagged = np.stack([detection.detect(detector, x.images[:count]).adversarial for x in tried])
    outcomes = ((wrong, None), (wrong & ~flagged, detection.detect(detector, clean.images)))
    return [
        row(
            {"defence": name, "images": count},
            {"attacks": ", ".join(dict.fromkeys(each.attack for each in attacked))},
            attackers.with_interval("wrong_unflagged", lost.any(axis=0).mean(), count),
            _costs(setup, clean.judgement, seen, depth_of(detector)),
        )
        for name, (lost, seen) in zip(names, outcomes, strict=True)
    ]


def _costs(setup: Setup, clean: attacks.Judgement, seen: qes.Detection | None, depth: int) -> Row:
    """Accuracy, offload and energy on clean images. One that is flagged gets no answer."""
    offloaded = np.asarray(clean.offloaded[setup.gate.name])
    passed = np.ones_like(offloaded) if seen is None else ~seen.adversarial
    sent = float(np.mean(offloaded & passed))
    energy_pj = sent * setup.accelerator.send_pj
    if seen is not None:
        flow = hwmodel.Flow(np.asarray(qes.exit_fractions(seen, depth)), sent)
        energy_pj = float(setup.accelerator.system(flow, flow, 0.0).total_pj)

    def accuracy(answers: np.ndarray) -> float | None:
        return None if setup.labels is None else np.mean((answers == setup.labels) & passed)

    edge = np.asarray(clean.edge_label)
    return row(
        edge_accuracy=accuracy(edge),
        combined_accuracy=accuracy(np.where(offloaded, np.asarray(clean.cloud_label), edge)),
        offload_rate=sent,
        system_energy_pj=energy_pj,
    )
