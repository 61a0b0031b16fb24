"""RobustEdge's smaller studies. Its text gives their conclusions, but not the plotted values."""

import jax
import jax.numpy as jnp
import numpy as np

import qes
import threefry
from experiments.common.rows import Row, row
from experiments.common.section import Section
from experiments.common.tables import Column
from experiments.detectors import detection
from experiments.papers.robustedge.lab import Lab, Training
from experiments.papers.robustedge.settings import DATA_TITLES
from experiments.papers.robustedge.trial import AWARE_COLUMN, Trial, attack_columns
from experiments.storage.cache import Cache
from experiments.sweeps import grid

_MIXED = ("fgsm", "pgd4", "pgd8", "carlini_wagner", "square", "auto_attack", "noise")
_BUDGETS = ("pgd1", "pgd2", "pgd4", "pgd8")
_AUC = "changed_roc_auc"
_IMAGES_FOR_TRANSFER = 200
_FIRST_TARGETS = (0.3, 0.6, 0.9, 1.2, 1.5)
_FALSE_POSITIVES = Column("False positives", "false_positive_rate", ".1%")
_PAPERS_METRIC = Column("Paper's metric, PGD 4/255", "pgd4_balanced_accuracy", ".3f")


def limited_data(lab: Lab) -> Section:
    def cell(lab: Lab, share: float) -> Row:
        training = Training("tiny_imagenet", share=share)
        size = {"train_images": len(lab.training_images(training)[0])}
        return size | _figures(lab, training.data, lab.trained(training), _MIXED)

    rows = lab.sweep(cell, grid(share=(0.1, 0.4, 0.6, 1.0)))
    columns = (Column("Share", "share", ".0%"), Column("Images", "train_images", ","))
    note = "Tiny ImageNet, ROC AUC on changed images. The paper finds 40% of its data enough."
    return Section("Figure 7: limited data", note, rows, (*columns, *_columns(_MIXED)))


def transfer(lab: Lab) -> Section:
    def cell(lab: Lab, source: str, data: str) -> Row:
        natural = lab.for_boundaries(data, _IMAGES_FOR_TRANSFER)
        detector = detection.with_boundaries(lab.detector(source).layers, natural)
        return _figures(lab, data, detector, _MIXED)

    pairs = grid(source=("tiny_imagenet", "cifar100"), data=DATA_TITLES)
    rows = lab.sweep(cell, [pair for pair in pairs if pair["source"] != pair["data"]])
    columns = (Column("Trained on", "source"), Column("Tested on", "data"), *_columns(_MIXED))
    note = (
        "ROC AUC on changed images, with boundaries refitted on 200 natural ones. The paper finds "
        "that all transfer well (above 0.9 for gradient attacks) but CIFAR-100 to Tiny ImageNet."
    )
    return Section("Figure 8: transfer between data sets", note, rows, columns)


def architectures(lab: Lab) -> Section:
    def cell(lab: Lab, detector: str) -> Row:
        trained = lab.detector("cifar100", detector)
        size = row(macs=sum(trained.architecture.macs(32)))
        return size | _figures(lab, "cifar100", trained, _BUDGETS)

    rows = lab.sweep(
        cell, grid(detector=("d1", "d2", "d3", "3,8", "3,8,16", "3,8,16,32,32", "lite"))
    )
    columns = (Column("Detector", "detector"), Column("MACs", "macs", ","), *_columns(_BUDGETS))
    note = "CIFAR-100, ROC AUC. The paper finds d1 the best, and little gain past three layers."
    return Section("Figure 9: width and depth", note, rows, columns)


def percentiles(lab: Lab) -> Section:
    def cell(lab: Lab, **setting: int) -> Row:
        layers, natural = lab.detector("cifar100").layers, lab.for_boundaries("cifar100")
        detector = detection.with_boundaries(
            layers, natural, None, [float(setting[n]) for n in "KLU"]
        )
        return _figures(lab, "cifar100", detector, _BUDGETS)

    points = grid(K=(85, 92, 95), L=(5, 30), U=[5])
    points += grid(K=[92], L=(10, 20, 40), U=[5]) + grid(K=[92], L=[30], U=(2, 8))
    rows = lab.sweep(cell, sorted(points, key=lambda point: list(point.values())))
    depth = Column("Layers run, natural", "natural_layers", ".2f")
    columns = (*(Column(name, name) for name in "KLU"), depth, *_columns(_BUDGETS))
    note = "CIFAR-100, ROC AUC. The paper chooses 92, 30 and 5, and finds an L under 30 poor."
    return Section("Figure 10: K, L and U", note, rows, columns)


