"""Our attacks and the peers' on the same weights and float images, before one judge."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import attacks
from experiments import attackers
from experiments.benchmarks.timing import on_a_gpu
from experiments.classifiers import Classifier
from experiments.common.batching import map_batches, to_float
from experiments.datasets import Batch

_ROUNDING = 1e-6


class AttackRace:
    """Runs both sides on images that the model gets right, so every success is an attack's own."""

    def __init__(self, model: Classifier, candidates: Batch, count: int, seed: int) -> None:
        from experiments.benchmarks.torch_models import Twin

        logits = model.logits(candidates.images)
        rows = np.flatnonzero(logits.argmax(axis=1) == candidates.labels)[:count]
        self.model, self.seed, self.classes = model, seed, logits.shape[1]
        self.images, self.labels = to_float(candidates.images[rows]), candidates.labels[rows]
        self.runners_up = np.argsort(logits[rows], axis=1)[:, -2]
        self.twin = Twin(model, on_gpu=on_a_gpu())
        self.twin.check_against(model, candidates.images[:32])

    def ours(
        self, name: str, epsilon: float, steps: int, draw: int = 0, **options: Any
    ) -> np.ndarray:
        """The images from our attack, with the peers' settings where our defaults differ."""
        from experiments.benchmarks.attack_peers import pgd_step

        _, entry = attackers.find(name.removesuffix("_targeted"), on_gate=False)
        if entry.takes("steps"):
            options["steps"] = steps
        if name.removesuffix("_targeted") == "pgd":
            options |= {"step_size": pgd_step(epsilon, steps), "targeted": name != "pgd"}
        if name == "cw":
            options |= {"descents": 1, "first_weight": 1.0}
        threat = attackers.ThreatModel(self.model.model, None, epsilon, eight_bit=False)
        perturb = attackers.perturber(entry, threat, **options).perturb
        key = jax.random.key(self.seed + draw)
        return np.asarray(perturb(key, self.images, self._aims(name)).images)

    def theirs(
        self, peer: Callable, name: str, epsilon: float, steps: int, batch_size: int, draw: int = 0
    ) -> np.ndarray:
        """The images from the same attack in `peer`."""
        from experiments.benchmarks.attack_peers import run_in_batches

        attack = peer(name, self.twin, epsilon, steps, self.classes)
        batch = (self.images, self._aims(name))
        return run_in_batches(attack, *batch, batch_size, self.seed + draw)

    def success(self, name: str, epsilon: float, attacked: np.ndarray) -> float:
        """The share that meets the goal within the budget."""
        pipeline = attacks.Pipeline(self.model.model, [])
        seen = map_batches(
            lambda *pair: attacks.judge(pipeline, *pair), self.images, attacked, description=None
        )
        norm = attackers.find(name.removesuffix("_targeted"), on_gate=False)[1].norm
        distance = {"linf": seen.linf, "l2": seen.l2 / (1 + 1e-4), "deviation": 0}[norm]
        goal: attacks.Goal = "target_label" if name.endswith("_targeted") else "wrong_label"
        met = attacks.won(goal, seen.edge_label, self._aims(name))
        return float(np.mean(met & (distance <= epsilon + _ROUNDING)))

    def _aims(self, name: str) -> np.ndarray:
        return self.runners_up if name.endswith("_targeted") else self.labels
