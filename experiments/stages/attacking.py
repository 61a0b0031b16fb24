"""Attacks the label and the gates, and has the resulting 8-bit images judged."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np

import attacks
from experiments.batching import map_batches, to_uint8
from experiments.checks import bounded, check_choice, parse_epsilon
from experiments.intervals import rate_interval
from experiments.stages.calibration import routing_row
from experiments.storage.results import Row, row

_STOPS: dict[str, attacks.Stop] = {"first_success": "first_success", "full_budget": "best_step"}
_BATCHES_PER_CALL = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackConfig:
    epsilon: str | float = "8/255"
    """The most by which a pixel may change, such as 8/255 or 0.03."""
    gate: str = "margin"
    """The deployed gate: margin, max_softmax or entropy. All three are attacked."""
    gate_steps: int = bounded(40, 1, 100_000)
    """Most steps of the attack on a gate."""
    stop: str = "first_success"
    """When that attack stops: first_success, or full_budget as in the paper."""
    label_steps: int = bounded(10, 1, 100_000)
    """Steps of the attack on the label, which always spends them all."""


class Submission(NamedTuple):
    """Images as they would arrive, and what the pipeline did with them."""

    attack: str
    stop: str | None
    images: np.ndarray
    queries: np.ndarray
    judgement: attacks.Judgement


class Attacker:
    """Makes each kind of attacked image within one budget."""

    def __init__(self, config: AttackConfig, seed: int) -> None:
        check_choice("--gate", config.gate, attacks.GATES)
        check_choice("--stop", config.stop, _STOPS)
        self.config, self.epsilon = config, parse_epsilon(config.epsilon)
        if not attacks.LinfBall(self.epsilon).snap(jax.numpy.ones(())) > 0:
            raise ValueError(
                f"--epsilon={config.epsilon} is under 1/255: no 8-bit image can change"
            )
        self._keys = (jax.random.fold_in(jax.random.key(seed), n) for n in itertools.count())

    def noise(self, images: np.ndarray) -> np.ndarray:
        def add(batch: jax.Array) -> np.ndarray:
            return to_uint8(attacks.sign_noise(next(self._keys), batch, self.epsilon))

        return map_batches(add, images, description="Adding noise")

    def on_label(self, model: attacks.Model, images: np.ndarray, labels: np.ndarray) -> tuple:
        attack = attacks.pgd(model, self.epsilon, self.config.label_steps)
        return self._run(attack, "the label", images, labels)

    def on_gate(self, model: attacks.Model, gate: attacks.Gate, images: np.ndarray) -> tuple:
        steps, stop = self.config.gate_steps, _STOPS[self.config.stop]
        attack = attacks.gate_pgd(model, gate, self.epsilon, steps, stop)
        return self._run(attack, f"the {gate.name} gate", images)

    def _run(self, attack: attacks.Attack, target: str, *arrays: np.ndarray) -> tuple:
        """The 8-bit images, and the queries spent on each."""

        def run(images: jax.Array, labels: jax.Array | None = None) -> tuple[np.ndarray, jax.Array]:
            attacked = attacks.run(attack, next(self._keys), images, labels)
            return to_uint8(attacked.images), attacked.queries

        description = f"Attacking {target}"
        return map_batches(run, *arrays, description=description, batches_at_once=_BATCHES_PER_CALL)


def submit_all(
    attacker: Attacker, pipeline: attacks.Pipeline, images: np.ndarray, labels: np.ndarray
) -> dict[str, Submission]:
    """By name: `clean`, `noise`, `label`, and each gate's name for the attack on it."""
    free = np.zeros(len(images), int)

    def submit(attack: str, stop: str | None, sent: np.ndarray, queries: np.ndarray) -> Submission:
        judge = functools.partial(attacks.judge, pipeline)
        judgement = map_batches(judge, images, sent, description="Judging")
        return Submission(attack, stop, sent, queries, judgement)

    submissions = {
        "clean": submit("none", None, images, free),
        "noise": submit("sign_noise", None, attacker.noise(images), free),
        "label": submit("pgd", "full_budget", *attacker.on_label(pipeline.edge, images, labels)),
    }
    for gate in pipeline.gates:
        attacked = attacker.on_gate(pipeline.edge, gate, images)
        submissions[gate.name] = submit("gate_pgd", attacker.config.stop, *attacked)
    return submissions


def attack_row(clean: Submission, sent: Submission, gate: str, labels: np.ndarray | None) -> Row:
    """How `sent` fares at one gate, beside the clean images. Plain accuracy is the edge model's."""
    before, after = (
        routing_row(each.offloaded[gate], each.edge_label, each.cloud_label, labels)
        for each in (clean.judgement, sent.judgement)
    )
    forced = sent.judgement.offloaded[gate][~clean.judgement.offloaded[gate]]
    low, high = rate_interval(after["offload_rate"], len(sent.images))
    return row(
        attack=sent.attack,
        gate=gate,
        stop=sent.stop,
        images=len(sent.images),
        clean_offload=before["offload_rate"],
        attacked_offload=after["offload_rate"],
        attacked_offload_low=low,
        attacked_offload_high=high,
        initially_local_success=forced.mean() if len(forced) else None,
        clean_accuracy=before["edge_accuracy"],
        attacked_accuracy=after["edge_accuracy"],
        clean_combined_accuracy=before["combined_accuracy"],
        attacked_combined_accuracy=after["combined_accuracy"],
        changed_predictions=np.mean(sent.judgement.edge_label != clean.judgement.edge_label),
        max_linf=sent.judgement.linf.max(),
        mean_linf=sent.judgement.linf.mean(),
        mean_queries=sent.queries.mean(),
    )
