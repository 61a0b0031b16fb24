"""RobustEdge's main results: Tables II and III and Figure 3, with what they leave out."""

import functools

import numpy as np

import qes
from experiments import detectors
from experiments.common.rows import Row, row
from experiments.common.section import Section, published
from experiments.common.tables import Column
from experiments.detectors import detection
from experiments.papers.robustedge.lab import Lab, Training
from experiments.papers.robustedge.settings import DATA_TITLES, PAPER_ATTACKS
from experiments.papers.robustedge.trial import AWARE_COLUMN, AWARE_TITLE, Trial, attack_columns
from experiments.reports import drawing
from experiments.sweeps import grid

# The paper's Table II, for the attacks in this order.
_TABLE_2_ATTACKS = "fgsm pgd4 pgd8 pgd16 tpgd di_fgsm mi_fgsm carlini_wagner auto_attack noise"
_AUC = {
    ("cifar100", 16): (0.972, 0.965, 0.978, 0.98, 0.976, 0.971, 0.975, 0.8, 0.8, 0.973),
    ("cifar100", 12): (0.98, 0.963, 0.978, 0.972, 0.975, 0.971, 0.98, 0.79, 0.79, 0.98),
    ("tiny_imagenet", 16): (0.978, 0.973, 0.977, 0.978, 0.975, 0.977, 0.978, 0.7, 0.71, 0.975),
    ("tiny_imagenet", 12): (0.98, 0.973, 0.973, 0.98, 0.972, 0.973, 0.98, 0.67, 0.67, 0.98),
}
_ERROR_PERCENT = {
    ("cifar100", 16): (0, 0, 0, 0, 0, 0, 0, 6, 13, 0),
    ("cifar100", 12): (0, 0, 0, 0, 0, 0, 0, 8, 15, 0),
    ("tiny_imagenet", 16): (0, 0, 0, 0, 0, 0, 0, 10, 18, 0),
    ("tiny_imagenet", 12): (0, 0, 0, 0, 0, 0, 0, 15, 20, 0),
}
_F1 = {
    "cifar100": (0.962, 0.953, 0.962, 0.957, 0.956, 0.957, 0.963, 0.721, 0.722, 0.961),
    "tiny_imagenet": (0.955, 0.936, 0.954, 0.956, 0.958, 0.954, 0.954, 0.628, 0.611, 0.956),
}
_UNDEFENDED_ERROR_PERCENT = {
    "cifar100": (82, 95, 96, 95, 97, 80, 88, 89, 69, 77),
    "tiny_imagenet": (89, 95, 95, 97, 91, 82, 80, 94, 77, 71),
}
_ACCURACIES = {"cifar100": (0.59, 0.62), "tiny_imagenet": (0.5, 0.53)}

# Its Table III, for each pair of networks in turn. The other attacks share one figure.
_PAIRS = (
    ("mobilenetv2", "resnet18"),
    ("mobilenetv2", "vgg16"),
    ("resnet18", "vgg16"),
    ("resnet18", "mobilenetv2"),
    ("vgg16", "resnet18"),
    ("vgg16", "mobilenetv2"),
)
_TABLE_3 = dict.fromkeys(
    ("fgsm", "bim", "pgd8", "ffgsm", "tpgd", "mi_fgsm", "di_fgsm"), (0.97,) * 4 + (0.98, 0.97)
) | {
    "pgd4": (0.97,) * 6,
    "pgd_l2": (0.95, 0.97, 0.97, 0.95, 0.92, 0.95),
    "carlini_wagner": (0.71, 0.67, 0.67, 0.71, 0.75, 0.73),
    "square": (0.71, 0.67, 0.67, 0.71, 0.75, 0.72),
    "apgd": (0.68, 0.67, 0.67, 0.68, 0.74, 0.68),
    "auto_attack": (0.71, 0.67, 0.67, 0.71, 0.75, 0.7),
    "noise": (0.97,) * 4 + (0.98, 0.98),
}

