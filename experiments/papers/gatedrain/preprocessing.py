"""GateDrain on preprocessing: it seems to help, until the attacker knows of it."""

import functools
from collections.abc import Sequence

import attacks
from experiments.attackers import Submission
from experiments.common.rows import Row, row
from experiments.common.section import Section, beside_the_paper, published
from experiments.common.tables import Column
from experiments.papers.gatedrain.setting import Setting
from experiments.reports import drawing
from experiments.sweeps import grid


def preprocessing(setting: Setting) -> Section:
    clean = setting.images.test.images

    @functools.cache
    def oblivious() -> Submission:
        return setting.send("pgd_plain", setting.threat(), stop="best_step")

    def attempt(setting: Setting, name: str) -> Row:
        defence = attacks.DEFENCES[name]
        pipeline = setting.pipeline._replace(defence=defence.transform)
        natural, unaware = (
            setting.row(
                sent._replace(judgement=setting.runner().judge(pipeline, clean, sent.images))
            )
            for sent in (setting.clean, oblivious())
        )
        options = {"steps": setting.scale.steps_with_eot} if defence.random else {}
        return row(
            setting.row(setting.send("pgd", setting.threat(defence=defence), pipeline, **options)),
            defence=name,
            defended_clean_accuracy=natural["attacked_accuracy"],
            defended_clean_offload=natural["attacked_offload"],
            accuracy_cost=natural["clean_accuracy"] - natural["attacked_accuracy"],
            offload_cost=natural["attacked_offload"] - natural["clean_offload"],
            oblivious_offload=unaware["attacked_offload"],
            oblivious_initially_local_success=unaware["initially_local_success"],
        )

    paper = {"jpeg_50": published(oblivious_offload=0.856, oblivious_initially_local_success=0.77)}
    rows = beside_the_paper(setting.sweep(attempt, grid(name=attacks.DEFENCES)), paper, "name")
    return Section(
        "Preprocessing (Figure 5)",
        "The margin gate at 8/255, on 8-bit images. The oblivious attacker spends the whole "
        "budget. The adaptive one uses BPDA, or EOT over 8 draws, and is judged on fresh draws. "
        "The paper's adaptive attacks all reach 99.8%, and its oblivious one 91 to 93% under "
        "squeezing and resizing. Its defences cost up to 6.1 points of accuracy and 7.5 of "
        "offload.",
        rows,
        [
            Column("Defence", "defence"),
            Column("Clean accuracy lost", "accuracy_cost", "+.1%"),
            Column("Clean offload added", "offload_cost", "+.1%"),
            Column("Oblivious", "oblivious_offload", ".1%"),
            Column("Initially local", "oblivious_initially_local_success", ".1%"),
            Column("Adaptive", "attacked_offload", ".1%"),
            Column("95% from", "attacked_offload_low", ".1%"),
            Column("Mean queries", "mean_queries", ".0f"),
        ],
        [functools.partial(_plot, rows)],
    )


def _plot(rows: Sequence[Row]) -> bytes:
    axes = drawing.new_axes("Offloaded, %")
    keys = {
        "Clean": "defended_clean_offload",
        "Oblivious": "oblivious_offload",
        "Adaptive": "attacked_offload",
    }
    for (title, key), marker in zip(keys.items(), "osD", strict=True):
        axes.plot(
            100 * drawing.values(rows, key), [r["defence"] for r in rows], marker, label=title
        )
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    return drawing.svg(axes)
