"""An attacker who knows a defence tries its images on its own copy before it sends them.

It can also make the images of one who does not know the defence, so it never does worse.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

import attacks
import threefry
from experiments.common.batching import map_batches

Perturb = Callable[[Array, Any, Any], attacks.Attacked]
"""From (key, clean images, labels) to the attacked images."""

_DRAWS_OF_A_RANDOM_PIPELINE = 32


def better_of(
    aware: Perturb, oblivious: Perturb, pipeline: attacks.Pipeline, goal: attacks.Goal, random: bool
) -> Perturb:
    """The attack that sends each image from `aware`, unless that from `oblivious` wins more often.

    Args:
      aware: the attack through the defence.
      oblivious: the one that ignores it. It runs only if `aware` may lose some image.
      pipeline: the defended pipeline, with one gate or, for a goal on the label, none.
      goal: what counts as a win. With `offload_same_label`, the clean prediction is to be kept.
      random: whether the pipeline must be tried on many draws. Each one counts as a query.
    """
    draws = _DRAWS_OF_A_RANDOM_PIPELINE if random else 1

    def wins(key: Array, images: Array, labels: Any) -> np.ndarray:
        total = np.zeros(len(images), int)
        for each in threefry.split(key, draws):
            seen = _judged(pipeline, images, each)
            offloaded = next(iter(seen.offloaded.values()), None)
            total += np.asarray(attacks.won(goal, seen.edge_label, labels, offloaded, seen.flagged))
        return total

    def perturb(key: Array, clean: Array, labels: Any) -> attacks.Attacked:
        wanted, trial_key = labels, threefry.fold_in(key, np.iinfo(np.int32).max)
        if goal == "offload_same_label":
            wanted = _judged(attacks.Pipeline(pipeline.edge, []), clean, key).edge_label
        images, queries = jax.device_get(aware(key, clean, labels))
        won, queries = wins(trial_key, images, wanted), queries + draws
        if (unsure := won < draws).any():
            others, more = jax.device_get(oblivious(key, clean, labels))
            better = wins(trial_key, others, wanted) > won
            images = np.where(better[:, None, None, None], others, images)
            queries = queries + unsure * (more + draws)
        return attacks.Attacked(images, queries)

    return perturb


def _judged(pipeline: attacks.Pipeline, images: Array, key: Array) -> attacks.Judgement:
    def judge(batch: Array) -> attacks.Judgement:
        return attacks.judge(pipeline, batch, batch, key)

    return map_batches(judge, np.asarray(images), description=None)
