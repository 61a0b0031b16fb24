"""Which defence and settings to deploy. It sees no test image, and no seed that is reported."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from experiments.cloud.candidates import candidates
from experiments.cloud.matchups import NO_ATTACK, Candidate, TrialResult, rounded
from experiments.cloud.search import Limits, Search, fewest_refusals
from experiments.cloud.trials import QueueTrials
from experiments.common.rows import Row, row
from experiments.joint.contest import aware_matchups
from experiments.joint.defences import STACKS, DefenceStack
from experiments.joint.screen_trials import RatesByAttack

_TOLERATED_SLOWDOWN = 1.1
_AIMS = (0.96, 0.9, 0.9)  # Shares of the limits, so that other seeds keep them too.
_PRICE_OF_A_LAYER = 0.01  # A share of benign answers, that a further layer must save.
_RATION = 1.09  # Times the users' own offload rate. They then lose about 0.5% of their offloads.


class Choice(NamedTuple):
    """The limits, each of STACKS with the settings that suit it, and the name of the best."""

    limits: Limits
    defences: dict[str, DefenceStack]
    recommended: str

    @property
    def rows(self) -> list[Row]:
        p99_ms, trusted, established = self.limits
        return [
            row(
                {"defence": name, "recommended": name == self.recommended},
                defence.admission.flags,
                ration=defence.ration,
                flags=" ".join(defence.arguments),
                target_p99_ms=p99_ms,
                max_refused_trusted=trusted,
                max_refused_established=established,
            )
            for name, defence in self.defences.items()
        ]


def choose(
    queue: QueueTrials,
    rates: RatesByAttack,
    target_p99_ms: float | None = None,
    max_refused: str | float | None = None,
    own_policy: str | None = None,
) -> Choice:
    """Finds the cheapest defence that keeps the limits against an attacker who knows it.

    By default the target is the latency limit or, if more, a little over p99 with no attack. Only
    the screens that `rates` has are considered.
    """
    benign = rates["none"]["none"]
    if target_p99_ms is None:
        calm = DefenceStack().against(benign, benign, NO_ATTACK)
        (usual,) = dataclasses.replace(queue, seed=~queue.seed).run([calm])
        usual_ms = usual.figures.mean.p99_benign_ms if usual.load.utilisation < 1 else None
        target_p99_ms = max(
            queue.config.latency_limit_ms, rounded(_TOLERATED_SLOWDOWN * (usual_ms or 0))
        )
    limits = Limits.of(target_p99_ms, max_refused)
    aims = Limits(*(share * limit for share, limit in zip(_AIMS, limits, strict=True)))
    settings = candidates(queue.threat, aims.p99_benign_ms, own_policy)
    ration = queue.config.ration or min(float(f"{_RATION * benign.sent:.2g}"), 1.0)

    def best(options: Sequence[DefenceStack], cost: Callable[[int, TrialResult], Any]) -> int:
        matchups = [aware_matchups(queue, rates, option) for option in options]
        return Search(queue, matchups, aims, cost).next_best() or 0

    def with_admission(stack: DefenceStack, tried: Sequence[Candidate]) -> DefenceStack:
        options = [stack._replace(admission=each) for each in tried]
        return options[best(options, lambda n, worst: fewest_refusals(tried[n], worst))]

    alone = with_admission(DefenceStack(), settings)
    # Behind a screen or a ration, only the settings of the likely policies are tried again.
    likely = [each for each in settings if each.policy in (alone.admission.policy, "earned")]
    defences = {}
    for name, (screen, controlled, rationed) in STACKS.items():
        if screen in rates["none"]:
            stack = DefenceStack(screen, ration=ration if rationed else None)
            tuned = name != "admission" and controlled
            defences[name] = (
                with_admission(stack, likely) if tuned else alone if controlled else stack
            )
    stacks = list(defences.values())

    def changed_answers(number: int, worst: TrialResult) -> float:
        accuracy = worst.figures.mean.accuracy_benign or 0
        return 1 - accuracy + _PRICE_OF_A_LAYER * stacks[number].layers

    return Choice(limits, defences, list(defences)[best(stacks, changed_answers)])
