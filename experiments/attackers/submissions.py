"""Sends images through an attack, and has them judged as they would arrive."""

import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

import attacks
import threefry
from experiments.attackers.perturbers import Perturber
from experiments.common.batching import map_batches, to_uint8

BATCHES_PER_CALL = 10  # The engine divides a call's images by itself.


class Submission(NamedTuple):
    """Images as they would arrive, and what the pipeline did with them."""

    attack: str
    stop: str | None
    images: np.ndarray  # 8-bit or float.
    queries: np.ndarray
    judgement: attacks.Judgement

    def won(
        self,
        goal: attacks.Goal,
        gate: str,
        labels: Any = None,
        flagged: Any = None,
    ) -> np.ndarray:
        """`attacks.won` for these images, at the gate of that name."""
        judged = self.judgement
        return attacks.won(goal, judged.edge_label, labels, judged.offloaded[gate], flagged)


class AttackRunner:
    """Runs attacks and judges their images, in batches, each with a random key of its own.

    The keys follow from `seed`, `stream` and the order of the calls, so a runner is never shared.
    """

    def __init__(self, seed: int, stream: int = 0, quiet: bool = False) -> None:
        root = threefry.fold_in(jax.random.key(seed), stream)
        self._keys = (threefry.fold_in(root, n) for n in itertools.count())
        self._quiet = quiet

    def perturb(
        self, name: str, perturber: Perturber, images: np.ndarray, labels: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The attacked images, and the queries spent on each."""

        def run(batch: jax.Array, labels: jax.Array | None = None) -> tuple:
            sent, queries = perturber.perturb(next(self._keys), batch, labels)
            return to_uint8(sent) if perturber.eight_bit else sent, queries

        arrays = (images,) if labels is None else (images, labels)
        description = None if self._quiet else f"Attacking with {name}"
        return map_batches(run, *arrays, description=description, batches_at_once=BATCHES_PER_CALL)

    def judge(
        self, pipeline: attacks.Pipeline, clean: np.ndarray, sent: np.ndarray
    ) -> attacks.Judgement:
        """`attacks.judge` for any number of images."""

        def judge(clean: jax.Array, sent: jax.Array) -> attacks.Judgement:
            return attacks.judge(pipeline, clean, sent, next(self._keys))

        return map_batches(judge, clean, sent, description=None if self._quiet else "Judging")

    def submit(
        self,
        name: str,
        perturber: Perturber,
        pipeline: attacks.Pipeline,
        images: np.ndarray,
        labels: np.ndarray | None = None,
    ) -> Submission:
        """Attacks `images`, and has `pipeline` judge what the attack made of them."""
        sent, queries = self.perturb(name, perturber, images, labels)
        return Submission(name, perturber.stop, sent, queries, self.judge(pipeline, images, sent))

    def clean(self, pipeline: attacks.Pipeline, images: np.ndarray) -> Submission:
        """Has `pipeline` judge `images` as they are."""
        judgement = self.judge(pipeline, images, images)
        return Submission("none", None, images, np.zeros(len(images), int), judgement)


def select_natural(
    clean: Submission, gate: str, seed: int, candidates: int = 8
) -> tuple[np.ndarray, Submission]:
    """Replaces each clean image with the first of up to `candidates` that `gate` offloads.

    It returns the rows of the images that were sent, and their submission.
    """
    offloaded = clean.judgement.offloaded[gate]
    rows, queries = jax.device_get(
        attacks.natural_selection(jax.random.key(seed), offloaded, candidates)
    )
    images, judgement = jax.tree.map(lambda x: x[rows], (clean.images, clean.judgement))
    return rows, Submission("natural_selection", "first_success", images, queries, judgement)
