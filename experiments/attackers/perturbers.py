"""Turns a catalogue's entry into a function from clean images to attacked ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import attacks
from experiments.attackers.catalogue import Entry
from experiments.common.batching import to_float

_EOT_DRAWS = 8


class ThreatModel(NamedTuple):
    """What an attacker is up against, and what it has."""

    model: attacks.Model
    gate: attacks.Gate | None  # Without one, the label is attacked.
    epsilon: float
    eight_bit: bool = True
    defence: attacks.Defence | None = None  # One that the attacker knows of.
    surrogate: tuple[attacks.Model, attacks.Gate | None] | None = None
    perturbation: np.ndarray | None = None  # A universal one.


class Perturber(NamedTuple):
    """An attack that is ready to run on batches, with the facts that its rows report."""

    perturb: Callable[[Array, Any, Any], attacks.Attacked]  # (key, images, labels)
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
    """Builds a catalogue's attack against `threat`. `options` go to the entry's recipe."""

    def unqueried(key: Array, images: Array, labels: Array | None) -> attacks.Attacked:
        if threat.perturbation is None or entry.knowledge == "none":
            sent = entry.recipe(key, images, threat.epsilon, threat.eight_bit)
        else:
            sent = attacks.apply_universal(threat.perturbation, images)
        return attacks.Attacked(sent, jnp.zeros(len(images), int))

    if entry.knowledge in ("none", "universal"):
        return Perturber(unqueried, threat.eight_bit)
    if entry.knowledge == "surrogate":
        assert threat.surrogate is not None
        at_home = threat._replace(model=threat.surrogate[0], gate=threat.surrogate[1])
        return Perturber.of(_attack(entry, at_home, options), query_cost=0)
    return Perturber.of(_attack(entry, threat, options), eot_draws(threat.defence, entry.knowledge))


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


def _attack(
    entry: Entry, threat: ThreatModel, options: dict[str, Any]
) -> attacks.Attack | attacks.Chain:
    victim = (threat.model,) if threat.gate is None else (threat.model, threat.gate)
    attack = entry.recipe(*victim, threat.epsilon, eight_bit=threat.eight_bit, **options)
    if threat.defence is None:
        return attack
    draws = eot_draws(threat.defence, entry.knowledge)
    # With one draw, a guess is submitted as soon as it is seen to work.
    return attacks.adaptive(attack, threat.defence._replace(random=draws > 1), draws)
