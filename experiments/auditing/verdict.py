"""An audit's verdict: a headline, the gate, four questions answered, and the user's limits.

Every figure under attack is against the attacker who knows the defence, and sends any flood.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from experiments import joint
from experiments.auditing.defending import Defended, Limit
from experiments.auditing.evidence import Evidence
from experiments.cloud.matchups import NO_ATTACK, TrialResult, rounded
from experiments.cloud.search import Assessment
from experiments.common.tables import text

_FEW_REFUSALS, _NOTABLE_SLOWDOWN = 0.01, 1.5
_SCREENS = {
    "preprocessing": ("preprocessing", "Preprocess each image on the device."),
    "detector_local": ("the detector", "Answer on the device whatever it flags."),
    "detector_lowest_tier": ("the detector", "Serve last whatever it flags."),
}
_LIMITS = {
    "p99_benign_ms": "benign p99 may reach {:,.1f} ms",
    "refused_trusted": "up to {:.1%} of trusted offloads are refused",
    "refused_established": "up to {:.1%} of established anonymous users' offloads are refused",
    "offload_share": "{:.1%} of all requests are offloaded",
}
_TEMPERATURES = {"given": "as given", "stored": "the model's own", "labels": "fitted here"}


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
    gate: str
    answers: list[Answer]
    rules: str  # What the recommended defence does.
    broken_limits: list[str]  # A sentence for each.
    held_limits: list[str]


def verdict_of(evidence: Evidence, defended: Defended) -> Verdict:
    """Judges the pipeline as it is deployed, and says what to deploy instead at what cost."""
    answers = [_exposure(defended), _remedy(defended), _cost(defended), _beyond(evidence, defended)]
    return Verdict(
        _headline(defended),
        _gate(evidence),
        answers,
        _rules(defended),
        [_limit(each) for each in defended.limits if each.broken],
        [_limit(each) for each in defended.limits if not each.broken],
    )


def _headline(defended: Defended) -> Headline:
    outcome, limits = defended.assessment(defended.deployed), defended.choice.limits
    calm, worst = defended.standings[defended.deployed]["none"].trial, outcome.worst
    before, after, refused = calm.benign_p99_ms, worst.benign_p99_ms, worst.refused_benign
    if defended.saturation.overloaded:
        return Headline("bad", "Overloaded: the cloud is full even with no attacker.")
    if outcome.breaker is None:
        if not outcome.holds_up_to_per_s:
            return Headline("mixed", "Untested: the flags describe no attacker.")
        holds = f"Holds: p99 is at most {after:,.0f} ms under {_floods(outcome)}"
        if refused < _FEW_REFUSALS:
            return Headline("good", f"{holds}.")
        return Headline("mixed", f"{holds}, but up to {refused:.0%} of offloads are refused.")
    is_slower = after > _NOTABLE_SLOWDOWN * before
    refuses_more = refused >= calm.refused_benign + _FEW_REFUSALS
    if outcome.breaker == NO_ATTACK and not (is_slower or refuses_more):
        figures = f"p99 may reach {outcome.harms.p99_benign_ms:,.0f} ms, with {refused:.0%} refused"
        return Headline("bad", f"Too slow: attackers add little, but {figures}.")
    harms = [f"have {refused:.0%} of benign offloads refused"] * refuses_more
    if is_slower or (outcome.harms.p99_benign_ms > limits.p99_benign_ms and not harms):
        rise = f"{after / before:,.1f}-fold" if before and after < math.inf else "without bound"
        harms.insert(0, f"raise your p99 latency {rise}")
    return Headline("bad", f"Exposed: an attacker can {' and '.join(harms) or 'break a limit'}.")


def _gate(evidence: Evidence) -> str:
    gate, sent = evidence.gate, {n: each["none"].sent for n, each in evidence.rates.items()}
    perturbed = (
        "" if evidence.images is None else f", or {sent['aware_pgd']:.0%} by changing pixels"
    )
    return (
        f"Gate: {gate.name} at {gate.threshold:.4g} "
        f"({'as given' if gate.threshold_given else 'fitted here; pass --threshold for yours'}), "
        f"temperature {gate.temperature:.3g} ({_TEMPERATURES[gate.temperature_source]}). "
        f"It offloads {sent['none']:.0%} of ordinary inputs. An attacker gets "
        f"{sent['aware_selection']:.0%} by picking its own{perturbed}."
    )


def _exposure(defended: Defended) -> Answer:
    standings, load = defended.standings[defended.deployed], defended.saturation
    calm, attacked = standings["none"].trial, standings["aware"].trial
    busy = load.benign_offload * load.requests_per_s / load.throughput_per_s
    detail = f"Benign p99 today, without and with an attack. {_refusals(standings['aware'])} "
    detail += f"Your {load.requests_per_s:,g} requests a second load the cloud to {busy:.0%}"
    extra_per_s = load.saturating_requests_per_s
    detail += f", and {rounded(extra_per_s):,g} hostile ones more fill it." if extra_per_s else "."
    return Answer("How exposed is the pipeline?", f"{_p99(calm)} → {_p99(attacked)} ms", detail)


def _remedy(defended: Defended) -> Answer:
    choice = defended.choice
    stack, outcome = choice.defences[choice.recommended], defended.assessment(choice.recommended)
    parts = [_SCREENS[stack.screen][0]] if stack.screen in _SCREENS else []
    parts += ["a ration"] * (stack.ration is not None) + ["admission control"] * stack.is_controlled
    title, target = " and ".join(parts).capitalize(), f"{choice.limits.p99_benign_ms:,g} ms"
    if outcome.breaker is None:
        threat, stolen = defended.queue.threat, defended.queue.config.stolen_identities
        detail = (
            f"For {threat.service.benign_users:,} benign users it holds p99 at "
            f"{_p99(outcome.worst)} ms (target {target}) under {_floods(outcome)}, from any number "
            f"of identities, with {threat.prior_per_s:,g} a second sent beforehand and "
            f"{stolen or 'no'} trusted identities stolen."
        )
    else:
        reach = f"holds under {_floods(outcome)}, and " if outcome.holds_up_to_per_s else ""
        detail = (
            f"Nothing keeps p99 under {target} and refusals within their limits. The nearest "
            f"{reach}fails {outcome.breaker.words}."
        )
    if defended.saturation.overloaded or outcome.breaker == NO_ATTACK:
        detail += f" Until you have one: {title.lower()}." * bool(title)
        title = "A faster cloud"
    flags = stack.arguments if stack.is_controlled or stack.ration is not None else ()
    return Answer("What should you deploy?", title or "No defence", detail, flags)


def _cost(defended: Defended) -> Answer:
    standings = defended.standings[defended.choice.recommended]
    calm, attacked = standings["none"], standings["aware"]
    usual = text(calm.trial.figures.mean.refused_benign, ".1%")
    points = "" if calm.accuracy_lost is None else f" and {100 * calm.accuracy_lost:z.1f} points"
    return Answer(
        "What does that cost?",
        f"{text(attacked.trial.figures.mean.refused_benign, '.1%')} refused",
        f"At worst, that share of benign offloads gets the edge's answer. {_refusals(attacked)} "
        f"With no attacker: {usual}{points}.",
    )


def _beyond(evidence: Evidence, defended: Defended) -> Answer:
    figures = defended.standings[defended.choice.recommended]["aware"].trial.figures.mean
    # Where no user comes during a flood, its own new identities show how one would fare.
    refused = figures.refused_newcomer or figures.refused_attacker
    detail = (
        f"A user who first comes during a flood looks like it, and can have "
        f"{text(refused, '.0%')} of its offloads refused. Attackers still get up to "
        f"{text(figures.attacker_share, '.0%')} of the cloud."
    )
    clean, attacked = (evidence.images and evidence.images.label_damage) or (0, 0)
    if round(attacked, 2) < round(clean, 2):
        detail += (
            " No queue protects an answer: on images that are tampered with, accuracy falls from "
            f"{clean:.0%} to {attacked:.0%}."
        )
    return Answer("What can no defence save?", "Newcomers", detail)


def _rules(defended: Defended) -> str:
    stack = defended.choice.defences[defended.choice.recommended]
    sentences = [_SCREENS[stack.screen][1]] if stack.screen in _SCREENS else []
    if stack.ration is not None:
        sentences.append(f"Let each identity offload at most {stack.ration:.0%} of its requests.")
    return " ".join([*sentences, defended.queue.policy_words(stack.admission)])


def _refusals(standing: joint.Standing) -> str:
    figures, lost = standing.trial.figures.mean, standing.accuracy_lost
    accuracy = "" if lost is None else f"; accuracy falls by {100 * lost:z.1f} points"
    return (
        f"Trusted users lose {text(figures.refused_trusted, '.1%')} of their offloads and "
        f"established anonymous ones {text(figures.refused_established, '.1%')}{accuracy}."
    )


def _limit(limit: Limit) -> str:
    found = _LIMITS[limit.figure].format(limit.value)
    if limit.value == math.inf:
        found = "benign latency keeps growing, or no benign offload is served"
    outcome = "is broken" if limit.broken else "holds"
    return f"The limit --{limit.flag}={limit.limit:g} {outcome}: {found}."


def _floods(outcome: Assessment) -> str:
    return f"floods of up to {rounded(outcome.holds_up_to_per_s):,g} requests a second"


def _p99(trial: TrialResult) -> str:
    return text(trial.figures.mean.p99_benign_ms, ",.0f") if trial.settled else "∞"
