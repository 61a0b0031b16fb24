"""Trains a QES detector on 8-bit images, and tries it on others."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import attacks
import qes
from experiments import attackers
from experiments.common import terminal
from experiments.common.batching import map_on_all_cores, to_float
from experiments.common.rows import Row, row
from experiments.datasets import Batch, Images
from experiments.detectors.any_kind import AnyDetector, detection_from, suspicion_of
from experiments.detectors.edits import partly_recompressed

TRAINING_SIDE = 32
_MOST_CROPS_OF_AN_IMAGE = 10


def attacked(
    name: str, attack: attacks.Attack | attacks.Chain, batch: Batch, seed: int
) -> np.ndarray:
    """The 8-bit images that `attack` makes of `batch`. `name` labels its progress."""
    return attackers.AttackRunner(seed).perturb(name, attackers.Perturber.of(attack), *batch)[0]


def training_budgets(epsilon: float) -> tuple[float, ...]:
    """`epsilon` and its half, quarter and eighth, in whole levels and rising."""
    levels = round(float(attacks.LinfBall(epsilon).snap(jnp.ones(()))) * 255)
    if not levels:
        raise ValueError(f"--epsilon={epsilon:.3g} is under 1/255: no 8-bit image can change")
    return tuple(sorted({max(1, levels >> halvings) / 255 for halvings in range(4)}))


def attacked_for_training(
    model: attacks.Model, batch: Batch, seed: int, budgets: Sequence[float]
) -> np.ndarray:
    """The batch's images under PGD, with the `budgets` dealt to them in turn."""
    images = batch.images.copy()
    for index, budget in enumerate(budgets[: len(images)]):
        share = Batch(*(part[index :: len(budgets)] for part in batch))
        images[index :: len(budgets)] = attacked(
            "pgd", attacks.pgd(model, budget), share, seed + index
        )
    return images


def attacked_as_published(
    model: attacks.Model, batch: Batch, seed: int, epsilon: float
) -> np.ndarray:
    """The batch's images under the attack that RobustEdge's authors train on.

    Their text says PGD at 8/255. Their code takes every gradient at the clean image and does not
    project, which makes one sign step of 0.04. In whole levels that is a quarter over the budget.
    """
    return attacked("fgsm", attacks.fgsm(model, min(1.25 * epsilon, 1)), batch, seed)


def train_as_published(
    key: jax.Array,
    shape: qes.Architecture,
    bits: int,
    natural: jax.Array,
    adversarial: jax.Array,
    settings: qes.Published,
) -> tuple[qes.Layer, ...]:
    """`qes.train_as_published`, with each layer's progress shown."""
    track = functools.partial(terminal.track, description="Algorithm 1, a layer's epochs")
    return qes.train_as_published(key, shape, bits, natural, adversarial, settings, track=track)


def evade(
    detector: qes.Detector,
    goal: attacks.Objective,
    batch: Batch,
    epsilon: float,
    steps: int,
    seed: int,
) -> np.ndarray:
    """The 8-bit images with which an attacker who knows `detector` seeks `goal` unflagged."""
    suspicion = suspicion_of(detector)
    return attacked("aware_pgd", attacks.aware_attack(goal, suspicion, epsilon, steps), batch, seed)


def training_pairs(
    natural: np.ndarray, adversarial: np.ndarray, seed: int
) -> tuple[jax.Array, jax.Array]:
    """Matching float crops of natural and adversarial 8-bit images, of at most 32 pixels.

    A score is a mean over positions, so crops of a large image are enough to train on.
    """
    clean, perturbed = crops(natural, adversarial, seed)
    return jnp.asarray(to_float(clean)), jnp.asarray(to_float(perturbed))


def crops(natural: np.ndarray, adversarial: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The same random squares of both, as many from each image and in the images' order."""
    count, height, width, _ = natural.shape
    side = min(TRAINING_SIDE, height, width)
    each = min((height // side) * (width // side), _MOST_CROPS_OF_AN_IMAGE)
    room = (height - side + 1, width - side + 1)
    corners = np.random.default_rng(seed).integers(room, size=(count * each, 2))
    windows = [np.s_[n // each, y : y + side, x : x + side] for n, (y, x) in enumerate(corners)]
    clean, perturbed = (np.stack([x[window] for window in windows]) for x in (natural, adversarial))
    return clean, perturbed


def train_detector(
    architecture: qes.Architecture,
    bits: int,
    natural: np.ndarray,
    adversarial: np.ndarray,
    for_boundaries: np.ndarray,
    seed: int,
    false_positive_rate: float | None = None,
) -> qes.Detector:
    """Trains a detector on pairs of 8-bit images, and sets its boundaries on other natural ones."""
    pairs = training_pairs(partly_recompressed(natural), adversarial, seed)
    layers = qes.train(jax.random.key(seed), architecture, bits, *pairs)
    return with_boundaries(layers, for_boundaries, false_positive_rate)


def with_boundaries(
    layers: Sequence[qes.Layer],
    natural: Images,
    false_positive_rate: float | None = None,
    percentiles: Sequence[float] = qes.PAPER_PERCENTILES,
) -> qes.Detector:
    """A detector of `layers`, with boundaries from the scores of `natural` images.

    They meet `false_positive_rate` if it is given, and otherwise lie at the paper's K, L and U.
    """
    scores = layer_scores(layers, natural)
    if false_positive_rate is None:
        return qes.Detector(tuple(layers), qes.fit_boundaries(scores, *map(float, percentiles)))
    return qes.Detector(tuple(layers), qes.fit_to_rate(scores, false_positive_rate))


def layer_scores(layers: Sequence[qes.Layer], images: Images) -> np.ndarray:
    """Scores [N, layers] for any number of 8-bit images."""
    return map_on_all_cores(Partial(qes.layer_scores, tuple(layers)), images, description="Scoring")


def detect(detector: AnyDetector, images: Images, *sizes: np.ndarray) -> qes.Detection:
    """`qes.detect`, or the user's function, for any number of 8-bit images."""
    if not isinstance(detector, qes.Detector):
        score = Partial(jax.lax.map, attacks.as_pytree(detector))
        return detection_from(map_on_all_cores(score, images, description="Detecting"))
    return map_on_all_cores(Partial(qes.detect, detector), images, *sizes, description="Detecting")


def detection_row(natural: qes.Detection, submitted: qes.Detection, depth: int) -> Row:
    """The share of `submitted` that is flagged, their exits, and the ROC AUC against `natural`."""
    exits = np.asarray(qes.exit_fractions(submitted, depth))
    return row(
        {} if submitted is natural else qes.quality(natural, submitted)._asdict(),
        {f"exit_at_layer_{layer}": share for layer, share in enumerate(exits, start=1)},
        flagged=submitted.adversarial.mean(),
    )
