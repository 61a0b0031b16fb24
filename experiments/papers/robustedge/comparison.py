"""RobustEdge's Table IV and Figure 6b: our detectors beside four rivals, on the same images."""

import functools

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

import qes
from experiments.common import terminal
from experiments.common.batching import map_batches
from experiments.common.rows import Row, row
from experiments.common.section import Section, published
from experiments.common.tables import Column
from experiments.hardware import workloads
from experiments.papers.robustedge import rival_detectors
from experiments.papers.robustedge.lab import Lab, Training
from experiments.papers.robustedge.settings import DATA_TITLES
from experiments.papers.robustedge.trial import AWARE_COLUMN, Trial
from experiments.reports import drawing
from experiments.reports.queue_plots import curves
from experiments.sweeps import grid

_OURS = ("d1", "lite")
_TITLES = rival_detectors.TITLES | {"d1": "RobustEdge, d1", "lite": "lite"}
# The paper's AUC under PGD at 4 and at 16, and its parameters and operations over d1's.
_PAPER = {
    ("cifar10", "metzen"): (0.96, None),
    ("cifar10", "detectx"): (0.88, 0.895),
    ("cifar10", "sterneck"): (0.998, 1.0),
    ("cifar10", "squeezing"): (0.505, None),
    ("cifar10", "d1"): (0.98, 0.98),
    ("cifar100", "sterneck"): (0.99, 1.0),
    ("cifar100", "detectx"): (0.64, 0.98),
    ("cifar100", "d1"): (0.97, 0.98),
    ("tiny_imagenet", "detectx"): (0.56, 0.65),
    ("tiny_imagenet", "d1"): (0.98, 0.98),
}
_PAPER_SIZES = {
    "metzen": (312, 17),
    "detectx": (0.3, 0.29),
    "sterneck": (98, 6.4),
    "squeezing": (338, 82),
    "d1": (1, 1),
}


def table_4(lab: Lab) -> Section:
    sizes, rows = _sizes(), lab.sweep(_figures, grid(data=DATA_TITLES, detector=_TITLES))
    for each in rows:
        weak, strong = _PAPER.get((each["data"], each["detector"]), (None, None))
        each |= sizes[each["detector"]] | published(pgd4_roc_auc=weak, pgd16_roc_auc=strong)
    columns = (
        Column("Data", "data"),
        Column("Detector", "title"),
        Column("PGD 4/255", "pgd4_roc_auc", ".3f"),
        Column("PGD 16/255", "pgd16_roc_auc", ".3f"),
        AWARE_COLUMN,
        Column("Weights over d1's", "relative_weights", ".3g"),
        Column("Operations", "relative_macs", ".3g"),
    )
    note = (
        "ROC AUC. All flag above the 92nd percentile. Metzen's and Sterneck's learn from more "
        "images than ours, and from PGD at 4/255 itself. Sizes are for a full VGG19 at 32 pixels, "
        "with the classifier's layers that a rival needs."
    )
    return Section("Table IV: the rivals", note, rows, columns)


def figure_6b(lab: Lab) -> Section:
    rows = lab.sweep(_figures, grid(data=["cifar100"], detector=_TITLES))
    series = {"Its own network": "pgd8_roc_auc", "Another network": "black_box_roc_auc"}
    columns = (
        Column("Detector", "title"),
        *(Column(heading, key, ".3f") for heading, key in series.items()),
        AWARE_COLUMN,
    )

    def plot() -> bytes:
        axes = drawing.new_axes("ROC AUC")
        lengths = {heading: drawing.values(rows, key) for heading, key in series.items()}
        drawing.bars(axes, list(_TITLES.values()), lengths, drawing.PALETTE[:2], "{:.3f}")
        return drawing.svg(axes)

    note = (
        "CIFAR-100, ROC AUC under PGD at 8/255. The paper's text gives no values for this figure."
    )
    return Section("Figure 6b: the rivals under a black-box attack", note, rows, columns, [plot])


