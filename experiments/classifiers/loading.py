"""One way in for models of every origin."""

import dataclasses
import functools
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jax.tree_util import Partial

import attacks
from experiments.classifiers import stored, timm_checkpoints
from experiments.classifiers.classifier import Classifier, Preprocessing
from experiments.datasets import Framing
from experiments.storage.files import stamps


class Hints(NamedTuple):
    """What an ONNX file or a function does not say about itself."""

    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    framing: Framing | None = None  # Its size counts only where the model leaves that free.


def load(source: str | os.PathLike | Callable, hints: Hints | None = None) -> Classifier:
    """Loads a classifier from a shipped model's name, `timm/NAME`, a path or a function.

    The path is an ONNX file, a model file, or a folder from `train_classifier` or timm. The
    function takes NHWC images and gives logits. `hints` are for an ONNX file or a function.
    """
    hints = hints or Hints()
    given = Preprocessing(
        None, *(v or d for v, d in zip(hints[:2], Preprocessing()[1:], strict=True))
    )
    if callable(source):
        return Classifier(attacks.as_pytree(source), given)
    path = stored.SHIPPED.get(str(source), Path(source))
    if path.suffix.lower() == ".onnx":
        return _from_onnx(path, given, hints.framing or Framing(0))
    if hints.mean or hints.std:
        raise ValueError(f"{source} has its own mean and deviation; those flags are for ONNX files")
    if (path / timm_checkpoints.CONFIG).is_file():
        return timm_checkpoints.from_folder(path)
    if str(source).startswith("timm/") and not path.exists():
        return timm_checkpoints.from_hub(str(source))
    path = path / stored.FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is no model file, nor timm/NAME, nor one of {', '.join(stored.SHIPPED)}"
        )
    return stored.read(path)


def resized(classifier: Classifier, image_size: int | None = None) -> Classifier:
    """`classifier` without its centre crop, and with an input of `image_size` if that is given."""
    framing = classifier.preprocessing.framing
    if framing is not None:
        framing = framing._replace(image_size=image_size or framing.image_size, crop_fraction=1.0)
    return dataclasses.replace(
        classifier, preprocessing=classifier.preprocessing._replace(framing=framing)
    )


def _from_onnx(path: Path, given: Preprocessing, framing: Framing) -> Classifier:
    if importlib.util.find_spec("onnx") is None:
        raise ValueError(f"{path} needs the onnx package: pip install onnx")
    own_size, backbone = _graph(path.absolute(), stamps(path))
    size = own_size or framing.image_size
    if not size:
        raise ValueError(
            f"{path} takes images of any size; give the one it learned as --image_size"
        )
    return Classifier(backbone, given._replace(framing=framing._replace(image_size=size)))


# A graph is compared by identity, so a second copy of one would compile everything anew.
@functools.lru_cache(maxsize=3)
def _graph(path: Path, state: str) -> tuple[int, Partial]:
    from experiments.classifiers.onnx_graphs import Graph

    graph = Graph(path)
    return graph.image_size, graph.backbone()
