"""Each defence against each attacker, including one who knows the detector, gate and policy."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

import queueing
from experiments import cloud
from experiments.cloud.candidates import FloodStrategy, strategies
from experiments.common import terminal
from experiments.common.rows import Row, plain, row
from experiments.joint.defences import DefenceStack
from experiments.joint.device import DeviceRates
from experiments.joint.queue_trials import Matchup, QueueTrials, TrialResult
from experiments.joint.screen_trials import RatesByAttack

_FINALISTS = 2  # For each kind of harm.
_LOADS = ("attacker_offload", "offload_share", "offloads_per_s", "utilisation", "energy_mj")
_SHARES_ON_A_CURVE = np.arange(10) / 10


class Standing(NamedTuple):
    """How one defence fares against one attacker."""

    trial: TrialResult
    accuracy_lost: float | None  # Beside the pipeline with no defence and no attack.
    false_positive_rate: float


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
    queue: QueueTrials, rates: RatesByAttack, defences: Mapping[str, DefenceStack]
) -> Standings:
    """Simulates each defence against no attack (`none`), each oblivious one, and `aware`."""
    undefended, standings = rates["none"]["none"].accuracy, Standings()
    for name, defence in terminal.track(defences.items(), "Flooding each defence"):
        seen = {attack: by_screen[defence.screen] for attack, by_screen in rates.items()}
        benign = seen.pop("none")
        matchups = {"none": Matchup.calm(defence, benign)} | {
            attack: Matchup(defence, benign, hostile, queue.nominal)
            for attack, hostile in seen.items()
            if not attack.startswith("aware")
        }
        trials = dict(zip(matchups, queue.run(list(matchups.values())), strict=True))
        trials["aware"] = _worst_of(queue.run(_finalists(queue, rates, defence)))
        standings[name] = {}
        for attack, trial in trials.items():
            accuracy = trial.figures.mean.accuracy_benign
            lost = None if accuracy is None else undefended - accuracy
            standings[name][attack] = Standing(trial, lost, benign.flagged)
    return standings


def standing_rows(standings: Standings) -> list[Row]:
    """A row for each defence and attack."""
    return [
        row(
            {"defence": defence, "attack": attack},
            each.trial.row,
            accuracy_lost=each.accuracy_lost,
            false_positive_rate=each.false_positive_rate,
        )
        for defence, by_attack in standings.items()
        for attack, each in by_attack.items()
    ]


def aware_matchups(
    queue: QueueTrials, rates: RatesByAttack, defence: DefenceStack
) -> list[Matchup]:
    """What an attacker who knows `defence` tries: its best images, each in every strategy.

    The first is the nominal attacker with the images that most often reach the cloud unflagged.
    """
    benign = rates["none"][defence.screen]
    tried = (queue.nominal, *strategies(queue.nominal.attacker_requests_per_s))
    return [
        Matchup(defence, benign, hostile, strategy)
        for hostile in _most_harmful(rates, defence.screen)
        for strategy in tried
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


def curves(
    queue: QueueTrials, rates: RatesByAttack, defences: Mapping[str, DefenceStack]
) -> dict[str, list[TrialResult]]:
    """Simulates each defence as 0 to 90% of the principals attack with their best images."""
    config, by_defence = queue.config, {}
    counts = np.unique(np.round(_SHARES_ON_A_CURVE * config.principals)).tolist()
    for name, defence in defences.items():
        nominal = aware_matchups(queue, rates, defence)[0]
        matchups = [
            nominal._replace(
                strategy=FloodStrategy(config.attacker_identities, n * config.requests_per_s, 1.0),
                attacker_fraction=n / config.principals,
            )
            for n in counts
        ]
        by_defence[name] = queue.run(matchups)
    return by_defence


def _most_harmful(rates: RatesByAttack, screen: str) -> list[DeviceRates]:
    """The attack that most often reaches the cloud unflagged, and one that crowds a lowest tier.

    The queue sees nothing else of an image, and one that is sent less often acts as a lower rate.
    """
    hostile = [by_screen[screen] for attack, by_screen in rates.items() if attack != "none"]
    passing = max(hostile, key=lambda each: each.sent - each.sent_flagged)
    crowding = max(hostile, key=lambda each: each.sent_flagged)
    return [passing, crowding] if crowding.sent_flagged else [passing]


def _finalists(queue: QueueTrials, rates: RatesByAttack, defence: DefenceStack) -> list[Matchup]:
    """The nominal attacker, and those that did most harm in a rehearsal."""
    matchups = aware_matchups(queue, rates, defence)
    rehearsed = queue.rehearsal.run(matchups)
    chosen = [number for number, each in enumerate(matchups) if each.strategy is queue.nominal]
    for harm in map(attrgetter, ("benign_p99_ms", "refused_benign")):
        chosen += np.argsort([-harm(each) for each in rehearsed])[:_FINALISTS].tolist()
    return [matchups[number] for number in dict.fromkeys(chosen)]


def _worst_of(trials: Sequence[TrialResult]) -> TrialResult:
    """The slowest trial, with each figure replaced by the worst that any of them reached."""
    slowest = max(trials, key=attrgetter("benign_p99_ms"))

    def worst_for(field: str) -> TrialResult:
        value = attrgetter(field)
        if value(slowest) is None:
            return slowest
        pick = min if field.endswith("accuracy_benign") else max
        return pick((each for each in trials if value(each) is not None), key=value)

    load = {name: getattr(worst_for(f"load.{name}").load, name) for name in _LOADS}
    sources = {n: worst_for(f"figures.mean.{n}").figures for n in cloud.QueueFigures._fields}
    mean = cloud.QueueFigures(*(getattr(each.mean, n) for n, each in sources.items()))
    widths = cloud.QueueFigures(*(getattr(each.half_width, n, None) for n, each in sources.items()))
    figures = cloud.Estimates(mean, slowest.figures.half_width and widths)
    return TrialResult(slowest.strategy, slowest.load._replace(**load), figures)
