"""Each defence against each attacker, including one who knows the detector, gate and policy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import queueing
from experiments.cloud.matchups import NO_ATTACK, DeviceRates, Matchup, TrialResult, rounded
from experiments.cloud.search import Assessment, Limits, assess
from experiments.cloud.trials import QueueTrials
from experiments.common import terminal
from experiments.common.rows import Row, plain, row
from experiments.joint.defences import DefenceStack
from experiments.joint.screen_trials import RatesByAttack

_FLOODS_ON_A_CURVE = 6
_TIMES_THE_PRIOR_TRAFFIC = (0, 1, 2, 4, 8)


class Standing(NamedTuple):
    """How one defence fares against one attacker."""

    trial: TrialResult
    accuracy_lost: float | None  # Beside the pipeline with no defence and no attack.
    false_positive_rate: float
    assessment: Assessment | None = None  # For an aware attacker, who has many strategies.


Standings = dict[str, dict[str, Standing]]  # By defence, and then by attack.


class Saturation(NamedTuple):
    """The traffic at which the undefended cloud is fully loaded."""

    requests_per_s: float
    throughput_per_s: float
    benign_offload: float
    attacker_offload: float
    saturating_share: float | None  # Of hostile requests. None if even all of them are too few.
    saturating_requests_per_s: float | None  # Hostile ones, on top of the benign traffic.

    @property
    def overloaded(self) -> bool:
        """Whether benign users alone fill it."""
        return self.saturating_share == 0


def contest(
    queue: QueueTrials, rates: RatesByAttack, defences: Mapping[str, DefenceStack], limits: Limits
) -> Standings:
    """Simulates each defence against no attack (`none`), each oblivious one, and two aware ones.

    `aware_same_volume` sends no more requests than the flags' attacker, and `aware` any flood.
    """
    undefended, nominal = rates["none"]["none"].accuracy, queue.threat.nominal
    standings = Standings()
    for name, defence in terminal.track(defences.items(), "Flooding each defence"):
        seen = {attack: by_screen[defence.screen] for attack, by_screen in rates.items()}
        benign = seen["none"]
        oblivious = {
            attack: defence.against(benign, sent, nominal)
            for attack, sent in seen.items()
            if not attack.startswith(("none", "aware"))
        }
        trials = {"none": queue.run([defence.against(benign, benign, NO_ATTACK)])[0]}
        trials |= zip(oblivious, queue.sketch.run(list(oblivious.values())), strict=True)
        aware = {
            attack: assess(queue, aware_matchups(queue, rates, defence, cap_per_s), limits)
            for attack, cap_per_s in (
                ("aware_same_volume", nominal.requests_per_s),
                ("aware", None),
            )
        }
        standings[name] = {}
        for attack, trial in (trials | {n: each.worst for n, each in aware.items()}).items():
            accuracy = trial.figures.mean.accuracy_benign
            lost = None if accuracy is None else undefended - accuracy
            standings[name][attack] = Standing(trial, lost, benign.flagged, aware.get(attack))
    return standings


def standing_rows(standings: Standings) -> list[Row]:
    """A row for each defence and attack."""
    return [
        row(
            {"defence": defence, "attack": attack},
            each.trial.row,
            each.assessment.row if each.assessment else {},
            accuracy_lost=each.accuracy_lost,
            false_positive_rate=each.false_positive_rate,
        )
        for defence, by_attack in standings.items()
        for attack, each in by_attack.items()
    ]


def aware_matchups(
    queue: QueueTrials, rates: RatesByAttack, defence: DefenceStack, cap_per_s: float | None = None
) -> list[Matchup]:
    """What an attacker who knows `defence` tries: its best images, each in every strategy."""
    benign = rates["none"][defence.screen]
    return [
        defence.against(benign, benign if strategy == NO_ATTACK else hostile, strategy)
        for hostile in _most_harmful(rates, defence.screen)
        for strategy in queue.threat.strategies(cap_per_s)
    ]


def saturation(queue: QueueTrials, rates: RatesByAttack) -> Saturation:
    """Works out from the offload rates, with no simulation, what fills the undefended cloud."""
    config, throughput_per_s = queue.config, float(queue.service.throughput_per_s)
    benign, hostile = rates["none"]["none"].sent, _most_harmful(rates, "none")[0].sent
    requests_per_s = config.principals * config.requests_per_s
    knee = queueing.saturating_fraction(requests_per_s, 1000 / throughput_per_s, benign, hostile)
    spare_per_s = max(throughput_per_s - benign * requests_per_s, 0)
    return Saturation(
        requests_per_s,
        throughput_per_s,
        benign,
        hostile,
        saturating_share=0.0 if not spare_per_s else plain(knee) if 0 <= knee <= 1 else None,
        saturating_requests_per_s=spare_per_s / hostile if hostile else None,
    )


def by_flood(queue: QueueTrials, rates: RatesByAttack, defence: DefenceStack) -> list[TrialResult]:
    """Simulates `defence` under steady floods of rising size, up to the attacker's cap."""
    threat = queue.threat
    if not threat.cap_per_s:
        return []
    least_per_s = min(queue.service.throughput_per_s / 4, threat.cap_per_s / 8)
    volumes = map(rounded, np.geomspace(least_per_s, threat.cap_per_s, _FLOODS_ON_A_CURVE))
    first = aware_matchups(queue, rates, defence)[0]
    return queue.run(
        [first._replace(strategy=threat.steady(v, threat.prior_per_s)) for v in volumes]
    )


def by_prior_traffic(
    queue: QueueTrials, rates: RatesByAttack, defence: DefenceStack
) -> list[TrialResult]:
    """Simulates `defence` under one flood, from an attacker who has sent ever more all along."""
    threat, first = queue.threat, aware_matchups(queue, rates, defence)[0]
    volume_per_s = first.strategy.requests_per_s
    floods = (threat.steady(volume_per_s, n * threat.prior_per_s) for n in _TIMES_THE_PRIOR_TRAFFIC)
    tried = dict.fromkeys(floods) if volume_per_s else ()
    return queue.run([first._replace(strategy=each) for each in tried])


def _most_harmful(rates: RatesByAttack, screen: str) -> list[DeviceRates]:
    """The attack that most often reaches the cloud unflagged, and one that crowds a lowest tier.

    The queue sees nothing else of an image, and one that is sent less often acts as a lower rate.
    """
    hostile = [by_screen[screen] for attack, by_screen in rates.items() if attack != "none"]
    passing = max(hostile, key=lambda each: each.sent - each.sent_flagged)
    crowding = max(hostile, key=lambda each: each.sent_flagged)
    return [passing, crowding] if crowding.sent_flagged else [passing]