def targets(lab: Lab) -> Section:
    data, seeds = "cifar100", lab.scale.seeds

    def cell(lab: Lab, target: float) -> Row:
        trained, index = _trained_for_each_target(lab, data), _FIRST_TARGETS.index(target)
        models = [jax.tree.map(lambda x, at=(index, n): x[at], trained) for n in range(seeds)]
        detectors = [detection.with_boundaries(m, lab.for_boundaries(data)) for m in models]
        aucs = [Trial.of(lab, data, each).quality("pgd4")["roc_auc"] for each in detectors]
        spread = row(
            lowest_roc_auc=min(aucs), mean_roc_auc=np.mean(aucs), highest_roc_auc=max(aucs)
        )
        as_published = lab.trained(Training.as_published(data, first_target=target))
        quality = Trial.of(lab, data, as_published).quality("pgd4")
        return row(
            {f"algorithm_1_{key}": quality[key] for key in ("balanced_accuracy", "roc_auc")},
            spread,
            Trial.of(lab, data, detectors[0]).aware_error(),
        )

    rows = lab.sweep(cell, grid(target=_FIRST_TARGETS))
    columns = (
        Column("First layer's target", "target"),
        Column("Algorithm 1: paper's metric", "algorithm_1_balanced_accuracy", ".3f"),
        Column("ROC AUC", "algorithm_1_roc_auc", ".3f"),
        Column("Whitened: mean ROC AUC", "mean_roc_auc", ".3f"),
        *(Column(n.capitalize(), f"{n}_roc_auc", ".3f") for n in ("lowest", "highest")),
        AWARE_COLUMN,
    )
    note = (
        "CIFAR-100 under PGD at 4/255, with the paper's score; under saturation a target only sets "
        f"the scale. Algorithm 1 has one seed, and whitened training {seeds}. The paper finds 0.9 "
        "best."
    )
    return Section("Figure 11: the adversarial target, lambda", note, rows, columns)


def methods(lab: Lab) -> Section:
    one_budget = Training("cifar100", varied=False)
    designs = {
        "Algorithm 1, in batches of one kind at a rate of 0.002": Training.as_published(
            "cifar100", their_code=True
        ),
        "Algorithm 1": Training.as_published("cifar100"),
        "Whitened": one_budget._replace(method="unsaturated"),
        "Whitened and saturating": one_budget,
        "The same on four budgets and some JPEGs: our default": Training("cifar100"),
    }

    def cell(lab: Lab, method: str) -> Row:
        return _figures(lab, "cifar100", lab.trained(designs[method]), _BUDGETS)

    rows = lab.sweep(cell, grid(method=designs))
    note = "CIFAR-100, d1 at 16 bits, ROC AUC. The two whitened ones learn from PGD at 8/255 alone."
    columns = (Column("Training", "method"), *_columns(_BUDGETS))
    return Section("From Algorithm 1 to our training", note, rows, columns)


def _trained_for_each_target(lab: Lab, data: str) -> tuple[qes.Layer, ...]:
    """Layers whose leaves are [targets, seeds, ...]."""
    images = lab.training_images(Training(data, varied=False))
    pairs = detection.training_pairs(*images, lab.seed)

    def train(target: jax.Array, key: jax.Array) -> tuple[qes.Layer, ...]:
        shape = qes.ARCHITECTURES["d1"]
        schedules = qes.default_schedules(shape, target)
        return qes.train(key, shape, 16, *pairs, schedules, saturate=False)

    def train_all() -> tuple[qes.Layer, ...]:
        keys = threefry.split(jax.random.key(lab.seed), lab.scale.seeds)
        return jax.vmap(jax.vmap(train, (None, 0)), (0, None))(jnp.array(_FIRST_TARGETS), keys)

    cache = Cache(_trained_for_each_target, lab.seed, lab.scale.seeds, images)
    shapes, structure = jax.tree.flatten(jax.eval_shape(train_all))
    leaves = cache.keep("layers", lambda: jax.tree.leaves(train_all()), like=shapes)
    return jax.tree.unflatten(structure, leaves)


def _figures(lab: Lab, data: str, detector: qes.Detector, attacks: tuple[str, ...]) -> Row:
    trial = Trial.of(lab, data, detector)
    return row(
        trial.by_attack(_AUC, *attacks),
        trial.by_attack("balanced_accuracy", "pgd4"),
        trial.aware_error(),
        false_positive_rate=trial.natural.adversarial.mean(),
        natural_layers=trial.natural.exit_layer.mean(),
    )


def _columns(attacks: tuple[str, ...]) -> list[Column]:
    return [_FALSE_POSITIVES, *attack_columns(_AUC, *attacks), _PAPERS_METRIC, AWARE_COLUMN]


EXPERIMENTS = (limited_data, transfer, architectures, percentiles, targets, methods)
