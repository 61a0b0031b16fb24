"""Objectives whose goal is a wrong prediction, and the aims that some of them need."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from attacks.attack import Aim
from attacks.objectives import (
    Model,
    Objective,
    Progress,
    logits_of,
    need_classes,
    of_logits,
    others,
)
from attacks.trees import as_pytree

MOST_RIVALS = 9


def cross_entropy(model: Model, targeted: bool = False) -> Objective:
    """The objective that raises the label's cross-entropy, until the prediction is wrong.

    Its value is the log-odds against the label, whose gradient points the same way. If `targeted`,
    the label is the class to reach, and the odds are lowered until it is predicted.
    """
    return of_logits(_toward_label if targeted else _cross_entropy, model)


def logit_margin(model: Model, confidence: Array | float = 0.0) -> Objective:
    """Carlini and Wagner's objective: the best other logit, less the label's and `confidence`.

    The goal is a value above 0.
    """
    return of_logits(_logit_margin, model, confidence)


def logit_ratio(model: Model) -> Objective:
    """APGD's DLR objective: `logit_margin` over the gap from the first logit to the third.

    The logits' scale cancels. It needs three classes.
    """
    return of_logits(_logit_ratio, model)


def rival_margin(model: Model) -> Objective:
    """The objective that raises a rival class's logit over the label's.

    Use it with the aim `rivals`. The goal is any wrong prediction.
    """
    return of_logits(_rival_margin, model)


def rival_ratio(model: Model) -> Objective:
    """APGD's targeted DLR objective: `rival_margin` over the spread of the top four logits.

    Use it with the aim `rivals`. It needs four classes.
    """
    return of_logits(_rival_ratio, model)


def divergence(model: Model) -> Objective:
    """TRADES' objective: the KL divergence of the probabilities from those of the clean image.

    Use it with the aim `clean_probabilities`. The goal is a wrong prediction.
    """
    return of_logits(_divergence, model)


def rivals(model: Model) -> Aim:
    """The aim that pairs the label with each of up to nine other classes, likeliest first.

    Without a label, the clean prediction stands in for it.
    """
    return Partial(_rivals, as_pytree(model))


def prediction(model: Model) -> Aim:
    """The aim that gives an objective the clean image's prediction in place of the label."""
    return Partial(_prediction, as_pytree(model))


def clean_probabilities(model: Model) -> Aim:
    """The aim that pairs the label, or else the prediction, with the clean probabilities."""
    return Partial(_clean_probabilities, as_pytree(model))


def _cross_entropy(logits: Array, label: Array) -> Progress:
    # The log-odds against the label rise with the cross-entropy, and keep their gradient when
    # the label's probability rounds to 1.
    odds = jax.nn.logsumexp(others(logits, label)) - logits[label]
    return Progress(odds, logits.argmax() != label)


def _toward_label(logits: Array, label: Array) -> Progress:
    odds, missed = _cross_entropy(logits, label)
    return Progress(-odds, ~missed)


def _logit_margin(confidence: Array | float, logits: Array, label: Array) -> Progress:
    lead = others(logits, label).max() - logits[label] - confidence
    return Progress(lead, lead > 0)


def _logit_ratio(logits: Array, label: Array) -> Progress:
    need_classes("the DLR loss", 3, logits)
    (lead, reached), (top, _) = _logit_margin(0, logits, label), jax.lax.top_k(logits, 3)
    return Progress(lead / (top[0] - top[2] + 1e-12), reached)


def _rival_margin(logits: Array, aim: tuple[Array, Array]) -> Progress:
    label, rival = aim
    return Progress(logits[rival] - logits[label], logits.argmax() != label)


def _rival_ratio(logits: Array, aim: tuple[Array, Array]) -> Progress:
    need_classes("the targeted DLR loss", 4, logits)
    (lead, reached), (top, _) = _rival_margin(logits, aim), jax.lax.top_k(logits, 4)
    return Progress(lead / (top[0] - (top[2] + top[3]) / 2 + 1e-12), reached)


def _divergence(logits: Array, aim: tuple[Array, Array]) -> Progress:
    label, clean = aim
    value = jnp.sum(jax.scipy.special.xlogy(clean, clean) - clean * jax.nn.log_softmax(logits))
    return Progress(value, logits.argmax() != label)


def _rivals(model: Model, clean: Array, label: Array | None) -> tuple[Array, Array]:
    logits = logits_of(model, clean)
    label = logits.argmax() if label is None else label
    _, classes = jax.lax.top_k(others(logits, label), min(MOST_RIVALS, len(logits) - 1))
    return jnp.full_like(classes, label), classes


def _prediction(model: Model, clean: Array, label: Array | None) -> Array:
    return logits_of(model, clean).argmax(keepdims=True)


def _clean_probabilities(model: Model, clean: Array, label: Array | None) -> tuple[Array, Array]:
    logits = logits_of(model, clean)[None]
    return logits.argmax(axis=1) if label is None else label[None], jax.nn.softmax(logits)
