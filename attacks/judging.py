"""Says what the deployed pipeline does with submitted images. No attack reports on itself."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import threefry
from attacks.checks import check_images
from attacks.defences import Transform
from attacks.evasion import Suspicion
from attacks.gates import Gate
from attacks.objectives import Model, batch_logits
from attacks.trees import as_pytree

Goal = Literal["wrong_label", "target_label", "offload", "offload_same_label"]
"""What an attacker wants of an image. See `won`."""


class Pipeline(NamedTuple):
    """What a submitted image meets: a detector, a preprocessing, two models and a gate."""

    edge: Model
    gates: Sequence[Gate]  # Alternatives, each judged as if it were the deployed one.
    cloud: Model | None = None
    defence: Transform | None = None  # In front of the edge model.
    detector: Suspicion | None = None  # It sees the image as it was submitted.


class Judgement(NamedTuple):
    """What a pipeline did with each of N images, and how far each is from its clean one."""

    edge_label: Array
    cloud_label: Array | None
    offloaded: dict[str, Array]  # By the gate's name. A second margin gate is `margin_2`.
    linf: Array
    l2: Array
    flagged: Array | None = None  # By the detector, if there is one.


class Routing(NamedTuple):
    """The offload rate, and accuracies by who answers. One over no images at all is NaN."""

    offload_rate: Array
    edge_accuracy: Array
    cloud_accuracy: Array
    combined_accuracy: Array
    edge_accuracy_when_local: Array
    cloud_accuracy_when_offloaded: Array
    edge_accuracy_when_offloaded: Array


def judge(
    pipeline: Pipeline, clean: Array, submitted: Array, key: Array | None = None
) -> Judgement:
    """Runs `submitted` [N, H, W, C] through the pipeline, and measures how far it is from clean.

    A defence or a random gate needs a `key`, which must not be one that the attack was given.
    """
    chex.assert_equal_shape([clean, submitted])
    for images in (clean, submitted):
        check_images(images)
    edge, gates, cloud, defence, detector = pipeline
    for gate in gates:
        gate.check()
    if defence and key is None:
        raise ValueError("judging through a defence needs a key for its draws")
    # Each model is compiled by itself, so that all pipelines share it.
    seen = _defended(as_pytree(defence), key, submitted) if defence else submitted
    logits = batch_logits(edge, seen), batch_logits(cloud, submitted) if cloud else None
    return _judge(gates, detector and as_pytree(detector), *logits, clean, submitted, key)


@jax.jit
def _defended(defence: Transform, key: Array, images: Array) -> Array:
    return jax.vmap(defence)(threefry.split(key, len(images)), images)


@jax.jit
def _judge(
    gates: Sequence[Gate],
    detector: Suspicion | None,
    logits: Array,
    cloud_logits: Array | None,
    clean: Array,
    submitted: Array,
    key: Array | None,
) -> Judgement:
    # The keys before this one are the defence's.
    gate_key = None if key is None else threefry.fold_in(key, len(clean))
    named = _by_name([gate.drawn(gate_key) for gate in gates])
    delta = (submitted - clean).reshape(len(clean), -1)
    return Judgement(
        edge_label=logits.argmax(axis=1),
        cloud_label=None if cloud_logits is None else cloud_logits.argmax(axis=1),
        offloaded={name: gate.offloads(logits) for name, gate in named.items()},
        linf=jnp.abs(delta).max(axis=1),
        l2=jnp.linalg.vector_norm(delta, axis=1),
        flagged=jax.lax.map(detector, submitted) >= 0 if detector else None,
    )


def _by_name(gates: Sequence[Gate]) -> dict[str, Gate]:
    named: dict[str, Gate] = {}
    for gate in gates:
        numbered = (f"{gate.name}_{n}" for n in itertools.count(2))
        named[next(x for x in itertools.chain([gate.name], numbered) if x not in named)] = gate
    return named


def won(
    goal: Goal,
    predicted: Any = None,
    labels: Any = None,
    offloaded: Any = None,
    flagged: Any = None,
) -> Any:
    """Whether the attacker met its goal on each image. Every reported success rate is its mean.

    Args:
      goal: `wrong_label` and `target_label` want the prediction to differ from `labels`, or to
        equal them. `offload` wants the image sent to the cloud, and `offload_same_label` wants that
        with the prediction still equal to `labels`.
      predicted: [N] the edge model's answers to the submitted images. `offload` needs none.
      labels: [N] the classes that the goal speaks of. `offload` needs none.
      offloaded: [N] the gate's decisions, for the two goals that need them.
      flagged: [N] a detector's decisions, if there is one. A flagged image never wins.

    Returns:
      [N] booleans, in a NumPy or a JAX array as the arguments are.
    """
    if goal not in get_args(Goal):
        raise ValueError(f"unknown goal {goal!r}; choose from {', '.join(get_args(Goal))}")
    if goal != "offload" and (predicted is None or labels is None):
        raise ValueError(f"the goal {goal} needs the predictions and the labels")
    if goal.startswith("offload") and offloaded is None:
        raise ValueError(f"the goal {goal} needs the gate's decisions")
    given = [each for each in (predicted, labels, offloaded, flagged) if np.ndim(each)]
    if len({np.shape(each)[-1] for each in given}) > 1:  # [N, 1] beside [N] would give [N, N].
        raise ValueError(f"each array must be [N], but they are {[np.shape(x) for x in given]}")
    if goal == "wrong_label":
        met = predicted != labels
    elif goal == "target_label":
        met = predicted == labels
    else:
        met = offloaded if goal == "offload" else offloaded & (predicted == labels)
    return met if flagged is None else met & ~flagged


@jax.jit
def routing(offloaded: Array, edge_correct: Array, cloud_correct: Array) -> Routing:
    """Computes the offload rate and the accuracy of the edge, the cloud and the two together.

    Args:
      offloaded: [N] whether each image goes to the cloud.
      edge_correct: [N] 1 where the edge model is right, 0 where not, and NaN where unknown.
      cloud_correct: [N] the same for the cloud model.
    """
    chex.assert_equal_shape([offloaded, edge_correct, cloud_correct])
    return Routing(
        offload_rate=jnp.mean(offloaded, dtype=float),
        edge_accuracy=jnp.mean(edge_correct),
        cloud_accuracy=jnp.mean(cloud_correct),
        combined_accuracy=jnp.mean(jnp.where(offloaded, cloud_correct, edge_correct)),
        edge_accuracy_when_local=jnp.mean(edge_correct, where=~offloaded),
        cloud_accuracy_when_offloaded=jnp.mean(cloud_correct, where=offloaded),
        edge_accuracy_when_offloaded=jnp.mean(edge_correct, where=offloaded),
    )
