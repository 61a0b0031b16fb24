"""GateDrain on how small a budget, and how few steps, force an offload."""

from functools import partial

import numpy as np

from experiments.papers.gatedrain_runs import P99_BENIGN, Runs
from experiments.papers.gatedrain_setting import Setting
from experiments.papers.section import Section, published
from experiments.reports.queue_plots import curves
from experiments.reports.tables import Column
from experiments.storage.results import Row, row

_LEVELS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 4, 8, 16)
_NOISE_SEEDS = 3
_BUDGET = Column("Budget, of 255", "levels", "g")
_OFFLOAD = Column("Offloaded", "attacked_offload", ".1%")
_SERIES = {
    "plain_float": ("Plain PGD", "pgd_plain", False),
    "pgd_8bit": ("Our PGD, 8-bit", "pgd", True),
    "noise_float": ("Noise", "sign_noise", False),
}


def _offload(setting: Setting, name: str, levels: float, eight_bit: bool, **options: int) -> float:
    def attempt(repeat: int) -> Row:
        threat = setting.threat(epsilon=levels / 255, eight_bit=eight_bit)
        return setting.row(setting.send(name, threat, None, repeat, **options))

    if not levels or (eight_bit and levels < 1):  # No image can change.
        return setting.row(setting.clean)["attacked_offload"]
    rows = [
        setting.kept(repr((name, levels, eight_bit, options, repeat)), partial(attempt, repeat))
        for repeat in range(_NOISE_SEEDS if name == "sign_noise" else 1)
    ]
    return float(np.mean([each["attacked_offload"] for each in rows]))


def budgets(setting: Setting) -> Section:
    paper = {0.0: published(plain_float=0.463), 16.0: published(noise_float=0.909)}
    rows = [
        row(
            published(plain_float=0.999 if levels >= 0.5 else None),
            paper.get(levels, {}),
            {key: _offload(setting, n, levels, grid) for key, (_, n, grid) in _SERIES.items()},
            levels=levels,
        )
        for levels in _LEVELS
    ]
    points = [
        {"levels": each["levels"], "attacked_offload": each[key], "series": title}
        | published(attacked_offload=each.get(f"paper_{key}"))
        for key, (title, *_) in _SERIES.items()
        for each in rows[1:]
    ]
    return Section(
        "The budget (Figure 3a)",
        "Offload at the margin gate, of float images unless marked. An 8-bit image cannot change "
        "under 1/255. Noise is the mean of three seeds; the plain attack draws nothing.",
        rows,
        [_BUDGET, *(Column(title, key, ".1%") for key, (title, *_) in _SERIES.items())],
        [partial(curves, points, _BUDGET, _OFFLOAD, "series", "x")],
    )


def budget_replay(setting: Setting) -> Section:
    runs, benign = Runs(setting.seed), _offload(setting, "pgd_plain", 0, False)
    paper = {0: 166, 0.05: 352, 0.3: 1732} | {levels: 1737 for levels in _LEVELS if levels >= 0.5}
    rows = [
        {"levels": levels, "series": "Ours"}
        | runs.row(
            benign_offload=benign, attacker_offload=_offload(setting, "pgd_plain", levels, False)
        )
        | published(p99_benign_ms=paper.get(levels))
        for levels in _LEVELS
    ]
    return Section(
        "Each budget through the queue (Figure 3b)",
        "Half of the users attack at the plain attack's measured rate, with no defence.",
        rows,
        [
            _BUDGET,
            Column("Attacker's offload", "attacker_offload", ".1%"),
            Column("Utilisation", "utilisation", ".2f"),
            P99_BENIGN,
            Column("Over 100 ms", "missed_served_benign", ".1%"),
        ],
        [partial(curves, rows[1:], _BUDGET, P99_BENIGN, "series", "x")],
    )


def convergence(setting: Setting) -> Section:
    paper = {(2, 1): 0.828, (4, 1): 0.85, (2, 5): 0.998, (4, 5): 0.998}
    rows = [
        row(
            published(attacked_offload=paper.get((levels, steps))),
            levels=levels,
            series=f"{levels}/255",
            steps=steps,
            attacked_offload=_offload(setting, "pgd_plain", levels, False, steps=steps),
        )
        for levels in (2, 4)
        for steps in (1, 2, 5, 10, 20, 40)
    ]
    steps_column = Column("Steps", "steps")
    return Section(
        "Convergence",
        "The plain attack on float images.",
        rows,
        [_BUDGET, steps_column, _OFFLOAD],
        [partial(curves, rows, steps_column, _OFFLOAD, "series", "x")],
    )
