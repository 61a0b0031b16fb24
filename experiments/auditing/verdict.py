"""An audit's verdict: a headline, four questions answered, and the user's limits.

Every figure under attack is against the attacker who knows the defence.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from experiments import joint
from experiments.auditing.defending import Defended
from experiments.auditing.worst_case import WorstCase
from experiments.cloud.policy_words import describe
from experiments.common.tables import text

_FEW_REFUSALS = 0.01
_MASKING_GAP = 0.03
_SCREENS = {
    "none": ("", ""),
    "preprocessing": ("Preprocessing", "Preprocess each image on the device."),
    "detector_local": ("The detector", "Answer on the device whatever it flags."),
    "detector_lowest_tier": ("The detector", "Serve last whatever it flags."),
}
_LIMITS = {
    "max_p99_ms": "benign p99 reaches {:,.1f} ms",
    "max_offload": "{:.1%} of all requests are offloaded",
}


class Headline(NamedTuple):
    """The report's first sentence, and how good its news is."""

    level: Literal["good", "mixed", "bad"]
    sentence: str


class Answer(NamedTuple):
    """One of the four questions, with its answer as a figure and in words."""

    question: str
    figure: str
    detail: str
    flags: Sequence[str] = ()  # To deploy what it recommends.


class Verdict(NamedTuple):
    """The report's first screen, and the end of what the command prints."""

    headline: Headline
    answers: list[Answer]
    broken_limits: list[str]  # A sentence for each.
    held_limits: list[str]
    masking: str | None  # A warning, if attacks without gradients win what those with them lose.


def verdict_of(defended: Defended, worst_cases: Sequence[WorstCase]) -> Verdict:
    """Judges the pipeline as it is deployed, and says what to deploy instead at what cost."""
    return Verdict(
        _headline(defended),
        [_exposure(defended), _saturation(defended.saturation), _remedy(defended), _cost(defended)],
        _limits(defended, broken=True),
        _limits(defended, broken=False),
        _masking(worst_cases),
    )


def _headline(defended: Defended) -> Headline:
    calm, attacked = (each.trial for each in _calm_and_attacked(defended, defended.deployed))
    before, after = calm.benign_p99_ms, attacked.benign_p99_ms
    if defended.saturation.overloaded:
        return Headline("bad", "Overloaded: the cloud is full even with no attacker.")
    if after > max(defended.choice.target_p99_ms, joint.TOLERATED_SLOWDOWN * before):
        rise = f"{after / before:,.1f}-fold" if before and after < math.inf else "past its target"
        return Headline("bad", f"Exposed: an attacker can raise your p99 latency {rise}.")
    worst = f"{max(before, after):,.0f} ms"
    if any(each.flag == "max_p99_ms" and each.broken for each in defended.limits):
        return Headline("bad", f"Too slow: attackers add little, but p99 reaches {worst}.")
    if not attacked.load.hostile_share:
        return Headline("mixed", "Untested: the flags describe no attacker.")
    holds, refused = f"Holds: p99 is at most {worst}", attacked.refused_benign
    if refused < _FEW_REFUSALS:
        return Headline("good", f"{holds} against every attacker that we tried.")
    return Headline("mixed", f"{holds}, but up to {refused:.0%} of offloads are refused.")


def _exposure(defended: Defended) -> Answer:
    calm, attacked = _calm_and_attacked(defended, defended.deployed)
    clean, picked, perturbed = (
        defended.rates[attack]["none"].sent for attack in ("none", "aware_selection", "aware_pgd")
    )
    return Answer(
        "How exposed is the pipeline?",
        f"{_p99(calm)} → {_p99(attacked)} ms",
        f"Benign users' p99 latency, before and under attack. {clean:.0%} of ordinary images "
        f"go to the cloud. An attacker sends {perturbed:.0%} there by changing pixels "
        f"slightly, or {picked:.0%} just by picking its images.",
    )


