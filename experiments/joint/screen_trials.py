"""The images that each attacker sends, and what the device does with them behind each screen."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import attacks
from experiments import attackers
from experiments.attackers import AttackRunner, Perturber
from experiments.attackers.white_box import WhiteBoxAttacks
from experiments.cloud.matchups import DeviceRates
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.threads import map_on_threads, threads_for_large_jobs
from experiments.detectors.any_kind import suspicion_of
from experiments.joint.defences import SCREENS
from experiments.joint.device import Device, ReferenceLabels

RatesByScreen = dict[str, DeviceRates]
RatesByAttack = dict[str, RatesByScreen]  # The attack `none` is the benign traffic.


class Oblivious(NamedTuple):
    """PGD on the gate, by an attacker who knows of no defence. Under one level it sends floats."""

    stop: str
    levels: float  # The budget, of 255.


OBLIVIOUS = {
    f"{stop}_{levels:g}": Oblivious(stop, levels)
    for stop in attackers.STOPS
    for levels in (0.5, 1, 2, 4, 8, 16)
}


class ScreenTrials:
    """Measures a device's rates on `clean` images, and on what each attacker makes of them."""

    def __init__(self, device: Device, clean: np.ndarray, seed: int) -> None:
        self.device, self.clean, self.seed = device, clean, seed
        self._decisions = device.decisions(clean, AttackRunner(seed, stream=0))

    def rates(
        self,
        labels: np.ndarray | None,
        pgd: WhiteBoxAttacks,
        count: int,
        past_detector: np.ndarray | None = None,
    ) -> RatesByAttack:
        """The rates under every attacker. Those that change pixels get the first `count` images.

        `past_detector` is what `pgd.aware` made of those for the gate, if it has been run.
        """
        images, names = self.clean[:count], ["aware_pgd", *OBLIVIOUS]

        def attacked(name: str) -> RatesByScreen:
            runner = AttackRunner(self.seed, stream=2 + names.index(name))
            if name == "aware_pgd":
                return self._aware_pgd(pgd, images, past_detector, runner)
            return self._oblivious(OBLIVIOUS[name], pgd, images, runner)

        natural = self._natural(labels)
        # Side by side, one attack compiles while another computes.
        running = map_on_threads(attacked, names, threads_for_large_jobs())
        finished = terminal.track(running, "Attacking each screen", len(names))
        return natural | dict(zip(names, finished, strict=True))

    def rates_for_choosing(self) -> RatesByAttack:
        """The rates under the attackers that change no pixel, with undefended answers as right.

        A defence's cost is then the share of answers that it changes, which needs no labels.
        """
        plain = self._decisions["none"]
        return self._natural(np.where(plain.sent, self._cloud_labels, plain.edge_label))

    @functools.cached_property
    def _cloud_labels(self) -> np.ndarray:
        return self.device.cloud.logits(self.clean).argmax(axis=1)

    def _natural(self, labels: np.ndarray | None) -> RatesByAttack:
        """For the benign images, and for the attackers that only pick among them."""
        reference = None if labels is None else ReferenceLabels(self._cloud_labels, labels)
        key, runner = jax.random.key(self.seed), AttackRunner(self.seed, stream=1)
        best_of_8, _ = attacks.natural_selection(key, self._decisions["none"].sent)
        return {
            "none": {screen: each.rates(reference) for screen, each in self._decisions.items()},
            "natural_selection": self._judged(self.clean[np.asarray(best_of_8)], runner),
            "aware_selection": self._aware(self._known_to_pass, runner),
        }

    def _known_to_pass(self, screen: str) -> np.ndarray:
        """The clean images that are sent unflagged, repeated. Nothing forbids a replay."""
        decided = self._decisions[screen]
        passing = attacks.won("offload", offloaded=decided.sent, flagged=decided.flagged)
        return self.clean[np.resize(np.flatnonzero(passing), len(self.clean))]

    def _oblivious(
        self, attack: Oblivious, pgd: WhiteBoxAttacks, images: np.ndarray, runner: AttackRunner
    ) -> RatesByScreen:
        settings = (attack.levels / 255, pgd.gate_steps, attackers.STOPS[attack.stop])
        recipe = attacks.gate_pgd(self.device.edge, self.device.gate, *settings, attack.levels >= 1)
        return self._judged(runner.perturb("pgd", Perturber.of(recipe), images)[0], runner)

    def _aware_pgd(
        self,
        pgd: WhiteBoxAttacks,
        images: np.ndarray,
        past_detector: np.ndarray | None,
        runner: AttackRunner,
    ) -> RatesByScreen:
        edge, gate = self.device.edge, self.device.gate

        def made_for(screen: str) -> np.ndarray:
            if screen.startswith("detector"):
                if past_detector is not None:
                    return past_detector
                perturber = pgd.aware(edge, gate, suspicion_of(self.device.detector))
            else:
                known = self.device.preprocessing if screen == "preprocessing" else None
                threat = attackers.ThreatModel(edge, gate, pgd.epsilon, defence=known)
                entry = attackers.GATE_ATTACKS["pgd"]
                perturber = attackers.perturber(entry, threat, steps=pgd.gate_steps)
            return runner.perturb("pgd", perturber, images)[0]

        return self._aware(made_for, runner)

    def _aware(self, made_for: Callable[[str], np.ndarray], runner: AttackRunner) -> RatesByScreen:
        """Each screen meets the images that were made for it. The last two have one detector."""
        rates: RatesByScreen = {}
        for screens in (SCREENS[:1], SCREENS[1:2], SCREENS[2:]):
            judged = self._judged(made_for(screens[0]), runner)
            rates |= {screen: judged[screen] for screen in screens}
        return rates

    def _judged(self, images: np.ndarray, runner: AttackRunner) -> RatesByScreen:
        decisions = self.device.decisions(images, runner)
        return {screen: each.rates() for screen, each in decisions.items()}


def screen_rows(rates: RatesByAttack) -> list[Row]:
    """For each attack, the share of its images that each screen lets through to the cloud."""
    rows = []
    for attack in sorted(rates, key=lambda name: name.startswith("aware")):
        by_screen = rates[attack]
        rows.append(row(attack=attack, offloaded=by_screen["none"].sent))
        if len(by_screen) > 1:  # Saved scores show nothing of the other screens.
            rows[-1] |= row(
                offloaded_after_preprocessing=by_screen["preprocessing"].sent,
                flagged=by_screen["detector_local"].flagged,
                passed_and_offloaded=by_screen["detector_local"].sent,
            )
    return rows
