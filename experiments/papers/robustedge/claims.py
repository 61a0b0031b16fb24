"""RobustEdge's claims, and the figures of ours that test them."""

import numpy as np

from experiments.papers.scorecard import Claim, ExperimentRows

_SLACK = 0.03
_GRADIENT = ("fgsm", "pgd4", "pgd8", "pgd16", "tpgd", "di_fgsm", "mi_fgsm")
_SCORE_BASED = ("carlini_wagner", "auto_attack")  # As the paper calls them.


def on_detection(ours: ExperimentRows) -> list[Claim]:
    """The claims that `--part=detection` tests. Its "AUC" is our balanced accuracy."""

    def table_2(key: str, attack: str | tuple[str, ...], **wanted: object) -> list[float]:
        return ours("table_2_as_published", key, attack=attack, **wanted)

    def at_least(says: str, papers: float, found: list[float]) -> Claim:
        return Claim(says, "at least", papers, found, ".3f", _SLACK)

    def best(says: str, lead: list[float]) -> Claim:
        return Claim(f"{says}: its lead", "at least", 0, lead, "+.3f", 0.005)

    def times_d1(what: str, key: str, papers: float) -> Claim:
        rivals = ours("table_4", key, detector=("metzen", "sterneck", "squeezing"))
        return Claim(
            f"The three large rivals' {what}, times d1's", "at least", papers, rivals, ",.1f"
        )

    metric, pgd4 = "balanced_accuracy", "pgd4_balanced_accuracy"
    lost = [
        each["undefended_accuracy"] - each["accuracy"]
        for each in ours.rows
        if each["experiment"] == "victims" and "accuracy" in each
    ]
    (some,), (whole,) = (ours("limited_data", pgd4, share=share) for share in (0.4, 1.0))
    d1, detectx = (ours("table_4", "pgd4_roc_auc", detector=name) for name in ("d1", "detectx"))
    transferred = [
        *ours("transfer", pgd4, source="tiny_imagenet"),
        *ours("transfer", pgd4, source="cifar100", data="cifar10"),
    ]
    narrow = ours("bit_widths", "d1_4_tpr", attack="pgd4")
    wide = ours("bit_widths", "d1_16_tpr", attack="pgd4")
    return [
        *(
            at_least(
                f"Algorithm 1: AUC for PGD at {levels}/255 on CIFAR-100",
                papers,
                table_2(metric, f"pgd{levels}", data="cifar100", bits=16),
            )
            for levels, papers in ((4, 0.965), (8, 0.978), (16, 0.98))
        ),
        at_least(
            "Algorithm 1: AUC for gradient attacks, at 12 and 16 bits",
            0.9,
            table_2(metric, _GRADIENT),
        ),
        at_least("Algorithm 1: AUC for C&W and AutoAttack", 0.67, table_2(metric, _SCORE_BASED)),
        Claim(
            "Algorithm 1: error under gradient attacks",
            "at most",
            0,
            table_2("error", _GRADIENT),
            ".1%",
            _SLACK,
        ),
        best(
            "Algorithm 1: a lambda of 0.9 is best",
            ours.lead("targets", f"algorithm_1_{metric}", target=0.9),
        ),
        Claim("Our training: accuracy lost to false positives", "at most", 0.03, lost, ".1%", 0.01),
        Claim(
            "Our training: PGD at 4/255 that 4 bits miss and 16 catch",
            "at least",
            0.01,
            [max(np.subtract(wide, narrow))],
            ".1%",
            0,
        ),
        at_least(
            "Our training: AUC for gradient attacks on another network",
            0.97,
            ours("table_3", metric, attack=_GRADIENT),
        ),
        at_least("Our training: AUC after transfer between data sets", 0.9, transferred),
        at_least("Our training: AUC gained from 100% of the data to 40%", 0, [some - whole]),
        Claim(
            "Our training: d1's ROC AUC less DetectX's",
            "at least",
            0.1,
            list(np.subtract(d1, detectx)),
            "+.3f",
            _SLACK,
        ),
        best("Our training: d1 is the best shape", ours.lead("architectures", pgd4, detector="d1")),
        best(
            "Our training: K, L, U of 92, 30, 5 are best",
            ours.lead("percentiles", pgd4, K=92, L=30, U=5),
        ),
        times_d1("weights", "relative_weights", 98),
        times_d1("operations", "relative_macs", 6.4),
    ]


def on_energy(ours: ExperimentRows) -> list[Claim]:
    """The claims that `--part=energy` tests."""
    sent = ours(
        "energy_by_bit_width", "adversarial_pass_rate", system=("d1 at 16 bits", "d1 at 12 bits")
    )
    return [
        Claim("Adversarial images that 12 or 16 bits let through", "at most", 0, sent, ".1%", 0.01),
        *(
            Claim(each["claim"], "at least", each["paper_figure"], [each["figure"]], ",.1f")
            for each in ours.rows
            if each["experiment"] == "energy_claims" and "paper_figure" in each
        ),
    ]
