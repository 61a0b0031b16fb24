"""One experiment of a paper or a study, as a titled table with plots."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common import terminal
from experiments.common.rows import Row
from experiments.common.tables import Column, Table, text


class Section(NamedTuple):
    """One experiment's rows, the columns of its table, and functions that draw its plots."""

    title: str
    note: str
    rows: list[Row]  # The paper's value for a key stands under `paper_` and that key.
    columns: Sequence[Column]
    plots: Sequence[Callable[[], bytes]] = ()

    @property
    def table(self) -> Table:
        """The rows as text. A cell is our figure, its interval and the paper's figure."""
        cells = [[_cell(row, column) for column in self.columns] for row in self.rows]
        return Table([column.heading for column in self.columns], cells)


def run_each(experiments: Sequence[Callable[[Any], Section]], setting: Any) -> Iterator[Section]:
    """Calls each experiment with `setting`, and yields its section with its name in every row."""
    for number, experiment in enumerate(experiments, start=1):
        terminal.say(f"[{number}/{len(experiments)}] {experiment.__name__}")
        section = experiment(setting)
        yield section._replace(rows=[{"experiment": experiment.__name__} | r for r in section.rows])


def beside_the_paper(rows: Sequence[Row], paper: Mapping[Any, Row], *keys: str) -> list[Row]:
    """`rows`, each with the paper's figures for it added.

    `paper` holds those figures under the row's value for one key, or its tuple for several `keys`.
    """
    names = [tuple(each.get(key) for key in keys) for each in rows]
    return [
        each | paper.get(name if len(keys) > 1 else name[0], {})
        for each, name in zip(rows, names, strict=True)
    ]


def published(**figures: float | None) -> Row:
    """A paper's figures under the keys `paper_NAME`, without those that it does not give."""
    return {f"paper_{key}": value for key, value in figures.items() if value is not None}


def _cell(row: Row, column: Column) -> str:
    cell = text(row.get(column.key), column.spec)
    half_width = text(row.get(f"{column.key}_ci95"), column.spec)
    if half_width.strip("-0.%"):
        cell += f"±{half_width.removesuffix('%')}"
    if f"paper_{column.key}" in row:
        cell += f" [{text(row[f'paper_{column.key}'], column.spec)}]"
    return cell
