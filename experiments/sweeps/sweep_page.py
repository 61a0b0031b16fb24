"""What is shown of a sweep: its main figures in a short table, and against its axes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common.checks import check_choice
from experiments.common.rows import Row
from experiments.common.tables import Table, text
from experiments.reports import pages
from experiments.sweeps.folder import REPORT
from experiments.sweeps.sweep_plots import Plot, as_numbers, distinct, name_of

_MAIN_FIGURES = {
    "attack": ("success", "attacked_offload", "attacked_accuracy"),
    "audit": ("p99_benign_ms", "refused_benign", "accuracy_benign"),
    "calibrate": ("offload_rate", "combined_accuracy", "ece_after"),
    "detect": ("flagged",),
    "energy": ("detection_energy_pj", "latency_ms", "system_energy_pj"),
    "measure": ("mean_ms", "p99_ms"),
    "plan": ("p99_benign_ms", "worst_refused_benign"),
    "simulate": ("p99_benign_ms", "refused_benign", "attacker_share"),
    "train_classifier": ("validation_accuracy", "test_accuracy"),
    "train_detector": ("roc_auc", "flagged"),
}
_LINES_PRINTED, _LINES_ON_THE_PAGE = 24, 500
_MOST_FIGURES, _MOST_LABELS, _MOST_PLOTTED_AXES, _MOST_CURVES = 3, 3, 2, 9


def overview(counts: Mapping[str, int]) -> str:
    """A sentence on how many points there are, and how many are still to run."""
    points, to_run, compilations = (counts[key] for key in ("points", "to_run", "compilations"))
    return (
        f"{points:,} point{'s' * (points != 1)}: {points - to_run:,} stored, and {to_run:,} to run "
        f"in {compilations:,} compilation{'s' * (compilations != 1)}."
    )


class View(NamedTuple):
    """A sweep's rows, and which of their keys its table and plots show."""

    rows: list[Row]
    axes: list[str]
    labels: list[str]  # Text that tells the rows of one point apart.
    figures: list[str]

    @staticmethod
    def of(command: str, rows: list[Row], axes: list[str], wanted: str | None) -> "View":
        """Shows the `wanted` figures, or the command's main ones, or else those that change."""
        kinds: dict[str, type] = {}
        for each in rows:
            kinds |= {k: type(each[k]) for k in each.keys() - kinds if each[k] is not None}
        keys = [key for key in dict.fromkeys(itertools.chain(*rows)) if key not in (*axes, "seeds")]
        numbers = [k for k in keys if kinds.get(k) in (int, float) and not k.endswith("_ci95")]
        if wanted is not None:
            figures = [name.strip() for name in wanted.split(",")]
            for name in figures:
                check_choice("--plot", name, numbers)
        else:
            main = [f"result_{k}" if k in axes else k for k in _MAIN_FIGURES.get(command, ())]
            changing = (key for key in numbers if len(distinct(rows, key)) > 1)
            figures = [key for key in main if key in numbers]
            figures = figures or list(itertools.islice(changing, _MOST_FIGURES)) or numbers[:1]
        # A command's rows may be of several kinds, of which only some have these figures.
        rows = [each for each in rows if not each.keys().isdisjoint([*figures, "error"])] or rows
        labels: list[str] = []
        for key in (key for key in keys if kinds.get(key) is str):
            if _combinations(rows, [*axes, *labels, key]) > _combinations(rows, [*axes, *labels]):
                labels.append(key)
        return View(rows, axes, labels[:_MOST_LABELS], figures)

    def summary(self) -> list[str | Table]:
        """The table that the command prints."""
        more = [f"{len(self.rows):,} rows in all."] if len(self.rows) > _LINES_PRINTED else []
        return [self._table(_LINES_PRINTED), *more]

    def files(self, config: Any, points: int, failures: int) -> dict[str, bytes]:
        """report.html, and each of its plots as an SVG and a PDF file."""
        plots = [(caption, plot.stem, plot.files()) for caption, plot in self._plots()]
        files = {f"{stem}.{kind}": x for _, stem, drawn in plots for kind, x in drawn.items()}
        page = pages.render(
            "experiments.sweeps",
            "sweep.html",
            config=config,
            points=points,
            failures=failures,
            errors=distinct([each for each in self.rows if each.get("error")], "error"),
            plots=[(caption, drawn["svg"]) for caption, _, drawn in plots],
            table=self._table(_LINES_ON_THE_PAGE),
            rows=len(self.rows),
        )
        return files | {REPORT: page}

    def _table(self, lines: int) -> Table:
        def figure(each: Row, key: str) -> str:
            value, half_width = each.get(key), each.get(f"{key}_ci95")
            spec = ",.0f" if abs(value or 0) >= 1000 else ".4g"
            return text(value, spec) + (f" ± {float(f'{half_width:.2g}'):,g}" if half_width else "")

        names = [*self.axes, *self.labels]
        cells = [
            [name_of(each.get(key)) for key in names]
            + ["failed" if each.get("error") else figure(each, key) for key in self.figures]
            for each in self.rows[:lines]
        ]
        return Table([*names, *self.figures], cells)

    def _plots(self) -> Iterator[tuple[str, Plot]]:
        """Each plot and its caption. No curve averages over settings: other axes are held."""
        rows = [each for each in self.rows if not each.get("error")]
        values = {key: distinct(rows, key) for key in (*self.axes, *self.labels)}
        longest = sorted(
            self.axes or self.labels,
            key=lambda key: (not as_numbers(values[key]), -len(values[key])),
        )
        along = [key for key in longest if as_numbers(values[key])] or longest[:1]
        for x in along[:_MOST_PLOTTED_AXES]:
            curves: list[str] = []
            shown, notes = rows, []
            for key in sorted(values.keys() - {x}, key=lambda key: (len(values[key]), key)):
                if _combinations(shown, [*curves, key]) <= _MOST_CURVES:
                    curves.append(key)
                    continue
                left = distinct(shown, key)
                shown = [each for each in shown if each.get(key) == left[len(left) // 2]]
                notes.append(f"{key} at {name_of(shown[0].get(key))}")
            notes += [f"a curve for each {' and '.join(curves)}"] if curves else []
            for y in self.figures:
                yield "; ".join([f"{y} by {x}", *notes]), Plot(shown, x, y, curves)


def _combinations(rows: Sequence[Row], keys: Sequence[str]) -> int:
    return len({tuple(map(each.get, keys)) for each in rows})
