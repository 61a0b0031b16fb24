"""Says what the deployed pipeline does with submitted images. No attack reports on itself."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from attacks.checks import check_images
from attacks.defences import Transform
from attacks.gates import Gate
from attacks.objectives import Model
from attacks.trees import as_pytree


class Pipeline(NamedTuple):
    edge: Model
    gates: Sequence[Gate]  # Alternatives, each judged as if it were the deployed one.
    cloud: Model | None = None
    defence: Transform | None = None  # In front of the edge model.


class Judgement(NamedTuple):
    """One entry for each image."""

    edge_label: Array
    cloud_label: Array | None
    offloaded: dict[str, Array]  # By the gate's name.
    linf: Array
    l2: Array


class Routing(NamedTuple):
    """Shares of images. One that is conditional on an event that never occurs is NaN."""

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

    A defence needs a `key`, which must not be one that the attack was given.
    """
    chex.assert_equal_shape([clean, submitted])
    edge, gates, cloud, defence = pipeline
    if defence and key is None:
        raise ValueError("judging through a defence needs a key for its draws")
    traceable = Pipeline(
        as_pytree(edge), gates, cloud and as_pytree(cloud), defence and as_pytree(defence)
    )
    return _judge(traceable, clean, submitted, key)


@jax.jit
def _judge(pipeline: Pipeline, clean: Array, submitted: Array, key: Array) -> Judgement:
    for images in (clean, submitted):
        check_images(images)
    seen = submitted
    if pipeline.defence:
        seen = jax.vmap(pipeline.defence)(jax.random.split(key, len(clean)), submitted)
    logits = pipeline.edge(seen)
    delta = (submitted - clean).reshape(len(clean), -1)
    return Judgement(
        edge_label=logits.argmax(axis=1),
        cloud_label=pipeline.cloud(submitted).argmax(axis=1) if pipeline.cloud else None,
        offloaded={gate.name: gate.offloads(logits) for gate in pipeline.gates},
        linf=jnp.abs(delta).max(axis=1),
        l2=jnp.linalg.vector_norm(delta, axis=1),
    )


@jax.jit
def routing(offloaded: Array, edge_correct: Array, cloud_correct: Array) -> Routing:
    """Who answers and how well, from three flags [N]. NaN stands for an unknown answer."""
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
