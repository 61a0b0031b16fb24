"""Loads timm's checkpoints into the Flax families, without PyTorch."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict

from experiments.classifiers import class_lists, hub
from experiments.classifiers.classifier import Classifier, Weights
from experiments.classifiers.families import FAMILIES
from experiments.classifiers.network import HEAD, Network
from experiments.classifiers.preprocessing import Preprocessing
from experiments.common.checks import check_choice
from experiments.datasets import INTERPOLATIONS, Framing

_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def beyond_flax(config: Mapping[str, Any]) -> str | None:
    """Why the Flax families cannot compute the checkpoint with this config, if they cannot."""
    architecture = str(config.get("architecture"))
    if architecture.removeprefix("tf_") not in FAMILIES:
        known = ", ".join(name for name in FAMILIES if not name.startswith("convnet"))
        return f"is a {architecture}; offgate has {known}"
    if arguments := config.get("model_args"):
        return f"sets {', '.join(arguments)} in its model_args"
    grey = list(config.get("pretrained_cfg", {}).get("input_size", ()))[:1] == [1]
    return "takes grey images" if grey else None


def from_folder(folder: Path, config: Mapping[str, Any]) -> Classifier:
    """Loads a checkpoint from a folder that holds timm's weights, and this `config`."""
    with errors_named(folder):
        recipe = config["pretrained_cfg"]
        network = Network(config["architecture"], config["num_classes"])
        tensors = safetensors.numpy.load_file(folder / hub.WEIGHTS)
        weights = Weights(network, _variables(network, tensors, recipe["classifier"]))
        return Classifier(weights, preprocessing(folder, recipe), class_names(config))


@contextlib.contextmanager
def errors_named(folder: Path) -> Iterator[None]:
    """Turns what a damaged checkpoint raises into one line."""
    try:
        yield
    except KeyError as error:
        raise ValueError(
            f"{folder} is no timm checkpoint that offgate knows: it lacks {error}"
        ) from None
    except (safetensors.SafetensorError, TypeError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot read the checkpoint in {folder}: {reason}") from None


def preprocessing(source: object, recipe: Mapping[str, Any]) -> Preprocessing:
    """What timm's transform does under `recipe`, a model's `pretrained_cfg`."""
    (channels, height, width), mode = recipe["input_size"], recipe.get("crop_mode") or "center"
    check_choice(f"the crop_mode of {source}", mode, ("center", "squash"))
    check_choice(f"the interpolation of {source}", recipe["interpolation"], INTERPOLATIONS)
    if (crop := recipe["crop_pct"]) > 1:
        raise ValueError(f"{source} pads its images, by a crop_pct of {crop}; offgate only cuts")
    framing = Framing(
        height, recipe["interpolation"], crop, mode == "squash", width * (width != height)
    )
    mean, std = ((tuple(recipe[name]) * 3)[:3] for name in ("mean", "std"))
    return Preprocessing(framing, mean, std, "grey" if channels == 1 else "RGB")


def class_names(config: Mapping[str, Any]) -> tuple[str, ...]:
    """Those in a checkpoint's config, or in its `pretrained_cfg`, as a list or a dict."""
    listed = config.get("label_names") or config.get("pretrained_cfg", {}).get("label_names")
    return class_lists.in_order(listed)


def tensor_name(path: tuple[str, ...], head: str) -> str:
    """timm's name for one of our variables. `head` is what it calls the last layer."""
    return f"{head if path[-2] == HEAD else path[-2]}.{_LEAVES[path[-1]]}"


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
