"""The joint study's tables and plots, for an audit and for `reproduce` alike."""

import functools
from collections.abc import Sequence

from experiments.common.rows import Row
from experiments.common.section import Section
from experiments.common.tables import Column
from experiments.joint.screen_trials import OBLIVIOUS

DEFENCE_TITLES = {
    "none": "No defence",
    "preprocessing": "Preprocessing",
    "detector_local": "Detector, local",
    "detector_lowest_tier": "Detector, lowest tier",
    "ration": "Ration",
    "admission": "Admission control",
    "ration+admission": "Ration and admission",
    "detector_local+admission": "Local and admission",
    "detector_lowest_tier+admission": "Lowest tier and admission",
    "deployed": "Your defence",
}
_ATTACK_TITLES = {
    "none": "No attack",
    "natural_selection": "Natural selection",
    "aware_selection": "Aware selection",
    "aware_pgd": "Aware PGD",
    "aware_same_volume": "Aware",
    "aware": "Aware, any flood",
} | {
    name: f"{stop.replace('_', ' ').capitalize()}, {levels:g}/255"
    for name, (stop, levels) in OBLIVIOUS.items()
}

_DEFENCE, _ATTACK = Column("Defence", "defence_title"), Column("Attacker", "attack_title")
_P99 = Column("Benign p99, ms", "p99_benign_ms", ",.0f")
_ACCURACY = Column("Benign accuracy", "accuracy_benign", ".1%")
_LOST = Column("Accuracy lost", "accuracy_lost", "z.1%")
_REFUSED = Column("Benign offloads refused", "refused_benign", ".1%")
_BY_TIER = (
    Column("Trusted refused", "refused_trusted", ".1%"),
    Column("Established refused", "refused_established", ".1%"),
)
_ENERGY = Column("Device mJ a request", "energy_mj", ".2f")
_SHARE = Column("Attackers' share of the cloud", "attacker_share", ".1%")


def sections(rows: Sequence[Row]) -> dict[str, Section]:
    """The study's tables by name, from the rows of the stages `choice`, `screen` and `joint`."""
    choices, screens, contest = (
        [row | _titles(row) for row in rows if row["stage"] == stage]
        for stage in ("choice", "screen", "joint")
    )
    calm, same_volume, aware = (
        [row for row in contest if row["attack"] == name]
        for name in ("none", "aware_same_volume", "aware")
    )
    accuracy = (_ACCURACY, _LOST) if calm[0]["accuracy_benign"] is not None else ()
    energy = (_ENERGY,) if calm[0]["energy_mj"] is not None else ()
    churn = any(row["refused_newcomer"] is not None for row in aware)
    tiers = (*_BY_TIER, *[Column("Newcomers refused", "refused_newcomer", ".1%")] * churn)
    return {
        "aware": Section(
            "Against an attacker who knows the defence, and sends any flood",
            "It knows the detector, the gate and the policy, and picks its inputs, volume, "
            "identities and timing. Each figure is the worst that it reaches. A latency that keeps "
            "growing has no p99.",
            aware,
            [
                _DEFENCE,
                _P99,
                *tiers,
                *accuracy[1:],
                Column("Holds up to, a second", "holds_up_to_per_s", ",.0f"),
            ],
        ),
        "same_volume": Section(
            "Against the same attacker, if it sends no more requests than its principals would",
            "This is GateDrain's threat model: the attacker bends the gate, and keeps its rate. "
            "--attacker_requests_per_s replaces that rate.",
            same_volume,
            [_DEFENCE, _P99, *tiers, *accuracy, _SHARE, *energy],
        ),
        "oblivious": Section(
            "Against attackers who do not know the defence",
            "Natural selection changes no pixel, and sends the first of 8 images that the gate "
            "offloads. The others run PGD on the gate, until its first success or for its full "
            "budget. At 0.5/255 they send floats.",
            [row for row in contest if not row["attack"].startswith(("none", "aware"))],
            [_DEFENCE, _ATTACK, _P99, _REFUSED, *accuracy, _SHARE, *energy],
            [functools.partial(_plot, contest, each) for each in (_P99, *accuracy[1:])],
        ),
        "calm": Section(
            "What each defence costs with no attacker",
            "Every user is benign, so whatever the detector flags is a false positive.",
            calm,
            [
                _DEFENCE,
                _P99,
                _REFUSED,
                *accuracy,
                Column("False positives", "false_positive_rate", ".1%"),
                Column("Held back by the ration", "rationed_benign", ".1%"),
                Column("Offloaded", "offload_share", ".1%"),
                *energy,
            ],
        ),
        "screens": Section(
            "Which images reach the cloud",
            "An aware attacker makes its images for each defence in turn. Aware selection replays "
            "natural images that get through.",
            screens,
            [
                _ATTACK,
                Column("No defence", "offloaded", ".1%"),
                Column("After preprocessing", "offloaded_after_preprocessing", ".1%"),
                Column("Past the detector", "passed_and_offloaded", ".1%"),
                Column("Flagged", "flagged", ".1%"),
            ],
        ),
        "settings": Section(
            "Each defence's settings",
            "Those that refuse the fewest benign offloads and keep the limits, or else come "
            "nearest: a benign p99 of {target_p99_ms:,g} ms, and {max_refused_trusted:.1%} of "
            "trusted and {max_refused_established:.1%} of established users' offloads refused. "
            "They were chosen on validation inputs, and on a seed that no figure uses.".format(
                **choices[0]
            ),
            choices,
            [_DEFENCE, Column("Settings", "flags")],
        ),
    }


def _titles(row: Row) -> Row:
    titles = {"defence": DEFENCE_TITLES, "attack": _ATTACK_TITLES}
    return {f"{key}_title": names[row[key]] for key, names in titles.items() if key in row}


def _plot(rows: Sequence[Row], column: Column) -> bytes:
    from experiments.joint import joint_plots

    return joint_plots.by_attacker(rows, column)
