"""GateDrain on how small a budget, and how few steps, force an offload."""

from functools import partial

from experiments.common.rows import Row, row
from experiments.common.section import Section, beside_the_paper, published
from experiments.common.tables import Column
from experiments.papers.gatedrain.runs import P99_BENIGN, Runs
from experiments.papers.gatedrain.setting import Setting
from experiments.reports.queue_plots import curves
from experiments.sweeps import grid, over_seeds

_LEVELS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 4, 8, 16)
_NOISE_SEEDS = 3
_BUDGET = Column("Budget, of 255", "levels", "g")
_OFFLOAD = Column("Offloaded", "attacked_offload", ".1%")
_SERIES = {
    "plain_float": ("Plain PGD", "pgd_plain", False),
    "pgd_8bit": ("Our PGD, 8-bit", "pgd", True),
    "noise_float": ("Noise", "sign_noise", False),
}


def _offload(setting: Setting, levels: float, series: str, seed: int = 0, **options: int) -> Row:
    _, name, eight_bit = _SERIES[series]
    sent = setting.clean
    if levels >= 1 or (levels and not eight_bit):  # Otherwise no image can change.
        threat = setting.threat(epsilon=levels / 255, eight_bit=eight_bit)
        sent = setting.send(name, threat, None, seed, **options)
    return {_OFFLOAD.key: setting.row(sent)[_OFFLOAD.key]}


def _by_budget(setting: Setting, series: str) -> list[float]:
    seeds = range(_NOISE_SEEDS if series == "noise_float" else 1)
    runs = setting.sweep(_offload, grid(levels=_LEVELS, series=[series], seed=seeds))
    return [each[_OFFLOAD.key] for each in over_seeds(runs, by=["levels"])]


def budgets(setting: Setting) -> Section:
    paper = {0.0: published(plain_float=0.463), 16.0: published(noise_float=0.909)}
    offloads = {series: _by_budget(setting, series) for series in _SERIES}
    rows = [
        row(
            published(plain_float=0.999 if levels >= 0.5 else None),
            paper.get(levels, {}),
            {series: each[index] for series, each in offloads.items()},
            levels=levels,
        )
        for index, levels in enumerate(_LEVELS)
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
    offloads = dict(zip(_LEVELS, _by_budget(setting, "plain_float"), strict=True))
    p99_ms = {0: 166, 0.05: 352, 0.3: 1732} | {levels: 1737 for levels in _LEVELS if levels >= 0.5}
    points = [{"levels": levels, "attacker_offload": rate} for levels, rate in offloads.items()]
    rows = beside_the_paper(
        Runs(setting.seed).rows(points, series="Ours", benign_offload=offloads[0]),
        {levels: published(p99_benign_ms=ms) for levels, ms in p99_ms.items()},
        "levels",
    )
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
    points = grid(levels=(2, 4), series=["plain_float"], steps=(1, 2, 5, 10, 20, 40))
    rows = [
        each
        | {"series": f"{each['levels']}/255"}
        | published(attacked_offload=paper.get((each["levels"], each["steps"])))
        for each in setting.sweep(_offload, points)
    ]
    steps_column = Column("Steps", "steps")
    return Section(
        "Convergence",
        "The plain attack on float images.",
        rows,
        [_BUDGET, steps_column, _OFFLOAD],
        [partial(curves, rows, steps_column, _OFFLOAD, "series", "x")],
    )