def learning_curves(lab: Lab) -> Section:
    def cell(lab: Lab, data: str, detector: str, steps: int) -> Row:
        return _rival_trial(lab, data, detector, steps).by_attack("roc_auc", "pgd4")

    steps, auc = Column("Steps", "steps", ","), Column("ROC AUC", "pgd4_roc_auc", ".3f")
    lengths, rows = [max(1, lab.scale.rival_steps // 4**n) for n in (3, 2, 1)], []
    for case in grid(data=("cifar10", "cifar100"), detector=rival_detectors.NETWORKS):
        (longest,) = lab.sweep(_figures, [case])  # Table IV's.
        runs = lab.sweep(cell, [case | {"steps": length} for length in lengths])
        runs.append(case | {"steps": lab.scale.rival_steps, auc.key: longest[auc.key]})
        papers, _ = _PAPER.get((case["data"], case["detector"]), (None, None))
        runs[-1] |= published(pgd4_roc_auc=papers)
        rows += [each | {"title": f"{longest['title']}, {case['data']}"} for each in runs]
    return Section(
        "The rivals' learning curves",
        "PGD at 4/255. Each length is a run of its own, whose rate falls to zero.",
        rows,
        (Column("Detector", "title"), steps, auc),
        [functools.partial(curves, rows, steps, auc, "title", "x")],
    )


def _figures(lab: Lab, data: str, detector: str) -> Row:
    terminal.say(f"  {_TITLES[detector]} on {data}")
    if detector in _OURS:
        trial = Trial.of(lab, data, lab.detector(data, detector))
    else:
        trial = _rival_trial(lab, data, detector, lab.scale.rival_steps)
    figures = trial.by_attack("roc_auc", "pgd4", "pgd8", "pgd16") | trial.aware_error()
    if data == "cifar100":
        figures["black_box_roc_auc"] = trial.quality("pgd8", "resnet18")["roc_auc"]
    return {"title": _TITLES[detector]} | figures


def _rival_trial(lab: Lab, data: str, name: str, steps: int) -> Trial:
    is_large = name in rival_detectors.NETWORKS
    images = lab.images_for_rivals(data) if is_large else lab.training_images(Training(data))
    scorer = rival_detectors.trained(name, lab.victim(data), *images, steps, lab.seed)

    def scores(images: np.ndarray) -> np.ndarray:
        return map_batches(functools.partial(_call, scorer), images, description="Scoring")[:, None]

    boundaries = qes.fit_boundaries(scores(lab.for_boundaries(data)))
    return Trial(
        lab,
        data,
        lambda images: jax.device_get(qes.decide(boundaries, scores(images))),
        Partial(_suspicion, scorer, boundaries),
    )


@jax.jit
def _call(scorer: qes.rivals.Scorer, images: Array) -> Array:
    return scorer(images)


def _suspicion(scorer: qes.rivals.Scorer, boundaries: qes.Boundaries, image: Array) -> Array:
    return ((scorer(image[None]) - boundaries.middle) / boundaries.span)[0]


def _sizes() -> dict[str, Row]:
    networks = rival_detectors.networks(workloads.untrained("vgg19", 32))
    sizes = {
        n: (qes.ARCHITECTURES[n].parameters, sum(qes.ARCHITECTURES[n].macs(32))) for n in _OURS
    }
    for name, network in networks.items():
        layers = workloads.of_function(network, 32)
        sizes[name] = (sum(layer.weights for layer in layers), sum(layer.macs for layer in layers))
    keys = ("relative_weights", "relative_macs")
    return {
        name: row(dict(zip(keys, np.divide(size, sizes["d1"]), strict=True)))
        | published(**dict(zip(keys, _PAPER_SIZES.get(name, ()), strict=False)))
        for name, size in sizes.items()
    }


EXPERIMENTS = (table_4, learning_curves, figure_6b)
