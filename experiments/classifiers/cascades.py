"""Finds, or trains, the edge and cloud models that belong with the images."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments import classifiers, datasets
from experiments.classifiers import Classifier
from experiments.common import terminal
from experiments.common.checks import check_choice, parse_channels
from experiments.common.flags import flag, model_flag

ROLES = ("edge", "cloud")
# For each role, a stand-in's architecture and how many images it sees in training.
_STAND_INS = {"edge": ("convnet-s", 12_000), "cloud": ("convnet-m", 19_000)}
_IMAGES_FOR_CHANCE_CHECK = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class FramingConfig(datasets.DataConfig):
    """Resizing for ONNX models."""

    interpolation: str = "bilinear"
    """How ONNX models' images are resized: bilinear or bicubic."""
    crop_fraction: float = flag(1.0, 0.25, 1)
    """The share of the shorter side that they see: 0.875 for Resize(256) and CenterCrop(224)."""
    stretch: bool = False
    """Stretch their images to a square, in place of cutting one out."""

    @property
    def framing(self) -> datasets.Framing:
        check_choice("--interpolation", self.interpolation, datasets.INTERPOLATIONS)
        size = self.image_size or 0
        return datasets.Framing(size, self.interpolation, self.crop_fraction, self.stretch)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelsConfig(FramingConfig):
    """The edge and cloud models."""

    edge_model: Any = model_flag()
    """A shipped name, timm/NAME, FILE.onnx, a trained model's path or, from Python, a function."""
    cloud_model: Any = model_flag()
    """The same. Without either model: the data set's, or two small ones trained on the spot."""
    edge_mean: str | None = flag(None, is_list=True)
    """For an ONNX file: the mean to subtract from pixels in [0, 1], as R,G,B. By default none."""
    edge_std: str | None = flag(None, is_list=True)
    """The deviation to divide by."""
    edge_classes: str | None = flag(None, path=True, is_list=True)
    """Its class names in order, between commas or in a file. By default the images' own order."""
    cloud_mean: str | None = flag(None, is_list=True)
    """As --edge_mean."""
    cloud_std: str | None = flag(None, is_list=True)
    """As --edge_std."""
    cloud_classes: str | None = flag(None, path=True, is_list=True)
    """As --edge_classes."""


class Cascade(NamedTuple):
    """An edge model, a cloud model and a data set whose labels index the classes of both."""

    dataset: datasets.Dataset
    edge: Classifier
    cloud: Classifier
    facts: dict[str, Any]  # What each model is, and what was assumed about it.


def prepare(config: ModelsConfig, seed: int) -> Cascade:
    """Loads the models and images that the flags name, and matches their classes.

    If no model is named, two small ones are trained from `seed`. A model whose accuracy is near
    chance is refused.
    """
    framing = config.framing
    sources = {role: getattr(config, f"{role}_model") for role in ROLES}
    if config.dataset == "cifar100":
        sources = {role: source or f"cifar100-{role}" for role, source in sources.items()}
    if not any(sources.values()):
        return _with_stand_ins(config, seed)
    for role in (role for role in ROLES if not sources[role]):
        raise ValueError(f"--{role}_model is missing: name both models, or neither")
    if config.dataset is None and config.images is None:
        raise ValueError("name the images for these models, with --dataset or --images")
    models = {role: load_model(config, f"{role}_", source) for role, source in sources.items()}
    # Pictures are read for the model with the larger input, so that neither sees them blurred.
    framings = [model.preprocessing.framing or framing for model in models.values()]
    largest = max(framings, key=lambda each: each.image_size)
    dataset = datasets.load(config, largest if largest.image_size else None)
    facts: dict[str, Any] = {}
    for role, source in sources.items():
        model = named(f"{role}_", models[role], dataset.class_names, dataset.test.images.shape[1:])
        facts |= {
            f"{role}_model": getattr(source, "__name__", "a function")
            if callable(source)
            else Path(source).name,
            f"{role}_input": _describe(model, classes_assumed=not models[role].class_names),
        }
        # A picture that was cut to its centre on reading must not be cut again.
        models[role] = classifiers.resized(model) if dataset.framing else model
    models["cloud"] = classifiers.reordered(models["cloud"], models["edge"].class_names)
    dataset = classifiers.relabel(dataset, models["edge"].class_names)
    for role in ROLES if dataset.class_names else ():
        _check_above_chance(role, models[role], dataset)
    return Cascade(dataset, models["edge"], models["cloud"], facts)


