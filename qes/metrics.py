"""How well a detector tells adversarial images from natural ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qes.boundaries import Detection
from qes.checks import check_range, check_scores


class Quality(NamedTuple):
    """Scalar measures of a detector, in which an adversarial image is a positive.

    Attributes:
      roc_auc: the area under the ROC curve of `Detection.score`.
      tpr_at_5_fpr: the share of adversarial images caught, with the score's threshold moved to
        flag at most 5% of natural ones.
      true_positive_rate: the share of adversarial images flagged at the detector's own boundaries.
      false_positive_rate: the share of natural images flagged at them.
      balanced_accuracy: the mean of the true positive and true negative rates. RobustEdge appears
        to report this as AUC.
      f1: the F1 score of the decisions, which depends on how many images of each kind there are.
    """

    roc_auc: Array
    tpr_at_5_fpr: Array
    true_positive_rate: Array
    false_positive_rate: Array
    balanced_accuracy: Array
    f1: Array


def roc_auc(natural: ArrayLike, adversarial: ArrayLike) -> Array:
    """The area under the ROC curve, from natural images' scores [N] and adversarial ones' [M].

    That is the chance that an adversarial score exceeds a natural one, with ties counting half.
    """
    for scores in (natural, adversarial):
        check_scores(scores, 1)
    return _roc_auc(natural, adversarial)


@jax.jit
def _roc_auc(natural: ArrayLike, adversarial: ArrayLike) -> Array:
    ordered = jnp.sort(natural)
    below, up_to = (jnp.searchsorted(ordered, adversarial, side) for side in ("left", "right"))
    return jnp.mean((below + up_to) / (2 * len(ordered)))


def quality(natural: Detection, adversarial: Detection) -> Quality:
    """Measures a detector from its detections on natural and on adversarial images."""
    for detection in (natural, adversarial):
        check_scores(detection.score, 1)
    return _quality(natural, adversarial)


@jax.jit
def _quality(natural: Detection, adversarial: Detection) -> Quality:
    caught, false_alarms = adversarial.adversarial, natural.adversarial
    threshold = jnp.sort(natural.score)[-1 - len(natural.score) // 20]
    return Quality(
        roc_auc=roc_auc(natural.score, adversarial.score),
        tpr_at_5_fpr=jnp.mean(adversarial.score > threshold),
        true_positive_rate=caught.mean(),
        false_positive_rate=false_alarms.mean(),
        balanced_accuracy=(caught.mean() + 1 - false_alarms.mean()) / 2,
        f1=2 * caught.sum() / (caught.sum() + false_alarms.sum() + len(caught)),
    )


def exit_fractions(detection: Detection, depth: int) -> Array:
    """The share of images that leave at each layer, [depth]."""
    check_range("exit layers", detection.exit_layer, 1, depth)
    return jnp.mean(detection.exit_layer[:, None] == jnp.arange(1, depth + 1), axis=0)
