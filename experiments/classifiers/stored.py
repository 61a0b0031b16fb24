"""Classifiers as safetensors files, and the ones that ship with offgate."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from experiments.classifiers.classifier import Classifier, Weights
from experiments.classifiers.network import Network
from experiments.classifiers.preprocessing import Preprocessing
from experiments.datasets import Framing
from experiments.storage import cards

FILE_NAME = "model.safetensors"
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("weights/*.safetensors"))}
_KIND = cards.Kind("model", "train_classifier", key="offgate", version=1)


def with_trained(start: Classifier, trained: Weights) -> Classifier:
    """`start` with newly `trained` weights: uncalibrated, and rounded as its file will be."""
    core = Weights(trained.network, _unpack(_pack(trained.variables)))
    return dataclasses.replace(start, core=core, temperature=1.0, thresholds={})


def to_bytes(classifier: Classifier) -> bytes:
    """The content of model.safetensors for a classifier that has Flax weights."""
    (network, variables), (framing, mean, std, *_) = classifier.weights, classifier.preprocessing
    assert framing is not None
    card = {
        "network": network._asdict() | framing._asdict() | {"mean": mean, "std": std},
        "class_names": classifier.class_names,
        "temperature": classifier.temperature,
        "thresholds": classifier.thresholds,
        "origin": classifier.origin,
    }
    return _KIND.to_bytes(card, _pack(variables))


def read(path: Path) -> Classifier:
    """Reads a model.safetensors, and checks its weights against its architecture."""
    with _KIND.opened(path) as (card, tensors):
        return _assemble(card, tensors)


def _assemble(card: dict[str, Any], tensors: dict[str, np.ndarray]) -> Classifier:
    fields = card["network"]
    network = Network(**{key: fields[key] for key in Network._fields if key in fields})
    framing = Framing(**{key: fields[key] for key in Framing._fields if key in fields})
    expected = flatten_dict(network.shapes(), sep="/")
    if jax.tree.map(np.shape, tensors) != jax.tree.map(np.shape, expected):
        raise ValueError(f"its weights do not fit {network.architecture}")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("some of its weights are not finite")
    return Classifier(
        Weights(network, _unpack(tensors)),
        Preprocessing(framing, tuple(fields["mean"]), tuple(fields["std"])),
        tuple(card["class_names"]),
        card["temperature"],
        card["thresholds"],
        card["origin"],
    )


def _pack(variables: dict[str, Any]) -> dict[str, np.ndarray]:
    """Kernels are nearly all of the bytes, and are kept in half precision."""
    return {
        key: np.ascontiguousarray(value, np.float16 if key.endswith("kernel") else np.float32)
        for key, value in flatten_dict(variables, sep="/").items()
    }


def _unpack(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    return unflatten_dict({key: value.astype(np.float32) for key, value in tensors.items()}, "/")
