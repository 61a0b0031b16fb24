"""Attack an edge-cloud pipeline, try a detector and admission control, and write a report.

The demo:   offgate audit
CIFAR-100:  offgate audit --dataset=cifar100 --data_dir=DIR
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

import attacks
import hwmodel
import qes
import queueing
from experiments import classifiers, cloud, command, detectors, terminal
from experiments.attackers import Submission, attack_row
from experiments.checks import bounded
from experiments.datasets import Batch
from experiments.reports import audit_page, verdict
from experiments.reports.findings import Findings
from experiments.stages.attacking import AttackConfig, Attacker, submit_all, submit_aware
from experiments.stages.calibration import gate_row
from experiments.stages.detection import (
    attacked_for_training,
    detect,
    detection_row,
    train_detector,
    training_budgets,
)
from experiments.stages.models import ModelsConfig, Subject, prepare
from experiments.stages.pricing import Accelerator, HardwareConfig
from experiments.stages.worst_case import worst_case_rows
from experiments.storage.results import Result, Row, row

_IMAGES_FOR_BOUNDARIES = 1000
_IMAGES_FOR_FOLDER_ACCURACY = 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(cloud.FloodConfig, HardwareConfig, AttackConfig, ModelsConfig, command.Config):
    """Flags of offgate audit."""

    test_images: int = bounded(1000, 5)
    """Most test images to attack."""
    worst_case_images: int | None = bounded(None, 0)
    """Of those, how many every kind of attacker tries: 200, or as few as 20 large ones."""
    detector_images: int | None = bounded(None, 5)
    """Most training images for the detector: by default 2,000, and as few as 200 large ones."""
    offload_rate: float = bounded(0.46, 0.01, 0.99)
    """Share of clean images that each gate is set to offload."""


@command.command
def run(config: Config) -> Result:
    # Every flag is checked before any long work starts.
    attacker, service = Attacker(config, config.seed), cloud.Service(config, config.seed)
    service.policies(config)
    queueing.sizes(service.flood(config, cloud.RatesConfig(benign_offload=1, attacker_offload=1)))
    bits = Accelerator(config, image_size=1).bits
    detectors.check_bits(config.detector, config.bits)
    if config.images is None and config.dataset in (None, "demo"):
        terminal.say(verdict.DEMO_NOTICE)
    subject = prepare(config, config.seed)
    test = subject.dataset.test.sample(config.test_images, config.seed)
    labels = test.labels if subject.dataset.class_names else None

    terminal.say("[1/6] Calibrating the edge model and setting its gates")
    edge = classifiers.calibrated(subject.edge, subject.dataset, config.offload_rate)
    gates, logits = classifiers.gates(edge), edge.logits(test.images)

    terminal.say(f"[2/6] Attacking the label and the gates on {len(test.images):,} test images")
    pipeline = attacks.Pipeline(edge.model, list(gates.values()), subject.cloud.model)
    targets = logits.argmax(axis=1) if labels is None else labels
    sent = submit_all(attacker, pipeline, test.images, targets)
    clean = sent["clean"]
    calibration = [gate_row(g, logits, labels, clean.judgement.cloud_label) for g in gates.values()]
    attack = [
        attack_row(clean, sent[name], gate, labels) | {"epsilon": attacker.epsilon}
        for gate in gates
        for name in ("noise", "label", gate)
    ]
    worst_case = _worst_case(config, subject, gates[config.gate], attacker, test.images, targets)
    # From here on only the deployed gate matters.
    by_attack = {sent[name].attack: sent[name] for name in ("clean", "noise", "label", config.gate)}

    detector = _detector(config, bits, subject, attacker.epsilon)
    by_attack |= submit_aware(attacker, pipeline, gates[config.gate], detector, clean)
    detections = {name: detect(detector, each.images) for name, each in by_attack.items()}
    detection = _detection_rows(config, by_attack, detections, len(detector.layers))

    terminal.say("[4/6] Pricing detection and transmission")
    energy = _price(config, by_attack, detections)

    terminal.say(f"[5/6] Simulating the cloud's queue, {config.seeds} runs for each policy")
    deployed = next(each for each in calibration if each["gate"] == config.gate)
    forced = next(r for r in attack if (r["attack"], r["gate"]) == ("gate_pgd", config.gate))
    queue = _flood(config, deployed, forced["attacked_offload"], energy[0]["send_energy_pj"])

    terminal.say("[6/6] Writing the report")
    stages = {
        "setup": [_setup_row(config, subject, service)],
        "calibrate": calibration,
        "attack": attack,
        "worst_case": worst_case,
        "detect": detection,
        "energy": energy,
        "simulate": queue,
    }
    findings = Findings(
        [{"stage": stage} | each for stage, rows in stages.items() for each in rows]
    )
    report = audit_page.render(findings, config, by_attack, detections, edge.class_names)
    return Result(findings.rows, verdict.summary(findings), {"report.html": report})


def _worst_case(
    config: Config,
    subject: Subject,
    gate: attacks.Gate,
    attacker: Attacker,
    images: np.ndarray,
    labels: np.ndarray,
) -> list[Row]:
    count = config.worst_case_images
    if count is None:
        framings = (model.preprocessing.framing for model in (subject.edge, subject.cloud))
        side = max(framing.image_size if framing else images.shape[1] for framing in framings)
        count = int(np.clip(200 * (64 / side) ** 2, 20, 200))
    if not count:
        return []
    test = Batch(images[:count], labels[:count])
    terminal.say(f"Trying each level of an attacker's knowledge on {len(test.images):,} of them")
    return worst_case_rows(subject, gate, attacker.epsilon, test, config.offload_rate, config.seed)


def _detector_images(config: Config, subject: Subject) -> int:
    count, side, *_ = subject.dataset.train.images.shape
    return min(count, config.detector_images or int(np.clip(2000 * (32 / side) ** 2, 200, 2000)))


def _detector(config: Config, bits: int, subject: Subject, epsilon: float) -> qes.Detector:
    """A stored one as it is, or else one trained for this pipeline."""
    architecture = detectors.untrained_shape(config.detector)
    if architecture is None:
        terminal.say(f"[3/6] Trying the detector {config.detector}")
        return detectors.load(config.detector).detector
    terminal.say(f"[3/6] Training the detector {config.detector} at {bits} bits")
    images, labels = subject.dataset.train.sample(_detector_images(config, subject), config.seed)
    if not subject.dataset.class_names:
        labels = subject.edge.logits(images).argmax(axis=1)
    adversarial = attacked_for_training(
        subject.edge.model, Batch(images, labels), config.seed, training_budgets(epsilon)
    )
    for_boundaries = subject.dataset.validation.sample(_IMAGES_FOR_BOUNDARIES, config.seed).images
    return train_detector(architecture, bits, images, adversarial, for_boundaries, config.seed)


def _detection_rows(
    config: Config,
    sent: Mapping[str, Submission],
    detections: Mapping[str, qes.Detection],
    depth: int,
) -> list[Row]:
    """With the shares that pass and have a changed label, and that pass and are offloaded."""
    rows = []
    for name, each in sent.items():
        passed = ~detections[name].adversarial
        changed = each.judgement.edge_label != sent["none"].judgement.edge_label
        rows.append(
            row(
                {"attack": name},
                detection_row(detections["none"], detections[name], depth),
                evaded=np.mean(passed & changed),
                passed_and_offloaded=np.mean(passed & each.judgement.offloaded[config.gate]),
            )
        )
    return rows


def _price(
    config: Config, sent: Mapping[str, Submission], detections: Mapping[str, qes.Detection]
) -> list[Row]:
    """An image is transmitted if the detector passes it and the gate then offloads it."""
    accelerator = Accelerator(config, image_size=sent["none"].images.shape[1])
    offloaded = {name: each.judgement.offloaded[config.gate] for name, each in sent.items()}
    flows = {
        name: hwmodel.Flow(
            qes.exit_fractions(each, len(accelerator.architecture.layers)),
            np.mean(~np.asarray(each.adversarial) & offloaded[name]),
        )
        for name, each in detections.items()
    }
    rows = []
    for name, flow in flows.items():
        share = 0.0 if name == "none" else config.attacker_fraction
        undefended = (1 - share) * offloaded["none"].mean() + share * offloaded[name].mean()
        rows.append(
            row(
                {"attack": name},
                accelerator.detection_row(),
                accelerator.system_row(flows["none"], flow, share),
                sent_rate=flow.pass_rate,
                undefended_energy_pj=undefended * accelerator.send_pj,
            )
        )
    return rows


def _flood(config: Config, clean: Row, attacked_offload: float, send_pj: float) -> list[Row]:
    """Each policy without and with the attack, from the deployed gate's measured row."""

    def accuracy(key: str) -> float:
        # With labels, one that is None belongs to a route that no image took, and has no weight.
        return np.nan if clean["edge_accuracy"] is None else clean[key] or 0.0

    rates = cloud.RatesConfig(
        benign_offload=clean["offload_rate"],
        attacker_offload=attacked_offload,
        local_accuracy=accuracy("edge_accuracy_when_local"),
        cloud_accuracy=accuracy("cloud_accuracy_when_offloaded"),
        fallback_accuracy=accuracy("edge_accuracy_when_offloaded"),
        transmit_mj=send_pj / hwmodel.PJ_PER_MJ,
    )
    flood = dataclasses.replace(config, policy=f"none,{config.policy}")
    return [
        row(attack=name, benign_offload=rates.benign_offload, attacker_offload=offload) | each
        for name, setting, offload in (
            ("none", cloud.without_attack(flood), None),
            ("gate_pgd", flood, attacked_offload),
        )
        for each in cloud.flood_rows(setting, rates, config.seed)
    ]


