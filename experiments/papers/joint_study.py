"""Every defence against every attacker, on the shipped CIFAR-100 models and detector.

offgate reproduce --paper=joint --data_dir=DIR
"""

from collections.abc import Iterable

import attacks
from experiments import classifiers, cloud, datasets, detectors, joint, sweeps
from experiments.attackers.white_box import AttackConfig, WhiteBoxAttacks
from experiments.auditing.findings import Findings
from experiments.cloud.trials import QueueTrials
from experiments.common import terminal
from experiments.common.rows import Row
from experiments.common.section import Section
from experiments.hardware.pricing import Accelerator, HardwareConfig
from experiments.joint import joint_sections
from experiments.papers.flags import Config

SEEDS, IMAGES = 10, 1000  # Each seed has its own tenth of the test set.
ATTACKED = {"cpu": 250, "paper": 1000}  # Of a seed's images.
QUEUE = QueueTrials.flags_in(cloud.SearchConfig(seeds=4))  # GateDrain's service and users.
_DETECTOR, _PREPROCESSING, _GATE = "cifar100-d1-lossless", "jpeg_75", "margin"


def sections(config: Config) -> Iterable[Section]:
    """Runs the study, and gives its tables."""
    dataset = datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=config.data_dir))
    edge = classifiers.load("cifar100-edge")
    accelerator = Accelerator.of(HardwareConfig(detector=_DETECTOR), image_size=32)
    device = joint.Device(
        edge.model,
        classifiers.gates(edge)[_GATE],
        classifiers.load("cifar100-cloud"),
        attacks.DEFENCES[_PREPROCESSING],
        detectors.load(_DETECTOR).detector,
        accelerator.layer_pj,
    )
    validation = dataset.validation.sample(IMAGES, config.seed).images
    held_out = joint.ScreenTrials(device, validation, config.seed).rates_for_choosing()
    benign_offload, send_mj = held_out["none"]["none"].sent, accelerator.send_mj

    def queue(seed: int) -> QueueTrials:
        return QueueTrials(QUEUE, seed, benign_offload, send_mj, lowest_tier=True)

    choice = joint.choose(queue(config.seed), held_out)
    test = dataset.test.sample(SEEDS * IMAGES, config.seed)

    first_seed, attacked = config.seed, ATTACKED[config.scale]

    def one_seed(seed: int) -> list[Row]:
        number = seed - first_seed
        terminal.say(f"[{number + 1}/{SEEDS}] Facing every defence with every attacker")
        images, labels = (part[number::SEEDS] for part in test)
        pgd = WhiteBoxAttacks.of(AttackConfig())
        rates = joint.ScreenTrials(device, images, seed).rates(labels, pgd, attacked)
        standings = joint.contest(queue(seed), rates, choice.defences, choice.limits)
        return Findings.of(
            {"screen": joint.screen_rows(rates), "joint": joint.standing_rows(standings)}
        ).rows

    points = sweeps.grid(seed=range(config.seed, config.seed + SEEDS))
    # Rows are matched by their text, and the worst strategy's may differ from seed to seed.
    by_seed = (
        {k: x for k, x in r.items() if k != "off_duty"} for r in sweeps.over(one_seed, points)
    )
    rows = sweeps.over_seeds(by_seed, by=())
    first, *others = joint_sections.sections(
        Findings.of({"choice": choice.rows}).rows + rows
    ).values()
    setting = (
        f" The service and its users are GateDrain's, with {_DETECTOR} and {_PREPROCESSING}. "
        f"Each of {SEEDS} seeds has its own {IMAGES:,} test images and runs of the queue."
    )
    return [first._replace(note=first.note + setting), *others]
