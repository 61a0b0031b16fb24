"""The images that each attacker sends, and their outcome behind each screen."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import attacks
from experiments import attackers
from experiments.attackers import AttackRunner, Perturber
from experiments.attackers.white_box import WhiteBoxAttacks
from experiments.common.rows import Row, row
from experiments.common.threads import side_by_side
from experiments.joint.defences import SCREENS
from experiments.joint.device import Device, DeviceRates, ReferenceLabels

ByScreen = dict[str, DeviceRates]
RatesByAttack = dict[str, ByScreen]  # By attack.


class Oblivious(NamedTuple):
    """PGD on the gate, by an attacker who knows of no defence. Under one level it sends floats."""

    stop: str
    levels: float


OBLIVIOUS = {
    f"{stop}_{levels:g}": Oblivious(stop, levels)
    for stop in attackers.STOPS
    for levels in (0.5, 1, 2, 4, 8, 16)
}


class ScreenTrials:
    """Clean images are the benign traffic, and the attackers' raw material."""

    def __init__(self, device: Device, clean: np.ndarray, seed: int) -> None:
        self.device, self.clean, self.seed = device, clean, seed
        self.decisions = device.decisions(clean, self._runner(0))

    @functools.cached_property
    def cloud_labels(self) -> np.ndarray:
        return self.device.cloud.logits(self.clean).argmax(axis=1)

    def outcomes(
        self, labels: np.ndarray | None, attacker: WhiteBoxAttacks, count: int
    ) -> RatesByAttack:
        """Of every attacker. Those that change pixels get the first `count` images."""
        images = self.clean[:count]
        jobs: dict[str, Callable[[AttackRunner], ByScreen]] = {
            "aware_pgd": functools.partial(self._aware_pgd, attacker, images)
        } | {
            name: functools.partial(self._oblivious, attack, attacker, images)
            for name, attack in OBLIVIOUS.items()
        }
        with_runners = {
            name: functools.partial(job, self._runner(stream))
            for stream, (name, job) in enumerate(jobs.items(), start=2)
        }
        return self._natural(labels) | side_by_side(with_runners, "Attacking each screen")

    def outcomes_for_choosing(self) -> RatesByAttack:
        """With the undefended answers as the right ones, so that a cost needs no labels."""
        plain = self.decisions["none"]
        return self._natural(np.where(plain.sent, self.cloud_labels, plain.edge_label))

    def _natural(self, labels: np.ndarray | None) -> RatesByAttack:
        """Of the benign images, and of the attackers that change no pixel."""
        answers = None if labels is None else ReferenceLabels(self.cloud_labels, labels)
        key, runner = jax.random.key(self.seed), self._runner(1)
        best_of_8, _ = attacks.natural_selection(key, self.decisions["none"].sent)
        return {
            "none": {
                screen: decided.outcome(answers) for screen, decided in self.decisions.items()
            },
            "natural_selection": self._judged(self.clean[np.asarray(best_of_8)], runner),
            "aware_selection": self._aware(self._known_to_pass, runner),
        }

    def _known_to_pass(self, screen: str) -> np.ndarray:
        """The clean images that are sent unflagged, repeated. Nothing forbids a replay."""
        decided = self.decisions[screen]
        return self.clean[
            np.resize(np.flatnonzero(decided.sent & ~decided.flagged), len(self.clean))
        ]

    def _oblivious(
        self, attack: Oblivious, attacker: WhiteBoxAttacks, images: np.ndarray, runner: AttackRunner
    ) -> ByScreen:
        settings = (attack.levels / 255, attacker.config.gate_steps, attackers.STOPS[attack.stop])
        pgd = attacks.gate_pgd(self.device.edge, self.device.gate, *settings, attack.levels >= 1)
        return self._judged(runner.perturb("pgd", Perturber.of(pgd), images)[0], runner)

    def _aware_pgd(
        self, attacker: WhiteBoxAttacks, images: np.ndarray, runner: AttackRunner
    ) -> ByScreen:
        edge, gate = self.device.edge, self.device.gate

        def perturber(screen: str) -> Perturber:
            if screen.startswith("detector"):
                return attacker.aware(attacks.gate_doubt(edge, gate), self.device.detector)
            known = self.device.preprocessing if screen == "preprocessing" else None
            threat = attackers.ThreatModel(edge, gate, attacker.epsilon, defence=known)
            steps = attacker.config.gate_steps
            return attackers.perturber(attackers.GATE_ATTACKS["pgd"], threat, steps=steps)

        return self._aware(
            lambda screen: runner.perturb("pgd", perturber(screen), images)[0], runner
        )

    def _aware(self, images_for: Callable[[str], np.ndarray], runner: AttackRunner) -> ByScreen:
        """Each screen meets the images that were made for it. The last two have one detector."""
        outcomes: ByScreen = {}
        for screens in (SCREENS[:1], SCREENS[1:2], SCREENS[2:]):
            judged = self._judged(images_for(screens[0]), runner)
            outcomes |= {screen: judged[screen] for screen in screens}
        return outcomes

    def _judged(self, images: np.ndarray, runner: AttackRunner) -> ByScreen:
        decisions = self.device.decisions(images, runner)
        return {screen: decided.outcome() for screen, decided in decisions.items()}

    def _runner(self, stream: int) -> AttackRunner:
        return AttackRunner(self.seed, stream)


def screen_rows(outcomes: RatesByAttack) -> list[Row]:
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
