"""Loads timm's checkpoints into the Flax families, without PyTorch."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from experiments.classifiers.classifier import Classifier, Preprocessing, Weights
from experiments.classifiers.families import FAMILIES
from experiments.classifiers.network import HEAD, Network
from experiments.datasets import Framing

CONFIG = "config.json"
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def from_hub(name: str) -> Classifier:
    """Loads a checkpoint such as `timm/resnet18.a1_in1k`. The hub's cache keeps the download."""
    import huggingface_hub

    _check_architecture(name, name.removeprefix("timm/").partition(".")[0])
    try:
        files = [
            huggingface_hub.hf_hub_download(name, file) for file in (CONFIG, "model.safetensors")
        ]
    except (OSError, huggingface_hub.errors.EntryNotFoundError) as error:
        raise OSError(
            f"cannot get {name} from huggingface.co ({type(error).__name__}); check its name and "
            f"tag, or pass a folder that holds its {CONFIG} and model.safetensors"
        ) from None
    return from_folder(Path(files[1]).parent)


def from_folder(folder: Path) -> Classifier:
    """Loads a checkpoint from a folder that holds timm's config and weights."""
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
        _check_architecture(str(folder), config["architecture"])
        recipe = config["pretrained_cfg"]
        network = Network(config["architecture"], config["num_classes"])
        variables = _variables(
            network, safetensors.numpy.load_file(folder / "model.safetensors"), recipe["classifier"]
        )
        stretch = recipe.get("crop_mode") == "squash"
        framing = Framing(
            recipe["input_size"][1], recipe["interpolation"], recipe["crop_pct"], stretch
        )
        preprocessing = Preprocessing(framing, tuple(recipe["mean"]), tuple(recipe["std"]))
    except KeyError as error:
        raise ValueError(
            f"{folder} is no timm checkpoint that offgate knows: it lacks {error}"
        ) from None
    except (safetensors.SafetensorError, json.JSONDecodeError, UnicodeError, TypeError) as error:
        raise ValueError(f"cannot read the checkpoint in {folder}: {error}") from None
    return Classifier(
        Weights(network, variables), preprocessing, tuple(config.get("label_names", ()))
    )


def tensor_name(path: tuple[str, ...], head: str) -> str:
    """timm's name for one of our variables. `head` is what it calls the last layer."""
    return f"{head if path[-2] == HEAD else path[-2]}.{_LEAVES[path[-1]]}"


def _check_architecture(source: str, architecture: str) -> None:
    if architecture.removeprefix("tf_") not in FAMILIES:
        known = ", ".join(name for name in FAMILIES if not name.startswith("convnet"))
        raise ValueError(f"{source} is a {architecture}; offgate has {known}, and ONNX for others")


def _variables(network: Network, tensors: dict[str, np.ndarray], head: str) -> dict[str, Any]:
    unused = {key for key in tensors if not key.endswith("num_batches_tracked")}

    def take(key: str) -> np.ndarray:
        unused.discard(key)
        return tensors[key].astype(np.float32)

    variables = {}
    for path, expected in flatten_dict(network.shapes()).items():
        name, leaf = tensor_name(path, head), path[-1]
        value = take(name)
        if leaf == "kernel":
            value = value.T if value.ndim == 2 else value.transpose(2, 3, 1, 0)
        if leaf == "mean" and f"{path[1]}.bias" in tensors:
            value -= take(f"{path[1]}.bias")  # A bias before batch norm only shifts its mean.
        if value.shape != expected.shape:
            raise ValueError(f"{name} of this checkpoint does not fit {network.architecture}")
        variables[path] = np.ascontiguousarray(value)
    if unused:
        raise ValueError(f"{network.architecture} has no place for this checkpoint's {min(unused)}")
    return unflatten_dict(variables)
