"""Which defence and settings to deploy. It sees no test image, and no seed that is reported."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from experiments.cloud.candidates import candidates
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.joint.contest import responses
from experiments.joint.defences import DEFENCES, DefenceStack
from experiments.joint.queue_trials import Matchup, QueueTrials, refusals, slowness
from experiments.joint.screen_trials import RatesByAttack

TOLERATED_SLOWDOWN = 1.1
_AIM = 0.96  # Of the target, so that other seeds meet it too.
_PRICE_OF_A_LAYER = 0.01  # A share of benign answers, that a further layer must save.


class Choice(NamedTuple):
    target_p99_ms: float
    defences: dict[str, DefenceStack]  # DEFENCES, each with the settings that suit it.
    recommended: str

    @property
    def rows(self) -> list[Row]:
        return [
            row(
                {"defence": name, "recommended": name == self.recommended},
                {"target_p99_ms": self.target_p99_ms, "policy": admission.policy},
                admission.settings,
                flags=" ".join(
                    f"--{flag}={value}".removesuffix(".0")
                    for flag, value in ({"policy": admission.policy} | admission.settings).items()
                ),
            )
            for name, (_, admission) in self.defences.items()
        ]


def choose(queue: QueueTrials, outcomes: RatesByAttack, target_p99_ms: float | None) -> Choice:
    """The cheapest that holds benign p99 under the target, against an attacker who knows it.

    By default the target is the latency limit or, if more, a little over p99 with no attack.
    """
    queue, calm = queue.rehearsal, Matchup.calm(DefenceStack(), outcomes["none"]["none"])
    if target_p99_ms is None:
        usual_ms = TOLERATED_SLOWDOWN * slowness(queue.play([calm])[0])
        target_p99_ms = max(queue.config.latency_limit_ms, float(f"{usual_ms:.3g}"))
    aim_ms = _AIM * target_p99_ms
    settings = candidates(queue.service, calm.rates, aim_ms)

    def with_admission(screen: str) -> DefenceStack:
        options = [DefenceStack(screen, each) for each in settings]
        # Rounded, so that noise cannot outrank the simpler policies, which come first.
        return _cheapest(queue, outcomes, options, aim_ms, lambda _, r: round(refusals(r), 3))

    def changed_answers(defence: DefenceStack, figures: Row) -> float:
        return 1 - (figures["accuracy_benign"] or 0) + _PRICE_OF_A_LAYER * defence.layers

    defences = {
        name: with_admission(screen) if controlled else DefenceStack(screen)
        for name, (screen, controlled) in terminal.track(
            list(DEFENCES.items()), "Choosing settings"
        )
    }
    best = _cheapest(queue, outcomes, list(defences.values()), aim_ms, changed_answers)
    return Choice(target_p99_ms, defences, next(n for n in defences if defences[n] == best))


def _cheapest(
    queue: QueueTrials,
    outcomes: RatesByAttack,
    options: Sequence[DefenceStack],
    aim_ms: float,
    cost: Callable[[DefenceStack, Row], float],
) -> DefenceStack:
    """Or, if none holds, the fastest. Each is priced under one attacker, and few face them all."""
    priced = queue.play([responses(queue, outcomes, option)[0] for option in options])
    worst_ms = [slowness(figures) for figures in priced]
    order = sorted(range(len(options)), key=lambda n: cost(options[n], priced[n]))
    faced: set[int] = set()
    while True:
        # With nothing left under the aim, those that come near the fastest count as holding.
        bar_ms = aim_ms if min(worst_ms) <= aim_ms else min(worst_ms) / _AIM
        best = next(number for number in order if worst_ms[number] <= bar_ms)
        if best in faced:
            return options[best]
        faced.add(best)
        attacked = responses(queue, outcomes, options[best])
        calm = Matchup.calm(options[best], attacked[0].benign)
        worst_ms[best] = max(map(slowness, queue.play([calm, *attacked])))