def _saturation(load: joint.Saturation) -> Answer:
    share = load.saturating_share
    busy = load.benign_offload * load.requests_per_s / load.throughput_per_s
    figure = "Not at this traffic" if share is None else f"At {share:.0%} attackers"
    detail = f"With no attacker, {load.requests_per_s:,g} requests a second load the cloud "
    detail += f"to {busy:.0%}."
    if share:
        detail += f" It is full once {share:.0%} of those are hostile."
    if extra_per_s := load.saturating_requests_per_s:
        detail += f" Adding {float(f'{extra_per_s:.3g}'):,g} hostile ones a second fills it."
    return Answer("When does the queue saturate?", "Already" if load.overloaded else figure, detail)


def _remedy(defended: Defended) -> Answer:
    choice = defended.choice
    name, target_ms = choice.recommended, choice.target_p99_ms
    screen, controlled = joint.STACKS[name]
    attacked = defended.standings[name]["aware"]
    meets = attacked.trial.benign_p99_ms <= target_ms
    result = (
        f"Under attack p99 is {_p99(attacked)} ms, "
        f"{'within' if meets else 'still over'} the target of {target_ms:,g} ms."
    )
    title, rules = _SCREENS[screen]
    sentences, flags = [rules, result], []
    if controlled:
        admission = choice.defences[name].admission
        sentences.insert(1, describe(admission.policy, admission.config))
        title = f"{title} and admission control" if title else "Admission control"
        flags = choice.flags(name)
    if name == "admission":
        alone = defended.standings["detector_local"]["aware"]
        sentences.append(f"The detector alone gives {_p99(alone)} ms.")
    if defended.saturation.overloaded or not (title or meets):
        sentences.insert(0, "Until you have one:" if title else "No defence helps.")
        title = "A faster cloud"
    detail = " ".join(filter(None, sentences))
    return Answer("What should you deploy?", title or "No defence", detail, flags)


def _cost(defended: Defended) -> Answer:
    calm, attacked = _calm_and_attacked(defended, defended.choice.recommended)
    usual, flooded = calm.trial.figures.mean, attacked.trial.figures.mean

    def points_lost(standing: joint.Standing, words: str) -> str:
        lost = standing.accuracy_lost
        return "" if lost is None else words.format(100 * lost)

    return Answer(
        "What does that cost?",
        f"{text(flooded.refused_benign, '.1%')} refused",
        "Under attack, that share of benign offloads gets the edge's answer instead"
        f"{points_lost(attacked, ', and accuracy falls by {:z.1f} points')}. "
        f"With no attacker: {text(usual.refused_benign, '.1%')}"
        f"{points_lost(calm, ' and {:z.1f} points')}. Attackers still get "
        f"{text(flooded.attacker_share, '.0%')} of the cloud, and raise device energy from "
        f"{calm.trial.load.energy_mj:,.1f} to {attacked.trial.load.energy_mj:,.1f} mJ a request.",
    )


def _limits(defended: Defended, broken: bool) -> list[str]:
    """A sentence for each of the user's limits that is broken, or for each that holds."""
    return [
        f"The limit --{each.flag}={each.limit:g} {'is broken' if broken else 'holds'}: "
        f"{_LIMITS[each.flag].format(each.value)}."
        for each in defended.limits
        if each.broken == broken
    ]


def _masking(worst_cases: Sequence[WorstCase]) -> str | None:
    """Attackers who know less should win next to nothing that gradients do not."""
    sentences = [
        f"On the {each.goal}, attacks with gradients win {each.own_attacks_alone:.1%} of the "
        f"images, and {each.worst_case:.1%} with the help of those without."
        for each in worst_cases
        if each.knowledge == "white_box" and each.worst_case - each.own_attacks_alone > _MASKING_GAP
    ]
    return " ".join([*sentences, "Trust the worst case."]) if sentences else None


def _calm_and_attacked(defended: Defended, defence: str) -> tuple[joint.Standing, joint.Standing]:
    return defended.standings[defence]["none"], defended.standings[defence]["aware"]


def _p99(standing: joint.Standing) -> str:
    return text(standing.trial.figures.mean.p99_benign_ms, ",.0f")