_DETECTORS = (*(("d1", bits) for bits in reversed(qes.BIT_WIDTHS)), ("lite", 8))
_DATA = Column("Data", "data")
_QUALITY = (
    Column("Paper's metric", "balanced_accuracy", ".3f"),
    Column("ROC AUC", "roc_auc", ".3f"),
    Column("Changed", "changed", ".0%"),
    Column("ROC AUC, changed", "changed_roc_auc", ".3f"),
    Column("Caught, changed", "changed_tpr_at_5_fpr", ".1%"),
)
_TABLE_2_COLUMNS = (
    _DATA,
    Column("Bits", "bits"),
    Column("Attack", "title"),
    *_QUALITY,
    Column("F1", "f1", ".3f"),
    Column("Error", "error", ".0%"),
    Column("Undefended", "undefended_error", ".0%"),
)
_TABLE_2_NOTE = (
    "What the paper calls AUC appears to be the balanced accuracy. Some attacks leave a "
    "misclassified image untouched, so figures over the changed images stand beside those over "
    "all. Caught is at 5% false positives. Error is the share that passes and is misclassified."
)


def victims(lab: Lab) -> Section:
    def cell(lab: Lab, data: str, role: str) -> Row:
        test = lab.dataset(data).test
        predictions = lab.predictions(data, np.asarray(test.images), role)
        figures = row(
            network=lab.victim(data, role).weights.network.architecture,
            test_accuracy=np.mean(predictions == test.labels),
        )
        if lab.victim(data, role) is not lab.victim(data):
            return figures
        defended, undefended = _ACCURACIES.get(data, (None, None))
        paper = published(accuracy=defended, undefended_accuracy=undefended)
        return figures | Trial.of(lab, data, lab.detector(data)).accuracies() | paper

    points = [p for d, roles in lab.scale.victims.items() for p in grid(data=[d], role=roles)]
    rows = lab.sweep(cell, points)
    columns = (
        _DATA,
        Column("The paper's network", "role"),
        Column("Ours", "network"),
        Column("Whole test set", "test_accuracy", ".1%"),
        Column("Our sample", "undefended_accuracy", ".1%"),
        Column("Behind d1", "accuracy", ".1%"),
    )
    return Section("The victims' accuracy", lab.scale.description, rows, columns)


def table_2_as_published(lab: Lab) -> Section:
    def cells(lab: Lab, data: str, bits: int) -> list[Row]:
        detector = lab.trained(Training.as_published(data, bits=bits))
        return _table_2_rows(lab, data, detector, _TABLE_2_ATTACKS.split())

    rows = lab.sweep(cells, grid(data=_F1, bits=(16, 12)))
    note = f"d1 as its authors trained it, with the paper's score and boundaries. {_TABLE_2_NOTE}"
    return Section("Table II: white-box attacks on Algorithm 1", note, rows, _TABLE_2_COLUMNS)


def table_2(lab: Lab) -> Section:
    def cells(lab: Lab, data: str, bits: int) -> list[Row]:
        return _table_2_rows(lab, data, lab.detector(data, bits=bits), list(PAPER_ATTACKS))

    rows = lab.sweep(cells, grid(data=DATA_TITLES, bits=(16, 12)))
    note = (
        f"d1 with our training and the paper's boundaries. {_TABLE_2_NOTE} Attacks marked full "
        "have their own papers' settings."
    )
    return Section("Table II: white-box attacks on our training", note, rows, _TABLE_2_COLUMNS)


