"""The report's first screen: a headline, and four questions answered from the rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from experiments import joint
from experiments.auditing.findings import Findings
from experiments.cloud import PolicyConfig
from experiments.cloud.policy_words import describe
from experiments.common.rows import Row
from experiments.common.tables import text

_FEW_REFUSALS = 0.01
_SCREENS = {
    "none": ("", ""),
    "preprocessing": ("Preprocessing", "Preprocess each image on the device."),
    "detector_local": ("The detector", "Answer on the device whatever it flags."),
    "detector_lowest_tier": ("The detector", "Serve last whatever it flags."),
}


class Headline(NamedTuple):
    level: str  # good, mixed or bad.
    sentence: str


class Answer(NamedTuple):
    question: str
    figure: str
    detail: str
    flags: Sequence[str] = ()


class FirstScreen:
    """Every figure under attack is against the attacker who knows the defence."""

    def __init__(self, findings: Findings) -> None:
        self.findings, self.choice = findings, findings.one("choice", recommended=True)
        self.target_ms, self.load = self.choice["target_p99_ms"], findings.one("saturation")
        self.calm, self.attacked = self._with(self.choice["deployed"])
        self.overloaded = self.load["saturating_share"] == 0

    @property
    def headline(self) -> Headline:
        before, after = joint.slowness(self.calm), joint.slowness(self.attacked)
        if self.overloaded:
            return Headline("bad", "Overloaded: the cloud is full even with no attacker.")
        if after > max(self.target_ms, joint.TOLERATED_SLOWDOWN * before):
            rise = (
                f"{after / before:,.1f}-fold" if before and after < math.inf else "past its target"
            )
            return Headline("bad", f"Exposed: an attacker can raise your p99 latency {rise}.")
        worst = f"{max(before, after):,.0f} ms"
        if self.findings.select("limit", flag="max_p99_ms", broken=True):
            return Headline("bad", f"Too slow: attackers add little, but p99 reaches {worst}.")
        if not self.attacked["hostile_share"]:
            return Headline("mixed", "Untested: the flags describe no attacker.")
        holds, refused = f"Holds: p99 is at most {worst}", self.attacked["refused_benign"] or 0
        if refused < _FEW_REFUSALS:
            return Headline("good", f"{holds} against every attacker that we tried.")
        return Headline("mixed", f"{holds}, but up to {refused:.0%} of offloads are refused.")

    @property
    def cards(self) -> list[Answer]:
        return [self._exposure(), self._saturation(), self._remedy(), self._cost()]

    def _exposure(self) -> Answer:
        clean, picked, perturbed = (
            self.findings.one("screen", attack=name)["offloaded"]
            for name in ("none", "aware_selection", "aware_pgd")
        )
        return Answer(
            "How exposed is the pipeline?",
            f"{_p99(self.calm)} → {_p99(self.attacked)} ms",
            f"Benign users' p99 latency, before and under attack. {clean:.0%} of ordinary images "
            f"go to the cloud. An attacker sends {perturbed:.0%} there by changing pixels "
            f"slightly, or {picked:.0%} just by picking its images.",
        )

    def _saturation(self) -> Answer:
        load, share = self.load, self.load["saturating_share"]
        busy = load["benign_offload"] * load["requests_per_s"] / load["throughput_per_s"]
        figure = "Not at this traffic" if share is None else f"At {share:.0%} attackers"
        detail = f"With no attacker, {load['requests_per_s']:,g} requests a second load the cloud "
        detail += f"to {busy:.0%}."
        if share:
            detail += f" It is full once {share:.0%} of those are hostile."
        if extra_per_s := load["saturating_requests_per_s"]:
            detail += f" Adding {float(f'{extra_per_s:.3g}'):,g} hostile ones a second fills it."
        return Answer("When does the queue saturate?", "Already" if share == 0 else figure, detail)

    def _remedy(self) -> Answer:
        question, choice = "What should you deploy?", self.choice
        screen, controlled = joint.DEFENCES[choice["defence"]]
        attacked = self._with(choice["defence"])[1]
        meets = joint.slowness(attacked) <= self.target_ms
        result = (
            f"Under attack p99 is {_p99(attacked)} ms, "
            f"{'within' if meets else 'still over'} the target of {self.target_ms:,g} ms."
        )
        title, rules = _SCREENS[screen]
        sentences, flags = [rules, result], []
        if controlled:
            names = [field.name for field in dataclasses.fields(PolicyConfig)]
            settings = PolicyConfig(**{name: choice[name] for name in names if name in choice})
            sentences.insert(1, describe(settings.policy, settings))
            title = f"{title} and admission control" if title else "Admission control"
            flags = choice["flags"].split()
        if choice["defence"] == "admission":
            alone = self._with("detector_local")[1]
            sentences.append(f"The detector alone gives {_p99(alone)} ms.")
        if self.overloaded or not (title or meets):
            sentences.insert(0, "Until you have one:" if title else "No defence helps.")
            title = "A faster cloud"
        return Answer(question, title or "No defence", " ".join(filter(None, sentences)), flags)

    def _cost(self) -> Answer:
        calm, attacked = self._with(self.choice["defence"])

        def points_lost(row: Row, words: str) -> str:
            lost = row["accuracy_lost"]
            return "" if lost is None else words.format(100 * lost)

        return Answer(
            "What does that cost?",
            f"{text(attacked['refused_benign'], '.1%')} refused",
            "Under attack, that share of benign offloads gets the edge's answer instead"
            f"{points_lost(attacked, ', and accuracy falls by {:z.1f} points')}. "
            f"With no attacker: {text(calm['refused_benign'], '.1%')}"
            f"{points_lost(calm, ' and {:z.1f} points')}. Attackers still get "
            f"{text(attacked['attacker_share'], '.0%')} of the cloud, and raise device energy from "
            f"{calm['energy_mj']:,.1f} to {attacked['energy_mj']:,.1f} mJ a request.",
        )

    def _with(self, defence: str) -> list[Row]:
        """Its rows with no attacker, and with the aware one."""
        return [self.findings.one("joint", defence=defence, attack=a) for a in ("none", "aware")]


def _p99(row: Row) -> str:
    return text(row["p99_benign_ms"], ",.0f")
