"""RobustEdge's energy figures, from our detectors' measured exits and pass rates."""

import functools
import itertools
from collections.abc import Iterator

from experiments.common.rows import Row
from experiments.common.section import Section, published, run_each
from experiments.common.tables import Column
from experiments.hardware import energy_plots
from experiments.papers.flags import Config
from experiments.papers.robustedge import headlines
from experiments.papers.robustedge.costs import Costs
from experiments.papers.robustedge.lab import Lab
from experiments.papers.robustedge.rival_detectors import TITLES
from experiments.papers.robustedge.settings import DATA_TITLES, PAPER_ATTACKS
from experiments.reports import queue_plots

_PARTS = (
    Column("Sending natural", "natural_transmission_j", ".1f"),
    Column("Sending adversarial", "adversarial_transmission_j", ".1f"),
    Column("Detection", "detection_j", ".3f"),
)
_SYSTEM = (Column("System", "system"), *_PARTS, Column("All", "total_j", ".1f"))
_DETECTION = Column("Detection, J", "detection_j", ".3f")
_QUALITY = (
    Column("ROC AUC", "roc_auc", ".4f"),
    Column("Balanced accuracy", "balanced_accuracy", ".3f"),
)
_UNIT = "Joules for 10,000 natural and 10,000 adversarial images"


def sections(config: Config) -> Iterator[Section]:
    """Runs each experiment on energy, and gives its table."""
    return run_each(EXPERIMENTS, Costs(Lab(config).flows))


def energy_by_bit_width(costs: Costs) -> Section:
    rows, plots = [], []
    for data, attack in itertools.product(("cifar100", "tiny_imagenet"), ("pgd16", "pgd4")):
        case = f"{DATA_TITLES[data]}, {PAPER_ATTACKS[attack].title}"
        systems = [costs.baseline(data)] + [
            costs.on_edge(data, attack, bits=bits).row
            | published(adversarial_transmission_j=0.0 if bits >= 12 else None)
            for bits in (16, 12, 8, 6, 4)
        ]
        rows += [{"case": case} | each for each in systems]
        plots.append(_plot(systems, f"Joules: {case}"))
    return Section(
        "Figure 5: system energy by bit width",
        f"{_UNIT}, on the accelerator. What a detector saves in sending natural images, it saves "
        "by wrongly dropping them. As in the paper, no attack in these energy figures knows the "
        "detector; each image that such an attacker gets past it is sent.",
        rows,
        (Column("Case", "case"), *_SYSTEM),
        plots,
    )


def energy_of_rivals(costs: Costs) -> Section:
    ours = costs.on_edge("cifar100", "pgd8").row
    rows = [costs.in_cloud(name).row | {"system": title} for name, title in TITLES.items()]
    rows += [ours, costs.on_edge("cifar100", "pgd8", "lite", 8).row]
    for each in rows:
        each["times_d1"] = each["detection_j"] / ours["detection_j"]
        each |= published(times_d1=headlines.TIMES_THE_ENERGY.get(each["detector"]))
    return Section(
        "Figure 6a: beside detectors in the cloud",
        f"{_UNIT}: CIFAR-100 under PGD at 8/255. Each rival runs at 16 bits on the same "
        "accelerator, with the layers of a full-width VGG19 that it needs.",
        rows,
        (
            *_SYSTEM,
            Column("Detection, times d1's", "times_d1", ",.2f"),
            Column("MACs", "macs", ","),
        ),
        [_plot(rows, "Joules")],
    )


def energy_by_architecture(costs: Costs) -> Section:
    rows = [
        costs.on_edge("cifar100", attack, *training).row | {"attack": PAPER_ATTACKS[attack].title}
        for training in (("d1", 16), ("d2", 16), ("d3", 16), ("lite", 8))
        for attack in ("pgd8", "pgd4")
    ]
    return Section(
        "Figure 9: detection energy by architecture",
        f"{_UNIT} of CIFAR-100. The paper finds d1 the cheapest and the best of its three.",
        rows,
        (_SYSTEM[0], Column("Attack", "attack"), *_QUALITY, _DETECTION),
        [functools.partial(queue_plots.curves, rows, _DETECTION, _QUALITY[0], "system", "x")],
    )


def energy_by_boundaries(costs: Costs) -> Section:
    rows = [
        {"k": f"K = {middle}", "l": below}
        | costs.on_edge("cifar100", "pgd4", percentiles=(middle, below, 5)).row
        for middle, below in itertools.product((85, 92, 95), (5, 10, 20, 30, 40))
    ]
    below = Column("L", "l")
    return Section(
        "Figure 10: detection energy by K and L",
        f"{_UNIT}: d1 at 16 bits and U = 5, on CIFAR-100 under PGD at 4/255. The paper chooses "
        "K = 92 and L = 30.",
        rows,
        (Column("K", "k"), below, *_QUALITY, _DETECTION),
        [
            functools.partial(queue_plots.curves, rows, below, y, "k")
            for y in (_DETECTION, _QUALITY[1])
        ],
    )


def energy_on_the_raspberry_pi(costs: Costs) -> Section:
    early = costs.on_edge("cifar100", "pgd4", platform="raspberry_pi_4")
    rows = [
        costs.baseline("cifar100", "raspberry_pi_4"),
        early.without_early_exit()._asdict() | {"system": "d1, every layer"},
        early.row | {"system": "d1, early exit"} | published(adversarial_transmission_j=0.0),
    ]
    return Section(
        "Figure 13: on a Raspberry Pi 4",
        f"{_UNIT}: CIFAR-100 under PGD at 4/255, with the currents and times of the paper's "
        "Table V.",
        rows,
        _SYSTEM,
        [_plot(rows, "Joules")],
    )


def _plot(rows: list[Row], unit: str) -> functools.partial:
    return functools.partial(energy_plots.stacked, rows, "system", _PARTS, unit)


EXPERIMENTS = (
    energy_by_bit_width,
    energy_of_rivals,
    energy_by_architecture,
    energy_by_boundaries,
    energy_on_the_raspberry_pi,
    headlines.wifi_queue,
    headlines.energy_claims,
)
