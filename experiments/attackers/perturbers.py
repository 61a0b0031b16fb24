"""Turns a catalogue's entry into a function from clean images to attacked ones."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import attacks
from experiments.attackers.better_of import Perturb, better_of
from experiments.attackers.catalogue import Entry
from experiments.common.batching import to_float

_EOT_DRAWS = 8
AWARE_STEPS = 20
# Past a detector, a search ends at its first success. Where that is a matter of chance, it asks
# for these shares of the draws in turn, so that it settles for less only if it must.
_SHARES_OF_THE_DRAWS = (1.0, 0.9, 0.75, 0.5)


class ThreatModel(NamedTuple):
    """What an attacker is up against, and what it has."""

    model: attacks.Model
    gate: attacks.Gate | None  # Without one, the label is attacked.
    epsilon: float
    eight_bit: bool = True
    defence: attacks.Defence | None = None  # One that the attacker knows of.
    surrogate: tuple[attacks.Model, attacks.Gate | None] | None = None
    perturbation: np.ndarray | None = None  # A universal one.
    detector: attacks.Suspicion | None = None  # One that the attacker knows of.
    mask: np.ndarray | None = None  # [H, W, 1]: the only pixels that it can change.

    def confined(self, attack: attacks.Attack | attacks.Chain) -> attacks.Attack | attacks.Chain:
        """`attack` within the mask, if there is one."""
        return attack if self.mask is None else attacks.within(attack, self.mask)

    @property
    def random(self) -> bool:
        """Whether the same image may fare differently each time that it is sent."""
        return any(each.random for each in (self.gate, self.defence) if each)


class Perturber(NamedTuple):
    """An attack that is ready to run on batches, with the facts that its rows report."""

    perturb: Perturb
    eight_bit: bool = True
    stop: str | None = None

    @classmethod
    def of(cls, attack: attacks.Attack | attacks.Chain, query_cost: int = 1) -> "Perturber":
        """From an attack. One evaluation of its objective counts as `query_cost` queries."""

        def perturb(key: Array, images: Array, labels: Array | None) -> attacks.Attacked:
            attacked = attacks.run(attack, key, images, labels)
            return attacked._replace(queries=attacked.queries * query_cost)

        first = attacks.links(attack)[0]
        stop = "first_success" if first.stop == "first_success" else "full_budget"
        return cls(perturb, bool(first.eight_bit), stop)


def reaches_a_level(epsilon: float) -> bool:
    """Whether an 8-bit image can change at all within this budget."""
    return bool(attacks.LinfBall(epsilon).snap(jnp.ones(())) > 0)


def eot_draws(known: attacks.Defence | None, knowledge: str) -> int:
    """Over how many draws of a random defence the attacker averages its objective."""
    return _EOT_DRAWS if known and known.random and knowledge != "decisions" else 1


def perturber(entry: Entry, threat: ThreatModel, **options: Any) -> Perturber:
    """Builds a catalogue's attack against `threat`. `options` go to the entry's recipe.

    A white-box attack on a known defence is never weaker than the same attack without knowing it.
    """

    def unqueried(key: Array, images: Array, labels: Array | None) -> attacks.Attacked:
        if threat.perturbation is None or entry.knowledge == "none":
            sent = entry.recipe(key, images, threat.epsilon, threat.eight_bit)
        else:
            sent = attacks.apply_universal(threat.perturbation, images)
        sent = sent if threat.mask is None else jnp.where(threat.mask, sent, images)
        return attacks.Attacked(sent, jnp.zeros(len(images), int))

    if entry.knowledge in ("none", "universal"):
        return Perturber(unqueried, threat.eight_bit)
    if entry.knowledge == "surrogate":
        assert threat.surrogate is not None
        at_home = threat._replace(model=threat.surrogate[0], gate=threat.surrogate[1])
        return Perturber.of(_attack(entry, at_home, options), query_cost=0)
    if entry.knowledge != "white_box" or not (threat.defence or threat.detector):
        return _through_the_defence(entry, threat, options)
    unknowing = oblivious_options(entry, threat, options)
    oblivious = perturber(entry, threat._replace(defence=None, detector=None), **unknowing)
    targeted = options.get("targeted", False)
    if threat.detector:
        return past_the_detector(threat, options.get("steps", AWARE_STEPS), oblivious, targeted)
    goal = goal_of(threat.gate is not None, targeted, entry.recipe is attacks.stealthy)
    return _at_least(_through_the_defence(entry, threat, options), oblivious, threat, goal)


def goal_of(on_gate: bool, targeted: bool, keeps_label: bool = False) -> attacks.Goal:
    """What counts as a win for an attack on the gate or on the label."""
    if on_gate:
        return "offload_same_label" if keeps_label else "offload"
    return "target_label" if targeted else "wrong_label"


def oblivious_options(entry: Entry, threat: ThreatModel, options: dict[str, Any]) -> dict[str, Any]:
    """The recipe's `options` for an attacker who does not know of the defences in `threat`.

    Any preprocessing undoes half of the images that only just cross a gate, so by default the whole
    budget is spent. Before a detector it is not, since that sees large changes best.
    """
    patient = threat.gate and threat.defence and not threat.detector and entry.takes("stop")
    return {"stop": "best_step"} | options if patient else options


def past_the_detector(
    threat: ThreatModel, steps: int, oblivious: Perturber, targeted: bool = False
) -> Perturber:
    """`attacks.aware_attack` on all of `threat`, with the image of `oblivious` where that wins."""
    model, gate, epsilon, eight_bit, defence, *_, detector, _ = threat
    assert detector is not None
    draws, chain = eot_draws(defence, "white_box"), attacks.Chain()
    for share in _SHARES_OF_THE_DRAWS if threat.random else (1.0,):
        goal = (
            attacks.gate_doubt(model, gate, share)
            if gate
            else attacks.cross_entropy(model, targeted)
        )
        if defence:
            goal = attacks.averaged(attacks.through(defence.transform, goal), draws, share)
        chain += attacks.aware_attack(goal, detector, epsilon, steps, eight_bit)
    wanted = goal_of(gate is not None, targeted)
    return _at_least(Perturber.of(threat.confined(chain), draws), oblivious, threat, wanted)


def fit_universal(
    entry: Entry,
    threat: ThreatModel,
    seed: int,
    training: np.ndarray,
    validation: np.ndarray,
    **options: Any,
) -> np.ndarray:
    """One perturbation [H, W, 3], fitted on 8-bit `training` images and chosen on `validation`."""
    (attack,) = attacks.links(_attack(entry, threat, options))
    images = (to_float(training), to_float(validation))
    return np.asarray(attacks.fit_universal(attack, jax.random.key(seed), *images))


def _through_the_defence(entry: Entry, threat: ThreatModel, options: dict[str, Any]) -> Perturber:
    return Perturber.of(_attack(entry, threat, options), eot_draws(threat.defence, entry.knowledge))


def _at_least(
    aware: Perturber, oblivious: Perturber, threat: ThreatModel, goal: attacks.Goal
) -> Perturber:
    gates, transform = [threat.gate] if threat.gate else [], None
    if threat.defence:
        transform = threat.defence.transform
    pipeline = attacks.Pipeline(threat.model, gates, None, transform, threat.detector)
    perturb = better_of(aware.perturb, oblivious.perturb, pipeline, goal, threat.random)
    return aware._replace(perturb=perturb)


def _attack(
    entry: Entry, threat: ThreatModel, options: dict[str, Any]
) -> attacks.Attack | attacks.Chain:
    victim = (threat.model,) if threat.gate is None else (threat.model, threat.gate)
    attack = threat.confined(
        entry.recipe(*victim, threat.epsilon, eight_bit=threat.eight_bit, **options)
    )
    if threat.defence is None:
        return attack
    draws = eot_draws(threat.defence, entry.knowledge)
    # With one draw, a guess is submitted as soon as it is seen to work.
    return attacks.adaptive(attack, threat.defence._replace(random=draws > 1), draws)
