"""Each defence against each attacker, of whom the last knows the detector, gate and policy."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import numpy as np

import queueing
from experiments.cloud.candidates import attackers as strategies
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.joint.defences import DefenceStack
from experiments.joint.device import DeviceRates
from experiments.joint.queue_trials import (
    SIMULATED,
    FloodStrategy,
    Matchup,
    QueueTrials,
    refusals,
    slowness,
)
from experiments.joint.screen_trials import RatesByAttack

_FINALISTS = 2  # For each kind of harm.
_LOADS = ("attacker_offload", "offload_share", "offloads_per_s", "utilisation", "energy_mj")
_SHARES_ON_A_CURVE = np.arange(10) / 10


def contest(
    queue: QueueTrials, outcomes: RatesByAttack, defences: Mapping[str, DefenceStack]
) -> list[Row]:
    """A row for each defence and `attack`: none, each oblivious one, and `aware`."""
    undefended, rows = outcomes["none"]["none"].accuracy, []
    for name, defence in terminal.track(list(defences.items()), "Flooding each defence"):
        seen = {attack: by_screen[defence.screen] for attack, by_screen in outcomes.items()}
        benign = seen.pop("none")
        matches = {"none": Matchup.calm(defence, benign)} | {
            attack: Matchup(defence, benign, hostile, queue.nominal)
            for attack, hostile in seen.items()
            if not attack.startswith("aware")
        }
        figures = dict(zip(matches, queue.play(list(matches.values())), strict=True))
        figures["aware"] = _worst(queue.play(_finalists(queue, outcomes, defence)))
        for attack, each in figures.items():
            accuracy = each["accuracy_benign"]
            lost = None if accuracy is None else undefended - accuracy
            costs = {"accuracy_lost": lost, "false_positive_rate": benign.flagged}
            rows.append(row({"defence": name, "attack": attack}, each, costs))
    return rows


def responses(queue: QueueTrials, outcomes: RatesByAttack, defence: DefenceStack) -> list[Matchup]:
    """What an attacker who knows `defence` tries: its best images, each in every strategy."""
    benign = outcomes["none"][defence.screen]
    tried = (queue.nominal, *strategies(queue.nominal.attacker_requests_per_s))
    return [
        Matchup(defence, benign, hostile, strategy)
        for hostile in best_images(outcomes, defence.screen)
        for strategy in tried
    ]


def best_images(outcomes: RatesByAttack, screen: str) -> list[DeviceRates]:
    """Those that most often reach the cloud unflagged, and then those that crowd a lowest tier.

    The queue sees nothing else of an image, and one that is sent less often acts as a lower rate.
    """
    hostile = [by_screen[screen] for attack, by_screen in outcomes.items() if attack != "none"]
    passing = max(hostile, key=lambda each: each.sent - each.sent_flagged)
    crowding = max(hostile, key=lambda each: each.sent_flagged)
    return [passing, crowding] if crowding.sent_flagged else [passing]


def saturation(queue: QueueTrials, outcomes: RatesByAttack) -> Row:
    """Where the undefended cloud is fully loaded. It needs no simulation."""
    config, throughput_per_s = queue.config, queue.service.throughput_per_s
    benign, hostile = outcomes["none"]["none"].sent, best_images(outcomes, "none")[0].sent
    requests_per_s = config.principals * config.requests_per_s
    knee = queueing.saturating_fraction(requests_per_s, 1000 / throughput_per_s, benign, hostile)
    spare_per_s = max(throughput_per_s - benign * requests_per_s, 0)
    return row(
        requests_per_s=requests_per_s,
        throughput_per_s=throughput_per_s,
        benign_offload=benign,
        attacker_offload=hostile,
        saturating_share=0.0 if not spare_per_s else knee if 0 <= knee <= 1 else None,
        saturating_requests_per_s=spare_per_s / hostile if hostile else None,
    )


def curves(
    queue: QueueTrials, outcomes: RatesByAttack, defences: Mapping[str, DefenceStack]
) -> list[Row]:
    """As more of the principals attack, with their best images."""
    config, rows = queue.config, []
    counts = np.unique(np.round(_SHARES_ON_A_CURVE * config.principals)).tolist()
    for name, defence in defences.items():
        match = responses(queue, outcomes, defence)[0]
        matches = [
            match._replace(
                strategy=FloodStrategy(
                    config.attacker_identities, count * config.requests_per_s, 1.0
                ),
                attacker_fraction=count / config.principals,
            )
            for count in counts
        ]
        rows += [{"defence": name} | each for each in queue.play(matches)]
    return rows


def _finalists(queue: QueueTrials, outcomes: RatesByAttack, defence: DefenceStack) -> list[Matchup]:
    """The nominal attacker, and those that did most harm in a rehearsal."""
    matches = responses(queue, outcomes, defence)
    rehearsed = queue.rehearsal.play(matches)
    chosen = [number for number, match in enumerate(matches) if match.strategy is queue.nominal]
    for harm in (slowness, refusals):
        chosen += np.argsort([-harm(each) for each in rehearsed])[:_FINALISTS].tolist()
    return [matches[number] for number in dict.fromkeys(chosen)]


def _worst(rows: Sequence[Row]) -> Row:
    """Each figure under the attacker that is worst for it. The strategy is the slowest one's."""
    worst = dict(max(rows, key=slowness))
    for key in (*SIMULATED, *_LOADS):
        if worst[key] is not None:
            pick = min if key == "accuracy_benign" else max
            source = pick((each for each in rows if each[key] is not None), key=itemgetter(key))
            worst |= {name: source.get(name) for name in (key, f"{key}_ci95") if name in worst}
    return worst
