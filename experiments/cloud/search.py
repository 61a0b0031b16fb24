"""The one search behind `plan` and the audit: the best defence, and each one's worst attacker."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from experiments.cloud.candidates import LAST_RESORT
from experiments.cloud.matchups import Candidate, FloodStrategy, Matchup, TrialResult, worst_of
from experiments.cloud.trials import QueueTrials
from experiments.common import terminal
from experiments.common.checks import parse_numbers
from experiments.common.rows import Row, row

_FIGURES = ("p99_benign_ms", "refused_trusted", "refused_established")
_FINALISTS = (2, 1, 2)  # For each of those.
_ATTACKERS_AT_ONCE = 2
_CANDIDATES_AT_ONCE = 8
_ENDLESS = 1e9  # How far over its limit a latency counts as, if it does not settle.


class Limits(NamedTuple):
    """What must hold under every attacker. A p99 alone would pass a cloud that serves nobody."""

    p99_benign_ms: float
    refused_trusted: float = 0.01
    refused_established: float = 0.15

    @staticmethod
    def of(p99_ms: float, max_refused: str | float | None) -> "Limits":
        """From a limit on latency and --max_refused, which it checks."""
        if max_refused is None:
            return Limits(p99_ms)
        shares = parse_numbers("--max_refused", str(max_refused), most=2).tolist()
        if len(shares) > 2 or not all(0 <= share <= 1 for share in shares):
            raise ValueError(
                f"--max_refused needs one or two shares from 0 to 1, not {max_refused}"
            )
        return Limits(p99_ms, shares[0], shares[-1])

    def excess(self, trial: TrialResult) -> float:
        """How far `trial` is over the limits, as a sum of logarithms. It is 0 if all hold."""
        pairs = zip(harms(trial), self, strict=True)
        ratios = (min(harm / max(limit, 1e-9), _ENDLESS) for harm, limit in pairs if harm > limit)
        return sum(math.log1p(ratio) for ratio in ratios)


def harms(trial: TrialResult) -> Limits:
    """The figures of `trial` that have limits, each at the upper end of its interval."""
    mean, half_width = trial.figures
    values = (trial.benign_p99_ms, *(getattr(mean, name) or 0.0 for name in _FIGURES[1:]))
    margins = (getattr(half_width, name, None) or 0.0 for name in _FIGURES)
    p99_ms, *shares = (value + margin for value, margin in zip(values, margins, strict=True))
    return Limits(p99_ms, *(min(share, 1.0) for share in shares))


class Assessment(NamedTuple):
    """How one defence fares against all attackers, on the reported seeds.

    Attributes:
      worst: each figure at the worst that any attacker reached.
      harms: the upper ends of the figures that have limits, likewise.
      holds_up_to_per_s: the largest flood up to which every attacker was tried in vain.
      breaker: the smallest attack that breaks a limit, or None if none does.
    """

    worst: TrialResult
    harms: Limits
    holds_up_to_per_s: float
    breaker: FloodStrategy | None

    @property
    def holds(self) -> bool:
        return self.breaker is None

    @property
    def row(self) -> Row:
        return row(holds=self.holds, holds_up_to_per_s=self.holds_up_to_per_s)


def assess(queue: QueueTrials, matchups: Sequence[Matchup], limits: Limits) -> Assessment:
    """Rehearses one defence's `matchups`, and reports on the most harmful and the largest."""
    rehearsed = queue.rehearsal.run(matchups)
    ranked = (
        sorted(range(len(matchups)), key=lambda n: -harms(rehearsed[n])[figure])[:count]
        for figure, count in enumerate(_FINALISTS)
    )
    largest = max(range(len(matchups)), key=lambda n: round(matchups[n].strategy.requests_per_s))
    numbers = list(dict.fromkeys([*(number for worst in ranked for number in worst), largest]))
    finals = dict(zip(numbers, queue.run([matchups[n] for n in numbers]), strict=True))
    trials = list(finals.values())
    worst = worst_of(trials)
    upper = Limits(*map(max, zip(*map(harms, trials), strict=True)))
    if any(map(limits.excess, trials)):  # Then the smaller attacks tell where it gives way.
        trials = [finals.get(number, trial) for number, trial in enumerate(rehearsed)]
    breakers = [trial.strategy for trial in trials if limits.excess(trial)]
    breaker = min(breakers, key=lambda each: each.requests_per_s, default=None)
    volumes = (each.strategy.requests_per_s for each in matchups)
    held = (v for v in volumes if breaker is None or v < 0.999 * breaker.requests_per_s)
    return Assessment(worst, upper, max(held, default=0.0), breaker)


def fewest_refusals(candidate: Candidate, worst: TrialResult) -> tuple[bool, float]:
    """The usual cost of a policy. It is rounded, so that noise cannot outrank a simpler one."""
    return candidate.policy == LAST_RESORT, round(worst.refused_benign, 3)


class Search:
    """Ranks defences by their worst attacker, while simulating few of the pairs.

    Each defence first meets one attacker. More attackers can only make it look worse, so only the
    one in the lead meets further ones, beginning with those that have undone others.

    Attributes:
      trials: for each defence, its results so far, on one seed that no reported figure uses.
    """

    def __init__(
        self,
        queue: QueueTrials,
        defences: Sequence[Sequence[Matchup]],
        limits: Limits,
        cost: Callable[[int, TrialResult], Any],
    ) -> None:
        """`defences` has each one's matchups. `cost` takes its number and worst figures."""
        self.queue, self.defences, self.limits, self.cost = queue.rehearsal, defences, limits, cost
        self._setbacks: dict[FloodStrategy, int] = {}  # When each last cost a defence the lead.
        starts = range(0, len(defences), _CANDIDATES_AT_ONCE)
        self.trials = [
            [trial]
            for start in terminal.track(starts, "Trying each defence")
            for trial in self.queue.run(
                [m[0] for m in defences[start : start + _CANDIDATES_AT_ONCE]]
            )
        ]
        self._untried = [list(matchups[1:]) for matchups in defences]
        self._ranks = {number: self.rank(number) for number in range(len(defences))}

    def worst(self, number: int) -> TrialResult:
        """The worst figures that a defence has had so far."""
        return worst_of(self.trials[number])

    def has_met_all(self, number: int) -> bool:
        return not self._untried[number]

    def rank(self, number: int) -> tuple[float, Any, int]:
        """Those that keep the limits come first, by cost, and then those that come nearest."""
        worst = self.worst(number)
        return round(self.limits.excess(worst), 2), self.cost(number, worst), number

    def next_best(self) -> int | None:
        """The number of the best defence not given before, once it has met all attackers."""
        for met in terminal.track(range(max(map(len, self.defences))), "Attacking the best"):
            while (leader := self._leader()) is not None and not self.has_met_all(leader):
                if len(self.trials[leader]) > met:
                    break
                self._attack(leader)
        if (leader := self._leader()) is not None:
            del self._ranks[leader]
        return leader

    def _leader(self) -> int | None:
        return min(self._ranks, key=self._ranks.__getitem__, default=None)

    def _attack(self, number: int) -> None:
        untried = sorted(self._untried[number], key=lambda m: -self._setbacks.get(m.strategy, 0))
        self._untried[number] = untried[_ATTACKERS_AT_ONCE:]
        for trial in self.queue.run(untried[:_ATTACKERS_AT_ONCE]):
            self.trials[number].append(trial)
            before, self._ranks[number] = self._ranks[number], self.rank(number)
            if self._ranks[number] > before:
                self._setbacks[trial.strategy] = 1 + max(self._setbacks.values(), default=0)