def load_model(config: FramingConfig, prefix: str, source: Any) -> Classifier:
    """Loads `source` with the flags `PREFIXmean`, `PREFIXstd` and `PREFIXclasses`."""
    mean, std = (
        parse_channels(f"--{prefix}{n}", getattr(config, prefix + n)) for n in ("mean", "std")
    )
    if std and min(std) <= 0:
        raise ValueError(f"--{prefix}std must be above 0")
    model = classifiers.load(source, classifiers.Hints(mean, std, config.framing))
    listed = getattr(config, f"{prefix}classes", None)
    return model if listed is None else dataclasses.replace(model, class_names=_names(str(listed)))


def _names(listed: str) -> tuple[str, ...]:
    """Class names from text with commas, or from a file with one on each line or all on one."""
    try:
        text = listed if "," in listed else Path(listed).read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ValueError(f"{listed} is not a text file in UTF-8; save it as one") from None
    parts = text.splitlines() if "\n" in text else re.split("[,;\t]", text)
    if not (names := tuple(filter(None, map(str.strip, parts)))):
        raise ValueError(f"{listed} holds no class names")
    return names


def named(
    prefix: str, model: Classifier, image_classes: tuple[str, ...], shape: tuple[int, ...]
) -> Classifier:
    """`model` with a name for each output: its own, the images' classes in order, or numbers."""
    count = classifiers.count_classes(model, shape)
    names = model.class_names or image_classes or tuple(map(str, range(count)))
    if len(names) != count:
        raise ValueError(
            f"the {prefix.replace('_', ' ')}model has {count} outputs, but there are "
            f"{len(names)} class names; list its classes in order with --{prefix}classes"
        )
    return dataclasses.replace(model, class_names=names)


def _describe(model: Classifier, classes_assumed: bool) -> str:
    framing, mean, std = model.preprocessing
    parts = [f"mean {mean}", f"deviation {std}"]
    if framing:
        shape = "stretched" if framing.stretch else f"central {framing.crop_fraction:.1%}"
        parts.insert(0, f"{framing.image_size} pixels ({framing.interpolation}, {shape})")
    order = "assumed to be " if classes_assumed else ""
    return f"{', '.join(parts)}; classes {order}{', '.join(model.class_names[:3])} and so on"


def _with_stand_ins(config: ModelsConfig, seed: int) -> Cascade:
    dataset = datasets.load(config, datasets.Framing(config.image_size or 32))
    if len(dataset.class_names) < 2:
        raise ValueError("images without labels need --edge_model and --cloud_model")
    models, facts = [], {}
    for role, (architecture, images_seen) in _STAND_INS.items():
        terminal.say(f"Training a small {role} model, as none was given")
        recipe = classifiers.Recipe(math.ceil(images_seen / len(dataset.train.images)), 64)
        start = classifiers.untrained(architecture, dataset, seed)
        models.append(classifiers.train(start, dataset.train, recipe, seed))
        facts[f"{role}_model"] = f"{architecture}, trained for this audit"
        facts[f"{role}_input"] = _describe(models[-1], classes_assumed=False)
    return Cascade(dataset, models[0], models[1], facts)


def _check_above_chance(role: str, model: Classifier, dataset: datasets.Dataset) -> None:
    split = dataset.validation.sample(_IMAGES_FOR_CHANCE_CHECK, seed=0)
    accuracy = np.mean(model.logits(split.images).argmax(axis=1) == split.labels)
    if problem := near_chance(f"{role}_", accuracy, len(model.class_names)):
        raise ValueError(problem)


def near_chance(prefix: str, accuracy: float, classes: int) -> str | None:
    """What to tell the user, if clean accuracy is too low for the model to be set up right."""
    chance = 1 / classes
    if accuracy >= chance + 0.1 * (1 - chance):
        return None
    return (
        f"the {prefix.replace('_', ' ')}model is right on {accuracy:.1%} of the clean images, and "
        f"chance is {chance:.1%}; the likely cause is a wrong --{prefix}mean, --{prefix}std or "
        f"--{prefix}classes, or a model that learned other images"
    )
