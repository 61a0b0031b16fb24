"""The images that each attacker sends, and their outcome behind each screen."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import attacks
from experiments import attackers
from experiments.attackers import Plan, Sender
from experiments.joint.defences import SCREENS
from experiments.joint.device import Answers, Device, Outcome
from experiments.parallel import side_by_side
from experiments.stages.attacking import Attacker
from experiments.storage.results import Row, row

ByScreen = dict[str, Outcome]
Outcomes = dict[str, ByScreen]  # By attack.


class Oblivious(NamedTuple):
    """PGD on the gate, by an attacker who knows of no defence. Under one level it sends floats."""

    stop: str
    levels: float


OBLIVIOUS = {
    f"{stop}_{levels:g}": Oblivious(stop, levels)
    for stop in attackers.STOPS
    for levels in (0.5, 1, 2, 4, 8, 16)
}


class Images:
    """Clean images are the benign traffic, and the attackers' raw material."""

    def __init__(self, device: Device, clean: np.ndarray, seed: int) -> None:
        self.device, self.clean, self.seed = device, clean, seed
        self.fates = device.fates(clean, self._sender(0))

    @functools.cached_property
    def cloud_labels(self) -> np.ndarray:
        return self.device.cloud.logits(self.clean).argmax(axis=1)

    def outcomes(self, labels: np.ndarray | None, attacker: Attacker, count: int) -> Outcomes:
        """Of every attacker. Those that change pixels get the first `count` images."""
        images = self.clean[:count]
        jobs: dict[str, Callable[[Sender], ByScreen]] = {
            "aware_pgd": functools.partial(self._aware_pgd, attacker, images)
        } | {
            name: functools.partial(self._oblivious, attack, attacker, images)
            for name, attack in OBLIVIOUS.items()
        }
        with_senders = {
            name: functools.partial(job, self._sender(stream))
            for stream, (name, job) in enumerate(jobs.items(), start=2)
        }
        return self._natural(labels) | side_by_side(with_senders, "Attacking each screen")

    def outcomes_for_choosing(self) -> Outcomes:
        """With the undefended answers as the right ones, so that a cost needs no labels."""
        plain = self.fates["none"]
        return self._natural(np.where(plain.sent, self.cloud_labels, plain.edge_label))

    def _natural(self, labels: np.ndarray | None) -> Outcomes:
        """Of the benign images, and of the attackers that change no pixel."""
        answers = None if labels is None else Answers(self.cloud_labels, labels)
        key, sender = jax.random.key(self.seed), self._sender(1)
        best_of_8, _ = attacks.natural_selection(key, self.fates["none"].sent)
        return {
            "none": {screen: fate.outcome(answers) for screen, fate in self.fates.items()},
            "natural_selection": self._judged(self.clean[np.asarray(best_of_8)], sender),
            "aware_selection": self._aware(self._known_to_pass, sender),
        }

    def _known_to_pass(self, screen: str) -> np.ndarray:
        """The clean images that are sent unflagged, repeated. Nothing forbids a replay."""
        fate = self.fates[screen]
        return self.clean[np.resize(np.flatnonzero(fate.sent & ~fate.flagged), len(self.clean))]

    def _oblivious(
        self, attack: Oblivious, attacker: Attacker, images: np.ndarray, sender: Sender
    ) -> ByScreen:
        settings = (attack.levels / 255, attacker.config.gate_steps, attackers.STOPS[attack.stop])
        pgd = attacks.gate_pgd(self.device.edge, self.device.gate, *settings, attack.levels >= 1)
        return self._judged(sender.perturb("pgd", Plan.of(pgd), images)[0], sender)

    def _aware_pgd(self, attacker: Attacker, images: np.ndarray, sender: Sender) -> ByScreen:
        edge, gate = self.device.edge, self.device.gate

        def plan(screen: str) -> Plan:
            if screen.startswith("detector"):
                return attacker.aware_plan(attacks.gate_doubt(edge, gate), self.device.detector)
            known = self.device.preprocessing if screen == "preprocessing" else None
            threat = attackers.Threat(edge, gate, attacker.epsilon, defence=known)
            steps = attacker.config.gate_steps
            return attackers.plan(attackers.GATE_ATTACKS["pgd"], threat, steps=steps)

        return self._aware(lambda screen: sender.perturb("pgd", plan(screen), images)[0], sender)

    def _aware(self, images_for: Callable[[str], np.ndarray], sender: Sender) -> ByScreen:
        """Each screen meets the images that were made for it. The last two have one detector."""
        outcomes: ByScreen = {}
        for screens in (SCREENS[:1], SCREENS[1:2], SCREENS[2:]):
            judged = self._judged(images_for(screens[0]), sender)
            outcomes |= {screen: judged[screen] for screen in screens}
        return outcomes

    def _judged(self, images: np.ndarray, sender: Sender) -> ByScreen:
        fates = self.device.fates(images, sender)
        return {screen: fate.outcome() for screen, fate in fates.items()}

    def _sender(self, stream: int) -> Sender:
        return Sender(self.seed, stream)


def screen_rows(outcomes: Outcomes) -> list[Row]:
    """For each attack, the share of its images that each screen lets through to the cloud."""
    return [
        row(
            attack=attack,
            offloaded=outcomes[attack]["none"].sent,
            offloaded_after_preprocessing=outcomes[attack]["preprocessing"].sent,
            flagged=outcomes[attack]["detector_local"].flagged,
            passed_and_offloaded=outcomes[attack]["detector_local"].sent,
        )
        for attack in sorted(outcomes, key=lambda name: name.startswith("aware"))
    ]
