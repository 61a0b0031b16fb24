"""Every defence against every attacker, on the shipped CIFAR-100 models and detector.

offgate reproduce --paper=joint --data_dir=DIR
"""

import functools
from collections.abc import Iterable

import attacks
from experiments import classifiers, cloud, datasets, detectors, joint, sweeps
from experiments.attackers.white_box import AttackConfig, WhiteBoxAttacks
from experiments.auditing.findings import Findings
from experiments.common import terminal
from experiments.common.rows import Row
from experiments.common.section import Section
from experiments.hardware.pricing import Accelerator, HardwareConfig
from experiments.joint import joint_sections
from experiments.papers.flags import Config

SEEDS, IMAGES = 10, 1000  # Each seed has its own tenth of the test set.
ATTACKED = {"cpu": 250, "paper": 1000}  # Of a seed's images.
QUEUE = cloud.FloodConfig(seeds=2)  # GateDrain's Sybil flood.
_DETECTOR, _PREPROCESSING, _GATE = "cifar100-d1", "jpeg_75", "margin"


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
    queue = functools.partial(joint.QueueTrials, QUEUE, send_mj=accelerator.send_mj)
    validation = dataset.validation.sample(IMAGES, config.seed).images
    held_out = joint.ScreenTrials(device, validation, config.seed).rates_for_choosing()
    choice = joint.choose(queue(config.seed), held_out, target_p99_ms=None)
    test = dataset.test.sample(SEEDS * IMAGES, config.seed)

    first_seed, attacked = config.seed, ATTACKED[config.scale]

    def one_seed(seed: int) -> list[Row]:
        number = seed - first_seed
        terminal.say(f"[{number + 1}/{SEEDS}] Facing every defence with every attacker")
        images, labels = (part[number::SEEDS] for part in test)
        pgd = WhiteBoxAttacks.of(AttackConfig())
        rates = joint.ScreenTrials(device, images, seed).rates(labels, pgd, attacked)
        contest = joint.standing_rows(joint.contest(queue(seed), rates, choice.defences))
        return Findings.of({"screen": joint.screen_rows(rates), "joint": contest}).rows

    points = sweeps.grid(seed=range(config.seed, config.seed + SEEDS))
    rows = sweeps.over_seeds(sweeps.over(one_seed, points), by=())
    first, *others = joint_sections.sections(
        Findings.of({"choice": choice.rows}).rows + rows
    ).values()
    setting = (
        f" The setting is GateDrain's Sybil flood, with {_DETECTOR} and {_PREPROCESSING}. Each of "
        f"{SEEDS} seeds has its own {IMAGES:,} test images and runs of the queue."
    )
    return [first._replace(note=first.note + setting), *others]
