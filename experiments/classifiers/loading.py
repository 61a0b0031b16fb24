"""One way in for models of every origin."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import attacks
from experiments.classifiers import (
    extras,
    hub,
    importing,
    stored,
    timm_checkpoints,
    torch_checkpoints,
)
from experiments.classifiers.classifier import Classifier
from experiments.classifiers.hints import Hints


def load(source: str | os.PathLike | Callable, hints: Hints | None = None) -> Classifier:
    """Loads a classifier from a shipped model's name, a name on the hub, a path or an object.

    The path is an ONNX or TFLite file, a model file, or a folder from `train_classifier`, timm or
    transformers. The object is a `torch.nn.Module`, or a JAX function from NHWC images to logits.
    `hints` are for a model that does not say how it is fed.
    """
    hints = hints or Hints()
    model = _load(source, hints)
    if (hints.output or hints.twin is not None) and not model.deployed:
        raise ValueError(f"{name_of(source)} runs in JAX: it has one output, and needs no twin")
    return model


def name_of(source: str | os.PathLike | Callable) -> str:
    """What a report calls a model."""
    if _is_module(source):
        return type(source).__name__
    return getattr(source, "__name__", "a function") if callable(source) else Path(source).name


def says_how_it_is_fed(source: str | os.PathLike | Callable) -> bool:
    """Whether a model brings its own preprocessing, which ONNX, TFLite and functions do not."""
    if _is_module(source):
        return torch_checkpoints.described(source).preprocessing is not None
    return not callable(source) and Path(source).suffix.lower() not in importing.SUFFIXES


def resized(classifier: Classifier, image_size: int | None = None) -> Classifier:
    """`classifier` without its centre crop, and with a square of `image_size` if that is given."""
    framing = classifier.preprocessing.framing
    if framing and image_size:
        framing = framing._replace(image_size=image_size, image_width=0)
    return classifier.fed(framing=framing and framing._replace(crop_fraction=1.0))


def _load(source: str | os.PathLike | Callable, hints: Hints) -> Classifier:
    if _is_module(source):
        checkpoint = torch_checkpoints.described(source)
        if (own := checkpoint.preprocessing) and own.framing and hints.framing:
            # timm leaves the recipe as it was when a model is built or tuned for another size.
            framing = own.framing._replace(
                image_size=hints.framing.image_size or own.framing.image_size
            )
            checkpoint = checkpoint._replace(preprocessing=own._replace(framing=framing))
        return importing.from_torch(checkpoint, name_of(source), hints, _twin(hints))
    if callable(source):
        return Classifier(attacks.as_pytree(source), hints.preprocessing(None))
    path = stored.SHIPPED.get(str(source), Path(source))
    if path.suffix.lower() in importing.SUFFIXES:
        return importing.from_file(path, hints, _twin(hints))
    hints.refuse_a_recipe(source)
    if hub.is_name(str(source)):
        path = _download(str(source))
    if (path / hub.CONFIG).is_file():
        return _from_checkpoint(path, str(source), hints)
    path = path / stored.FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is no model file, nor OWNER/NAME on the hub, nor one of "
            f"{', '.join(stored.SHIPPED)}"
        )
    return stored.read(path)


def _is_module(source: object) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def _twin(hints: Hints) -> Classifier | None:
    """A twin that does not say how it is fed gets the model's flags."""
    if hints.twin is None:
        return None
    feeding = Hints(hints.mean, hints.std, hints.framing, hints.bgr)
    return load(hints.twin, Hints() if says_how_it_is_fed(hints.twin) else feeding)


def _download(name: str) -> Path:
    """What cannot be loaded here is refused before its weights are fetched."""
    if name.startswith("timm/"):
        _needs_timm(name, {"architecture": name.removeprefix("timm/").partition(".")[0]})
    config = hub.read_config(hub.download(name, hub.CONFIG))
    if "model_type" not in config:
        _needs_timm(name, config)
        return hub.download(name, hub.WEIGHTS)
    extras.require("torch", name)
    return hub.download(name, torch_checkpoints.PROCESSOR, hub.WEIGHTS)


def _from_checkpoint(folder: Path, source: str, hints: Hints) -> Classifier:
    config = hub.read_config(folder)
    if "model_type" in config:
        extras.require("torch", source)
        checkpoint = torch_checkpoints.from_transformers(folder)
    elif "architecture" not in config:
        raise ValueError(f"{folder / hub.CONFIG} is neither timm's nor transformers'")
    elif _needs_timm(source, config):
        checkpoint = torch_checkpoints.from_timm(folder, config)
    else:
        return timm_checkpoints.from_folder(folder, config)
    return importing.from_torch(checkpoint, source, hints, _twin(hints))


def _needs_timm(source: str, config: dict) -> bool:
    """Whether only timm itself can compute the checkpoint. If so, it must be installed."""
    if reason := timm_checkpoints.beyond_flax(config):
        extras.require("torch", f"{source} {reason}, so it", "torch", "timm")
    return reason is not None
