"""The flags that say how a model is fed and read, and the loading that follows them."""

import dataclasses
from typing import Any

from experiments import datasets
from experiments.classifiers import class_lists, outputs
from experiments.classifiers.classifier import Classifier
from experiments.classifiers.hints import Hints
from experiments.classifiers.loading import load
from experiments.common.checks import check_choice, parse_channels
from experiments.common.flags import flag, model_flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class FramingConfig(datasets.DataConfig):
    """Resizing and checks for imported models."""

    interpolation: str | None = None
    """How ONNX and TFLite models' images are resized: bilinear (the default), bicubic, nearest or
    lanczos as in Pillow, or bilinear_aliased as in OpenCV and TensorFlow."""
    crop_fraction: float | None = flag(None, 0.25, 1)
    """The share of the shorter side that they see: 0.875 for Resize(256) and CenterCrop(224)."""
    stretch: bool = False
    """Stretch their images to the input's shape, in place of cutting it out."""
    warn_only: bool = False
    """Go on, with a warning, where a model's preprocessing or class order looks wrong."""

    @property
    def framing(self) -> datasets.Framing:
        return _reframed(datasets.Framing(self.image_size or 0), self, "")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig(FramingConfig):
    """The model."""

    model: Any = model_flag()
    """A shipped name, OWNER/NAME on the hub, FILE.onnx, FILE.tflite, a trained model's path or,
    from Python, a torch.nn.Module or a JAX function."""
    mean: str | None = flag(None, is_list=True)
    """For ONNX or TFLite: the mean to subtract from pixels in [0, 1], as R,G,B. By default none."""
    std: str | None = flag(None, is_list=True)
    """The deviation to divide by."""
    bgr: bool = False
    """It takes blue, green and red, and its mean and deviation are given in that order."""
    classes: str | None = flag(None, path=True, is_list=True)
    """Its class names in order, between commas or in a file. By default its own, or the images'."""
    output: str | None = None
    """Which of several outputs has the scores: its name, or its place from 0."""
    output_kind: str | None = None
    """logits or probabilities. By default it is told from their values."""
    twin: Any = model_flag()
    """A float copy, named as the model is, that supplies the gradients which an import cannot."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class EdgeModelConfig:
    """The edge model."""

    edge_model: Any = model_flag()
    """A shipped name, OWNER/NAME on the hub, FILE.onnx, FILE.tflite, a trained model's path or,
    from Python, a torch.nn.Module or a JAX function."""
    edge_mean: str | None = flag(None, is_list=True)
    """For ONNX or TFLite: the mean to subtract from pixels in [0, 1], as R,G,B. By default none."""
    edge_std: str | None = flag(None, is_list=True)
    """The deviation to divide by."""
    edge_bgr: bool = False
    """It takes blue, green and red, and its mean and deviation are given in that order."""
    edge_classes: str | None = flag(None, path=True, is_list=True)
    """Its class names in order, between commas or in a file. By default its own, or the images'."""
    edge_output: str | None = None
    """Which of several outputs has the scores: its name, or its place from 0."""
    edge_output_kind: str | None = None
    """logits or probabilities. By default it is told from their values."""
    edge_twin: Any = model_flag()
    """A float copy, named as the model is, that supplies the gradients which an import cannot."""
    edge_image_size: int | None = flag(None, 16, 1024)
    """--image_size for this model alone."""
    edge_interpolation: str | None = None
    """--interpolation for this model alone, whatever its kind."""
    edge_crop_fraction: float | None = flag(None, 0.25, 1)
    """--crop_fraction for this model alone, whatever its kind."""
    edge_stretch: bool = False
    """--stretch for this model alone, whatever its kind."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class CloudModelConfig:
    """The cloud model."""

    cloud_model: Any = model_flag()
    """As --edge_model. Without either: the data set's, or two small ones trained on the spot."""
    cloud_mean: str | None = flag(None, is_list=True)
    """As --edge_mean."""
    cloud_std: str | None = flag(None, is_list=True)
    """As --edge_std."""
    cloud_bgr: bool = False
    """As --edge_bgr."""
    cloud_classes: str | None = flag(None, path=True, is_list=True)
    """As --edge_classes."""
    cloud_output: str | None = None
    """As --edge_output."""
    cloud_output_kind: str | None = None
    """As --edge_output_kind."""
    cloud_twin: Any = model_flag()
    """As --edge_twin."""
    cloud_image_size: int | None = flag(None, 16, 1024)
    """As --edge_image_size."""
    cloud_interpolation: str | None = None
    """As --edge_interpolation."""
    cloud_crop_fraction: float | None = flag(None, 0.25, 1)
    """As --edge_crop_fraction."""
    cloud_stretch: bool = False
    """As --edge_stretch."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelsConfig(CloudModelConfig, EdgeModelConfig, FramingConfig):
    """The edge and cloud models."""


def load_model(config: FramingConfig, prefix: str, source: Any) -> Classifier:
    """Loads `source` with the flags `PREFIXmean`, `PREFIXclasses` and so on that `config` has.

    The resizing flags without a prefix are for a model that has no resizing of its own. Those with
    `prefix`, which may be empty, are for this model whatever it is.
    """

    def given(name: str) -> Any:
        return getattr(config, prefix + name, None)

    mean, std = (parse_channels(f"--{prefix}{name}", given(name)) for name in ("mean", "std"))
    if std and min(std) <= 0:
        raise ValueError(f"--{prefix}std must be above 0")
    if mean and min(mean) > 1:
        raise ValueError(
            f"--{prefix}mean is for pixels from 0 to 1: divide it and --{prefix}std by 255"
        )
    if given("output_kind") is not None:
        check_choice(f"--{prefix}output_kind", given("output_kind"), outputs.KINDS)
    framing = config.framing._replace(image_size=given("image_size") or config.image_size or 0)
    output = None if given("output") is None else str(given("output"))
    hints = Hints(
        mean, std, framing, bool(given("bgr")), output, given("output_kind"), given("twin")
    )
    try:
        model = load(source, hints)
    except ValueError as error:  # It knows the flags without their prefix.
        raise ValueError(str(error).replace(" --", f" --{prefix}")) from None
    if own := model.preprocessing.framing:
        model = model.fed(framing=_reframed(own, config, prefix))
    if given("classes") is None:
        return model
    return dataclasses.replace(model, class_names=class_lists.from_flag(str(given("classes"))))


def _reframed(framing: datasets.Framing, config: Any, prefix: str) -> datasets.Framing:
    """`framing` with the resizing flags that have `prefix`."""
    names = ("interpolation", "crop_fraction", "stretch")
    interpolation, crop, stretch = (getattr(config, prefix + name, None) for name in names)
    if interpolation is not None:
        check_choice(f"--{prefix}interpolation", interpolation, datasets.INTERPOLATIONS)
        framing = framing._replace(interpolation=interpolation)
    if crop is None and not stretch:
        return framing
    # A crop that the user states is made of every picture, even of one that looks already cut.
    return framing._replace(
        crop_fraction=crop or 1.0, stretch=bool(stretch), cuts_at_size=bool(crop)
    )
