"""Which defence and settings to deploy. It sees no test image, and no seed that is reported."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from experiments.cloud.candidates import candidates
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.joint.contest import aware_matchups
from experiments.joint.defences import STACKS, DefenceStack
from experiments.joint.queue_trials import Matchup, QueueTrials, TrialResult
from experiments.joint.screen_trials import RatesByAttack

TOLERATED_SLOWDOWN = 1.1
_AIM = 0.96  # Of the target, so that other seeds meet it too.
_PRICE_OF_A_LAYER = 0.01  # A share of benign answers, that a further layer must save.


class Choice(NamedTuple):
    """Each of STACKS with the admission settings that suit it, and the name of the best."""

    target_p99_ms: float
    defences: dict[str, DefenceStack]
    recommended: str

    def flags(self, name: str) -> list[str]:
        """The command-line flags for that defence's admission policy."""
        flags = self.defences[name].admission.flags
        return [f"--{flag}={value}".removesuffix(".0") for flag, value in flags.items()]

    @property
    def rows(self) -> list[Row]:
        return [
            row(
                {"defence": name, "recommended": name == self.recommended},
                {"target_p99_ms": self.target_p99_ms},
                defence.admission.flags,
                flags=" ".join(self.flags(name)),
            )
            for name, defence in self.defences.items()
        ]


def choose(queue: QueueTrials, rates: RatesByAttack, target_p99_ms: float | None) -> Choice:
    """Finds the cheapest defence that holds benign p99 under a target, against an aware attacker.

    By default the target is the latency limit or, if more, a little over p99 with no attack.
    """
    queue, calm = queue.rehearsal, Matchup.calm(DefenceStack(), rates["none"]["none"])
    if target_p99_ms is None:
        usual_ms = TOLERATED_SLOWDOWN * queue.run([calm])[0].benign_p99_ms
        target_p99_ms = max(queue.config.latency_limit_ms, float(f"{usual_ms:.3g}"))
    aim_ms = _AIM * target_p99_ms
    settings = candidates(queue.service, calm.rates, aim_ms)

    def refusals(defence: DefenceStack, trial: TrialResult) -> float:
        """Rounded, so that noise cannot outrank the simpler policies, which come first."""
        return round(trial.refused_benign, 3)

    def changed_answers(defence: DefenceStack, trial: TrialResult) -> float:
        return 1 - (trial.figures.mean.accuracy_benign or 0) + _PRICE_OF_A_LAYER * defence.layers

    def with_admission(screen: str) -> DefenceStack:
        options = [DefenceStack(screen, each) for each in settings]
        return _cheapest(queue, rates, options, aim_ms, refusals)

    defences = {
        name: with_admission(screen) if controlled else DefenceStack(screen)
        for name, (screen, controlled) in terminal.track(STACKS.items(), "Choosing settings")
    }
    best = _cheapest(queue, rates, list(defences.values()), aim_ms, changed_answers)
    return Choice(target_p99_ms, defences, next(n for n in defences if defences[n] == best))


def _cheapest(
    queue: QueueTrials,
    rates: RatesByAttack,
    options: Sequence[DefenceStack],
    aim_ms: float,
    cost: Callable[[DefenceStack, TrialResult], float],
) -> DefenceStack:
    """The option of least `cost` whose benign p99 stays under `aim_ms`, or else near the lowest.

    Each is priced under the nominal attacker alone. Only one that leads then faces every strategy.
    """
    priced = queue.run([aware_matchups(queue, rates, option)[0] for option in options])
    worst_ms = [trial.benign_p99_ms for trial in priced]
    order = sorted(range(len(options)), key=lambda n: cost(options[n], priced[n]))
    faced: set[int] = set()
    while True:
        # With nothing left under the aim, those that come near the fastest count as holding.
        bar_ms = aim_ms if min(worst_ms) <= aim_ms else min(worst_ms) / _AIM
        best = next(number for number in order if worst_ms[number] <= bar_ms)
        if best in faced:
            return options[best]
        faced.add(best)
        attacked = aware_matchups(queue, rates, options[best])
        calm = Matchup.calm(options[best], attacked[0].benign)
        worst_ms[best] = max(trial.benign_p99_ms for trial in queue.run([calm, *attacked]))
