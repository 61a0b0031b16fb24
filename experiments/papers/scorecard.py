"""A paper's claims, each beside our figure for it and with a verdict."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from experiments.common.rows import Row, row
from experiments.common.section import Section
from experiments.common.tables import Column, text

Sense = Literal["about", "at least", "at most"]
_SHARE_OFF = 0.1


class Claim(NamedTuple):
    """What a paper says, and our figures for it. The one that suits the paper least counts."""

    says: str
    sense: Sense
    papers: float
    ours: Sequence[float | None]
    spec: str  # The figures' format.
    slack: float | None = None  # How far ours may miss. By default, a tenth of the paper's figure.

    @property
    def row(self) -> Row:
        """The claim as a line of the scorecard. Without a figure of ours it does not hold."""
        slack = _SHARE_OFF * abs(self.papers) if self.slack is None else self.slack
        worst = None if None in self.ours else max(self.ours, key=self._miss)
        holds = worst is not None and self._miss(worst) <= slack + 1e-9
        return row(
            {"experiment": "scorecard", "claim": self.says},
            {"figure": worst, "claimed": self.papers, "slack": slack, "holds": holds},
            claimed_text=f"{self.sense} {text(self.papers, self.spec)}",
            figure_text=text(worst, self.spec),
            slack_text=text(slack, self.spec),
            verdict="holds" if holds else "does not hold",
        )

    def _miss(self, ours: Any) -> float:
        over = ours - self.papers
        return {"about": abs(over), "at least": -over, "at most": over}[self.sense]


class ExperimentRows(NamedTuple):
    """The rows of a reproduction's experiments, for claims to look their figures up in."""

    rows: Sequence[Row]

    def __call__(self, experiment: str, key: str, **wanted: Any) -> list[Any]:
        """`key` in each row of `experiment` that has the wanted values, or one of a tuple's."""
        choices = {name: x if isinstance(x, tuple) else (x,) for name, x in wanted.items()}
        found = [
            each[key]
            for each in self.rows
            if each["experiment"] == experiment
            and all(each.get(name) in allowed for name, allowed in choices.items())
        ]
        if not found:
            raise LookupError(f"{experiment} has no row with {wanted}")
        return found

    def lead(self, experiment: str, key: str, **wanted: Any) -> list[float]:
        """By how much `key` in the wanted row tops the best of the experiment's other rows."""
        (chosen,), others = self(experiment, key, **wanted), self(experiment, key)
        others.remove(chosen)
        return [chosen - max(others)]


def scorecard(claims: Sequence[Claim]) -> Section:
    """The table with which a reproduction opens."""
    rows = [claim.row for claim in claims]
    note = (
        f"{sum(each['holds'] for each in rows)} of {len(rows)} claims hold, in that our figure is "
        "no further on the wrong side than is allowed. Where a claim covers several cases, ours is "
        "the worst of them."
    )
    columns = (
        Column("Claim", "claim"),
        Column("The paper", "claimed_text"),
        Column("Ours", "figure_text"),
        Column("Allowed", "slack_text"),
        Column("Verdict", "verdict"),
    )
    return Section("Scorecard", note, rows, columns)
