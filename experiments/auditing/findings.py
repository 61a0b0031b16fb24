"""An audit's rows, looked up by stage, and the names that readers see for its attacks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments.common.rows import Row

ATTACK_TITLES = {
    "none": "Clean",
    "sign_noise": "Random noise",
    "pgd": "Label attack",
    "gate_pgd": "Gate attack",
    "aware_pgd": "Aware label attack",
    "aware_gate_pgd": "Aware gate attack",
}
SHOWN_ATTACKS = ("none", "gate_pgd", "aware_gate_pgd", "pgd")  # Side by side, on a few images.

KNOWLEDGE_TITLES = {
    "none": "Nothing",
    "choice": "Which natural images are offloaded",
    "surrogate": "Another model for the task",
    "decisions": "Whether a query is offloaded",
    "scores": "A query's scores",
    "universal": "The model, for one perturbation in all",
    "white_box": "The model",
}


class Findings(NamedTuple):
    """The rows that an audit writes, for its tables and plots to look up."""

    rows: list[Row]

    @staticmethod
    def of(stages: Mapping[str, Sequence[Row]]) -> "Findings":
        """From each stage's rows, by the stage's name."""
        return Findings([{"stage": stage} | row for stage, rows in stages.items() for row in rows])

    def select(self, stage: str, **wanted: Any) -> list[Row]:
        """The stage's rows that have the wanted values, each with its attack's `title`."""
        return [
            row | {"title": ATTACK_TITLES.get(row.get("attack", ""))}
            for row in self.rows
            if (wanted | {"stage": stage}).items() <= row.items()
        ]

    def one(self, stage: str, **wanted: Any) -> Row:
        """The one row that `select` finds."""
        (row,) = self.select(stage, **wanted)
        return row
