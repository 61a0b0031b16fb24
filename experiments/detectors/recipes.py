"""What a detector learns from, and for how long, for each kind of traffic."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import attacks
import qes
from experiments.common.batching import to_float
from experiments.datasets import Batch
from experiments.detectors import cameras, detection, edits, sources

# Of 32 images, those for PGD at half the budget, and for the other attacks. The rest get PGD.
_ROUND, _FAINT, _OTHERS = 32, slice(1, None, 5), (4, 14, 24)


class Lessons(NamedTuple):
    """Matching float crops of natural and attacked images, and a schedule for each layer."""

    natural: jax.Array
    adversarial: jax.Array
    schedules: Sequence[qes.Schedule]


def for_the_paper(
    shape: qes.Architecture, model: attacks.Model, batch: Batch, budgets: Sequence[float], seed: int
) -> Lessons:
    """The authors' attack at the largest budget. Algorithm 1 has its own schedule."""
    adversarial = detection.attacked_as_published(model, batch, seed, budgets[-1])
    return Lessons(*detection.training_pairs(batch.images, adversarial, seed), ())


def for_lossless(
    shape: qes.Architecture, model: attacks.Model, batch: Batch, budgets: Sequence[float], seed: int
) -> Lessons:
    """PGD at every budget, on images as they are."""
    adversarial = detection.attacked_for_training(model, batch, seed, budgets)
    pairs = detection.training_pairs(edits.partly_recompressed(batch.images), adversarial, seed)
    return Lessons(*pairs, qes.default_schedules(shape))


def for_cameras(
    shape: qes.Architecture, model: attacks.Model, batch: Batch, budgets: Sequence[float], seed: int
) -> Lessons:
    """Five attacks at the two largest budgets, on edited images that are mostly saved as JPEG."""
    kinds = {
        "pgd": attacks.pgd(model, budgets[-1]),
        "faint_pgd": attacks.pgd(model, budgets[-2:][0]),
        **cameras.other_attacks(model, budgets[-1]),
    }
    turns = np.zeros(_ROUND, int)
    turns[_FAINT], turns[list(_OTHERS)] = 1, (2, 3, 4)
    dealt, adversarial = np.resize(turns, len(batch.images)), batch.images.copy()
    for kind, (name, attack) in enumerate(kinds.items()):
        if (rows := dealt == kind).any():
            share = Batch(*(part[rows] for part in batch))
            adversarial[rows] = detection.attacked(name, attack, share, seed + kind)
    pairs = detection.crops(batch.images, adversarial, seed)
    is_faint = np.repeat(dealt == 1, len(pairs[0]) // len(dealt))  # JPEG would leave nothing of it.
    natural, attacked = (jnp.asarray(to_float(x)) for x in cameras.as_sent(*pairs, is_faint, seed))
    return Lessons(natural, attacked, _longer(shape, len(natural)))


RECIPES: dict[str, Callable[..., Lessons]] = {"camera": for_cameras, "lossless": for_lossless}


def _longer(shape: qes.Architecture, pairs: int) -> list[qes.Schedule]:
    """What JPEG leaves of an attack takes longer to learn, if there are pairs enough for that."""
    factor = float(np.clip(pairs / 5000, 1, 8 if shape.head else 3))
    return [
        each._replace(steps=int(factor * each.steps), learning_rate=0.015)
        for each in qes.default_schedules(shape, first_target=1.9 if shape.head else 0.9)
    ]


def hardest_saving(layers: Sequence[qes.Layer], images: np.ndarray) -> tuple[str, np.ndarray]:
    """Natural `images` as they are or as JPEG, whichever `layers` flag most of, with its name.

    Boundaries that are fitted to those keep their rate however the images are saved.
    """
    few = sources.enough_to_compare(images)
    detector = detection.with_boundaries(layers, few)

    def flagged(quality: int | None) -> float:
        saved = edits.as_jpeg(few, quality) if quality else few
        return float(detection.detect(detector, saved).adversarial.mean())

    if quality := max((None, *cameras.QUALITIES), key=flagged):
        return f"as JPEG at {quality}", edits.as_jpeg(images, quality)
    return "as they are", images
