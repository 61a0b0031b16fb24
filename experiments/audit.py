"""Attack an edge-cloud pipeline, try every defence, and write a report on which to deploy.

The demo:   offgate audit
CIFAR-100:  offgate audit --dataset=cifar100 --data_dir=DIR
A release:  offgate audit ... --deployed_policy=deadline --max_p99_ms=100
"""

import dataclasses
from collections.abc import Iterable

import numpy as np

import attacks
from experiments import classifiers, command, detectors, joint
from experiments.attackers import attack_row
from experiments.attackers.white_box import AttackConfig, WhiteBoxAttacks, submit_all, submit_aware
from experiments.auditing import audit_page, defending, screening, verdict
from experiments.auditing.findings import Findings
from experiments.auditing.setup import is_demo, setup_row
from experiments.auditing.worst_case import worst_case_rows
from experiments.classifiers.calibration import gate_row
from experiments.classifiers.cascades import ModelsConfig, prepare
from experiments.common import terminal
from experiments.common.checks import bounded
from experiments.common.rows import Row, row
from experiments.common.threads import in_background
from experiments.datasets import Batch
from experiments.hardware.pricing import Accelerator
from experiments.storage.results import Result

Stages = dict[str, list[Row]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(
    defending.DefenceConfig, screening.ScreeningConfig, AttackConfig, ModelsConfig, command.Config
):
    """Flags of offgate audit."""

    test_images: int = bounded(1000, 5)
    """Most test images to attack, and most validation images to choose a defence on."""
    worst_case_images: int | None = bounded(None, 0)
    """Of those, how many every kind of attacker tries: 200, or as few as 20 large ones."""
    joint_images: int | None = bounded(None, 1)
    """How many are attacked at every budget, and knowing each defence. The same by default."""
    offload_rate: float = bounded(0.46, 0.01, 0.99)
    """Share of clean images that each gate is set to offload."""


@command.command
def run(config: Config) -> Result:
    config = dataclasses.replace(config, duration_s=config.run_s)
    audit = _Audit(config)
    # The worst case is mostly compilation, which leaves cores idle.
    with in_background(audit.worst_case()) as worst_case:
        stages = audit.attack() | audit.detect() | audit.defend()
        terminal.say("[6/6] Finishing the worst case, and writing the report")
        findings = Findings.of(audit.setup() | stages | {"worst_case": worst_case.result()})
    report = audit_page.render(findings, config, audit.screened, audit.edge.class_names)
    broken = verdict.limits(findings, broken=True)
    return Result(
        findings.rows, verdict.summary(findings), {"report.html": report}, broken_limits=broken
    )


class _Audit:
    """The stages, in their order. Each gives its rows, and leaves what later ones need."""

    def __init__(self, config: Config) -> None:
        # Every flag is checked before any long work starts.
        self.config, self.attacker = config, WhiteBoxAttacks(config, config.seed)
        self.bits = Accelerator(config, image_size=1).bits
        defending.check(config)
        detectors.check_bits(config.detector, config.bits)
        if is_demo(config):
            terminal.say(verdict.DEMO_NOTICE)
        self.cascade = cascade = prepare(config, config.seed)
        self.images, labels = cascade.dataset.test.sample(config.test_images, config.seed)
        self.labels = labels if cascade.dataset.class_names else None
        self.joint_images = min(config.joint_images or self._few(), len(self.images))
        self.accelerator = Accelerator(config, image_size=self.images.shape[1])
        self.queue = joint.QueueTrials(config, config.seed, self.accelerator.send_mj)

        terminal.say("[1/6] Calibrating the edge model and setting its gates")
        self.edge = classifiers.calibrated(cascade.edge, cascade.dataset, config.offload_rate)
        self.gates, self.logits = classifiers.gates(self.edge), self.edge.logits(self.images)
        self.gate = self.gates[config.gate]
        self.targets = self.logits.argmax(axis=1) if self.labels is None else labels

    def worst_case(self) -> Iterable[Row]:
        config, count = self.config, self.config.worst_case_images
        if count == 0:
            return []
        first = Batch(*(each[: count or self._few()] for each in (self.images, self.targets)))
        return worst_case_rows(
            self.cascade, self.gate, self.attacker.epsilon, first, config.offload_rate, config.seed
        )

    def attack(self) -> Stages:
        terminal.say(f"[2/6] Attacking the label and the gates on {len(self.images):,} test images")
        gates, budget = list(self.gates.values()), {"epsilon": self.attacker.epsilon}
        pipeline = attacks.Pipeline(self.edge.model, gates, self.cascade.cloud.model)
        self.sent = submit_all(self.attacker, pipeline, self.images, self.targets)
        clean = self.sent["clean"]
        return {
            "calibrate": [
                gate_row(gate, self.logits, self.labels, clean.judgement.cloud_label)
                for gate in gates
            ],
            "attack": [
                attack_row(clean, self.sent[name], gate, self.labels) | budget
                for gate in self.gates
                for name in ("noise", "label", gate)
            ],
        }

    def detect(self) -> Stages:
        config, attacker = self.config, self.attacker
        terminal.say(f"[3/6] Trying the detector {config.detector}")
        self.detector = screening.detector_for(
            config, self.bits, self.cascade, attacker.epsilon, config.seed
        )
        # From here on only the deployed gate matters.
        unaware = [self.sent[name] for name in ("clean", "noise", "label", config.gate)]
        aware = submit_aware(
            attacker, self.edge.model, self.gate, self.detector, unaware[0], self.joint_images
        )
        self.screened = screening.Screening(self.detector, [*unaware, *aware], config.gate)
        return {
            "detect": self.screened.detection_rows(),
            "energy": self.screened.energy_rows(self.accelerator, self.queue.hostile_share),
        }

    def defend(self) -> Stages:
        config, queue, seed = self.config, self.queue, self.config.seed
        terminal.say("[4/6] Choosing a defence on validation images")
        device = joint.Device(
            self.edge.model,
            self.gate,
            self.cascade.cloud,
            attacks.DEFENCES[config.preprocessing],
            self.detector,
            self.accelerator.layer_pj,
        )
        validation = self.cascade.dataset.validation.sample(config.test_images, seed).images
        held_out = joint.ScreenTrials(device, validation, seed).outcomes_for_choosing()
        choice = joint.choose(queue, held_out, config.max_p99_ms)

        terminal.say("[5/6] Facing every defence with every attacker")
        test = joint.ScreenTrials(device, self.images, seed)
        outcomes = test.outcomes(self.labels, self.attacker, self.joint_images)
        forced = float(self.screened.offloaded("gate_pgd").mean())
        return defending.defence_rows(config, queue, outcomes, choice) | {
            "simulate": defending.policy_rows(config, queue, outcomes["none"]["none"], forced)
        }

    def setup(self) -> Stages:
        facts = row(
            setup_row(self.config, self.cascade),
            gate=self.config.gate,
            detector_images=screening.training_images(self.config, self.cascade),
            joint_images=self.joint_images,
            service_ms=self.queue.service.mean_service_ms,
            service_measured=self.config.service_times is not None,
            duration_s=self.config.duration_s,
        )
        return {"setup": [facts]}

    def _few(self) -> int:
        """How many images the slow attacks get by default."""
        framings = (
            model.preprocessing.framing for model in (self.cascade.edge, self.cascade.cloud)
        )
        side = max(each.image_size if each else self.images.shape[1] for each in framings)
        return int(np.clip(200 * (64 / side) ** 2, 20, 100 if is_demo(self.config) else 200))


if __name__ == "__main__":
    command.launch(Config, run)
