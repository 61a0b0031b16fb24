"""Classifiers as safetensors files, and the ones that ship with offgate."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from experiments.classifiers.classifier import Classifier, Network

FORMAT = 1
FILE_NAME = "model.safetensors"
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("weights/*.safetensors"))}
_CARD = "offgate"


def as_stored(variables: dict[str, Any]) -> dict[str, Any]:
    """`variables` rounded as a file would round them."""
    return _unpack(_pack(variables))


def to_bytes(classifier: Classifier) -> bytes:
    card = {
        "format": FORMAT,
        "network": classifier.network._asdict(),
        "class_names": classifier.class_names,
        "temperature": classifier.temperature,
        "thresholds": classifier.thresholds,
        "origin": classifier.origin,
    }
    return safetensors.numpy.save(_pack(classifier.variables), {_CARD: json.dumps(card)})


def load(name: str | Path) -> Classifier:
    """A shipped model by name, a model file, or the folder that `train_classifier` wrote."""
    path = SHIPPED.get(str(name), Path(name))
    if path.is_dir():
        path /= FILE_NAME
    if not path.is_file():
        raise FileNotFoundError(f"{path} is neither a model file nor one of {', '.join(SHIPPED)}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            card = json.loads((file.metadata() or {})[_CARD])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if card["format"] > FORMAT:
            raise ValueError(f"its format {card['format']} needs a newer offgate")
        return _assemble(card, tensors)
    except (KeyError, TypeError):
        raise ValueError(f"{path} was not written by offgate train_classifier") from None
    except (safetensors.SafetensorError, ValueError) as error:
        raise ValueError(f"cannot read the model {path}: {error}") from None


def _assemble(card: dict[str, Any], tensors: dict[str, np.ndarray]) -> Classifier:
    fields = card["network"]
    network = Network(**fields | {"mean": tuple(fields["mean"]), "std": tuple(fields["std"])})
    expected = flatten_dict(jax.eval_shape(network.initialise, jax.random.key(0)), sep="/")
    if jax.tree.map(np.shape, tensors) != jax.tree.map(np.shape, expected):
        raise ValueError(f"its weights do not fit {network.architecture}")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise ValueError("some of its weights are not finite")
    return Classifier(
        network,
        _unpack(tensors),
        tuple(card["class_names"]),
        card["temperature"],
        card["thresholds"],
        card["origin"],
    )


def _pack(variables: dict[str, Any]) -> dict[str, np.ndarray]:
    """Kernels are nearly all of the bytes, and are kept in half precision."""
    return {
        key: np.asarray(value, np.float16 if key.endswith("kernel") else np.float32)
        for key, value in flatten_dict(variables, sep="/").items()
    }


def _unpack(tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    return unflatten_dict({key: value.astype(np.float32) for key, value in tensors.items()}, "/")