def bit_widths(lab: Lab) -> Section:
    def lines(lab: Lab, data: str) -> list[Row]:
        trials = {f"{s}_{b}": Trial.of(lab, data, lab.detector(data, s, b)) for s, b in _DETECTORS}
        rows = []
        for attack in (*PAPER_ATTACKS, "aware"):
            cells = {name: trial.quality(attack) for name, trial in trials.items()}
            rows.append(
                {key: cells["d1_16"][key] for key in ("attack", "title", "images")}
                | {f"{name}_roc_auc": cell["changed_roc_auc"] for name, cell in cells.items()}
                | {f"{name}_tpr": cell["changed_tpr_at_5_fpr"] for name, cell in cells.items()}
            )
        rows[-1] |= {f"{name}_error": t.errors("aware")["error"] for name, t in trials.items()}
        return rows

    rows = lab.sweep(lines, grid(data=DATA_TITLES))
    columns = [_DATA, Column("Attack", "title")]
    for shape, bits in _DETECTORS:
        columns.append(Column(f"{shape}, {bits} bits", f"{shape}_{bits}_roc_auc", ".3f"))
        columns.append(Column("Caught", f"{shape}_{bits}_tpr", ".1%"))
    note = "ROC AUC, and the share caught at 5% false positives, over changed images."
    return Section("Every width, and lite", note, rows, columns)


def table_3(lab: Lab) -> Section:
    def cells(lab: Lab, trained_on: str, attacked: str) -> list[Row]:
        training, index = (
            Training("tiny_imagenet", victim=trained_on),
            _PAIRS.index((trained_on, attacked)),
        )
        trial = Trial.of(lab, training.data, lab.trained(training))
        oblivious = [
            trial.quality(attack, attacked) | published(balanced_accuracy=figures[index])
            for attack, figures in _TABLE_3.items()
        ]
        return oblivious + ([trial.quality("aware")] if attacked == "resnet18" else [])

    rows = lab.sweep(cells, [{"trained_on": one, "attacked": other} for one, other in _PAIRS])
    columns = (
        Column("Trained on", "trained_on"),
        Column("Attacked", "attacked"),
        Column("Attack", "title"),
        *_QUALITY,
    )
    note = "Tiny ImageNet, d1 at 16 bits. Networks have the paper's names; see the victims' table."
    return Section("Table III: attacks on another network than in training", note, rows, columns)


def figure_3(lab: Lab) -> Section:
    data, detector = "cifar10", lab.detector("cifar10")
    trial = Trial.of(lab, data, detector)
    kinds = {"Natural": trial.test.images, "PGD 4/255": trial.images("pgd4")}
    kinds[AWARE_TITLE] = trial.images("aware")
    scores = {kind: detection.layer_scores(detector.layers, x) for kind, x in kinds.items()}
    rows, plots = [], []
    for index, boundaries in enumerate(np.transpose(detector.boundaries)):
        natural, attacked, aware = (each[:, index] for each in scores.values())
        rows.append(
            row(
                dict(zip(qes.Boundaries._fields, boundaries, strict=True)),
                layer=index + 1,
                natural_median=np.median(natural),
                adversarial_median=np.median(attacked),
                aware_median=np.median(aware),
                roc_auc=qes.roc_auc(natural, attacked),
            )
        )
        used = boundaries[[1] if index == len(detector.layers) - 1 else [0, 2]]
        plots.append(functools.partial(_histograms, scores, index, used))
    columns = (
        Column("Layer", "layer"),
        *(Column(name.capitalize(), name, ".3f") for name in qes.Boundaries._fields),
        Column("Natural median", "natural_median", ".3f"),
        Column("PGD median", "adversarial_median", ".3f"),
        Column("Aware median", "aware_median", ".3f"),
        Column("ROC AUC for PGD", "roc_auc", ".4f"),
    )
    note = "CIFAR-10, d1 at 16 bits. Dotted lines are the boundaries."
    return Section("Figure 3: each layer's scores", note, rows, columns, plots)


