"""RobustEdge's headline figures about energy and time, recomputed."""

from experiments.common.rows import Row, row
from experiments.common.section import Section, published
from experiments.common.tables import Column
from experiments.papers.robustedge.costs import Costs, Joules

TIMES_THE_ENERGY = {"sterneck": 25.0, "metzen": 64.0}
_TOLERANCE = 0.1
_PLATFORMS = {"robustedge": "accelerator", "raspberry_pi_4": "Raspberry Pi"}


def wifi_queue(costs: Costs) -> Section:
    rows = [
        costs.on_edge("cifar100", "pgd8", shape, bits, platform=platform).row | {"on": title}
        for shape, bits, platform, title in (
            ("d1", 16, "robustedge", "Accelerator"),
            ("lite", 8, "robustedge", "Accelerator"),
            ("d1", 16, "raspberry_pi_4", "Raspberry Pi"),
        )
    ]
    return Section(
        "What the 30 KB Wi-Fi queue bears, and when a detector pays for itself",
        "CIFAR-100, half of it under PGD at 8/255. The paper says that the queue loses nothing, "
        "which holds up to these frame rates.",
        rows,
        (
            Column("Detector", "system"),
            Column("On", "on"),
            Column("Mean detection, ms", "early_exit_latency_ms", ".3f"),
            Column("Sending, ms", "send_ms", ".3f"),
            Column("Frames a second, no loss", "lossless_frames_per_s", ",.0f"),
            Column("Loss up to 0.1%", "bearable_frames_per_s", ",.0f"),
            Column("Pays above this adversarial share", "break_even_share", ".2%"),
        ),
    )


def energy_claims(costs: Costs) -> Section:
    ours, lite = (
        costs.on_edge("cifar100", "pgd8", *training) for training in (("d1", 16), ("lite", 8))
    )
    rivals = {name: costs.in_cloud(name) for name in TIMES_THE_ENERGY}
    on = {title: costs.on_edge("cifar100", "pgd4", platform=p) for p, title in _PLATFORMS.items()}
    rows = [
        _claim(
            f"{name.title()}'s detection energy, times d1's{how}",
            rival.joules.detection_j / ours_j,
            TIMES_THE_ENERGY[name],
        )
        for name, rival in rivals.items()
        for how, ours_j in (
            ("", ours.joules.detection_j),
            (" without early exit", ours.every_layer_j),
        )
    ]
    rows += [
        _claim(
            f"Early exit's saving on the {title}, %",
            100 * (1 - each.joules.detection_j / each.every_layer_j),
            66,
        )
        for title, each in on.items()
    ]
    # The costlier rival gives the claim its best chance.
    rival = max(rivals.values(), key=lambda each: each.joules.total_j)
    rows += [
        _claim(
            "System energy with cloud detection, times ours",
            rival.joules.total_j / ours.joules.total_j,
            166,
        ),
        _claim(
            "The same without sending natural images",
            _overhead_j(rival.joules) / _overhead_j(ours.joules),
            166,
        ),
    ]
    rows += [
        _claim(
            f"Sending time on the {title}, times detecting",
            each.limits.send_ms / each.limits.early_exit_latency_ms,
            5,
        )
        for title, each in on.items()
    ]
    rows.append(
        row(
            claim="d1's detection energy, times lite's at 8 bits",
            figure=ours.joules.detection_j / lite.joules.detection_j,
        )
    )
    return Section(
        "The paper's claims about energy",
        f"A claim holds if our figure is within {_TOLERANCE:.0%} of it. The paper gives prices but "
        "no access counts, so the rivals' energy rests on our mappings, and on caches far smaller "
        "than their layers. Equation 3 counts the natural images, which every system must send; "
        "the next line leaves them out. The paper gives no clock, and ours is 200 MHz.",
        rows,
        (
            Column("Claim", "claim"),
            Column("Figure", "figure", ",.1f"),
            Column("Verdict", "verdict"),
        ),
    )


def _claim(claim: str, figure: float, papers: float) -> Row:
    gap = figure / papers - 1
    verdict = "holds" if abs(gap) <= _TOLERANCE else "exceeded" if gap > 0 else "not reached"
    return row({"claim": claim, "figure": figure, "verdict": verdict}, published(figure=papers))


def _overhead_j(joules: Joules) -> float:
    return joules.total_j - joules.natural_transmission_j