def _setup_row(config: Config, subject: Subject, service: cloud.Service) -> Row:
    dataset, trains_detector = subject.dataset, detectors.untrained_shape(config.detector)
    return row(
        demo=config.images is None and dataset.name == "demo",
        data=dataset.description,
        labelled=bool(dataset.class_names),
        **subject.facts,
        **({} if config.images is None else _accuracies_on_all_splits(subject)),
        gate=config.gate,
        validation_images=classifiers.validation_images(dataset),
        detector_images=_detector_images(config, subject) if trains_detector else None,
        service_ms=service.mean_service_ms,
        service_measured=config.service_times is not None,
    )


def _accuracies_on_all_splits(subject: Subject) -> Row:
    """For users to check against what they know of their models, if their folder is small."""
    splits = (subject.dataset.train, subject.dataset.validation, subject.dataset.test)
    labels = np.concatenate([split.labels for split in splits])
    if not subject.dataset.class_names or len(labels) > _IMAGES_FOR_FOLDER_ACCURACY:
        return {}
    return {
        f"{role}_folder_accuracy": np.mean(
            np.concatenate([model.logits(split.images).argmax(axis=1) for split in splits])
            == labels
        )
        for role, model in (("edge", subject.edge), ("cloud", subject.cloud))
    }


if __name__ == "__main__":
    command.launch(Config, run)