def false_positives(lab: Lab) -> Section:
    def cell(lab: Lab, data: str, detector: str) -> Row:
        held_out, test = lab.dataset(data).validation.images, lab.dataset(data).test.images
        layers = lab.detector(data, detector).layers
        fitted, tested = (detection.layer_scores(layers, x) for x in (held_out, test))
        boundaries = {f"asked_{n}": qes.fit_to_rate(fitted, n / 100) for n in (1, 5, 10)}
        boundaries["at_percentiles"] = qes.fit_boundaries(fitted)
        at_5_percent = qes.Detector(layers, boundaries["asked_5"])
        edited = detectors.ordinary_edits(lab.natural(data), lab.seed)
        return row(
            {"boundary_images": len(held_out), "images": len(test)},
            {key: qes.decide(each, tested).adversarial.mean() for key, each in boundaries.items()},
            {n: detection.detect(at_5_percent, x).adversarial.mean() for n, x in edited.items()},
        )

    rows = lab.sweep(cell, grid(data=DATA_TITLES, detector=("d1", "lite")))
    columns = (
        _DATA,
        Column("Detector", "detector"),
        Column("K, L, U", "at_percentiles", ".1%"),
        *(Column(f"Asked {percent}%", f"asked_{percent}", ".1%") for percent in (1, 5, 10)),
        *(Column(title, name, ".1%") for name, title in detectors.EDIT_TITLES.items()),
    )
    note = "Natural test images that are flagged. The edited ones meet boundaries fitted to 5%."
    return Section("False positives", note, rows, columns)


def shipped(lab: Lab) -> Section:
    attacks = ("pgd1", "pgd2", "pgd4", "pgd8")

    def cell(lab: Lab, detector: str, data: str) -> Row:
        trial = Trial.of(lab, data, detectors.load(detector).detector)
        flagged = row(false_positive_rate=trial.natural.adversarial.mean())
        return flagged | trial.by_attack("roc_auc", *attacks) | trial.aware_error()

    rows = lab.sweep(cell, grid(detector=detectors.SHIPPED, data=("cifar100", "cifar10")))
    columns = (
        Column("Detector", "detector"),
        _DATA,
        Column("False positives", "false_positive_rate", ".1%"),
        *attack_columns("roc_auc", *attacks),
        AWARE_COLUMN,
    )
    return Section("The shipped detectors", "ROC AUC, with nothing refitted.", rows, columns)


def _table_2_rows(lab: Lab, data: str, detector: qes.Detector, attacks: list[str]) -> list[Row]:
    trial = Trial.of(lab, data, detector)
    return [
        trial.quality(attack) | trial.errors(attack) | _paper(data, detector.bits, attack)
        for attack in (*attacks, "aware")
    ]


def _paper(data: str, bits: int, attack: str) -> Row:
    if data not in _F1 or attack not in _TABLE_2_ATTACKS.split():
        return {}
    index = _TABLE_2_ATTACKS.split().index(attack)
    undefended = _UNDEFENDED_ERROR_PERCENT[data][index]
    if (data, bits, attack) == ("cifar100", 12, "carlini_wagner"):
        undefended = 85  # The one place where its two widths' baselines differ.
    return published(
        balanced_accuracy=_AUC[data, bits][index],
        f1=_F1[data][index],
        error=_ERROR_PERCENT[data, bits][index] / 100,
        undefended_error=undefended / 100,
    )


def _histograms(scores: dict[str, np.ndarray], index: int, boundaries: np.ndarray) -> bytes:
    axes = drawing.new_axes(f"Score of layer {index + 1}")
    bins = np.histogram_bin_edges(np.concatenate(list(scores.values()))[:, index], 60).tolist()
    for kind, each in scores.items():
        axes.hist(each[:, index], bins, density=True, alpha=0.6, label=kind)
    for boundary in boundaries:
        axes.axvline(boundary, color=drawing.BLACK, linestyle=":", linewidth=1)
    axes.set_ylabel("Density")
    return drawing.svg(axes)


EXPERIMENTS = (
    victims,
    table_2_as_published,
    table_2,
    bit_widths,
    figure_3,
    false_positives,
    shipped,
    table_3,
)
