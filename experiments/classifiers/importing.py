"""Makes a classifier of a model in its runtime: it finds the input, the output and a gradient."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers import extras, outputs
from experiments.classifiers.classifier import Classifier
from experiments.classifiers.deployed import TWIN, Deployed
from experiments.classifiers.hints import Hints
from experiments.classifiers.preprocessing import Preprocessing
from experiments.classifiers.runtimes.interface import Runtime
from experiments.classifiers.torch_checkpoints import Checkpoint
from experiments.datasets import Framing
from experiments.storage.files import stamps

SUFFIXES = (".onnx", ".tflite")


def from_file(path: Path, hints: Hints, twin: Classifier | None) -> Classifier:
    """An ONNX or TFLite file. Its gradients are `twin`'s, or else those of its imported graph."""
    extras.require(path.suffix.lower()[1:], path)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is no file")
    runtime = _runtime(path, stamps(path.absolute()), hints.output)
    port = runtime.port
    recipe = hints.preprocessing(_framing(path, hints, port.height, port.width))
    if port.channels == 1:
        if hints.bgr or len({*recipe.mean}) + len({*recipe.std}) > 2:
            raise ValueError(f"{path} takes grey images: give one mean and deviation, and no BGR")
        recipe = recipe._replace(colours="grey")
    if port.levels and port.levels[:2] == (1, 0) and not (hints.mean or hints.std):
        # Bytes with no scale are the pixels themselves.
        recipe = recipe._replace(mean=(abs(port.levels.span[0]) / 255,) * 3, std=(1 / 255,) * 3)
    return _classifier(runtime, recipe, hints, twin, runtime.class_names, guessed=True)


def from_torch(
    checkpoint: Checkpoint, source: str, hints: Hints, twin: Classifier | None
) -> Classifier:
    """A PyTorch module, with its own preprocessing unless `hints` give one."""
    from experiments.classifiers.runtimes.pytorch import TorchRuntime

    module, own, names = checkpoint
    guessed = bool(own is None or hints.mean or hints.std or hints.bgr)
    framing = own.framing if own else _framing(source, hints, 0, 0)
    recipe = own if own and not guessed else hints.preprocessing(framing)
    runtime = TorchRuntime(module, source, _probes(recipe)[:1], hints.output)
    return _classifier(runtime, recipe, hints, twin, names, guessed)


# Runtimes and graphs are compared by identity, so a second copy would compile everything anew.
@functools.lru_cache(maxsize=4)
def _runtime(path: Path, state: str, output: str | None) -> Runtime:
    if path.suffix.lower() == ".onnx":
        from experiments.classifiers.runtimes.onnx_runtime import OnnxRuntime

        return OnnxRuntime(path, output)
    from experiments.classifiers.runtimes.litert import LiteRuntime

    return LiteRuntime(path, output)


def _framing(source: object, hints: Hints, height: int, width: int) -> Framing:
    framing = hints.framing or Framing(0)
    height, width = (side or framing.image_size or max(height, width) for side in (height, width))
    if not height:
        raise ValueError(
            f"{source} takes images of any size; give the one it learned as --image_size"
        )
    return framing._replace(image_size=height, image_width=width * (width != height))


def _classifier(
    runtime: Runtime,
    recipe: Preprocessing,
    hints: Hints,
    twin: Classifier | None,
    class_names: tuple[str, ...],
    guessed: bool,
) -> Classifier:
    scores = runtime.scores(_probes(recipe))
    kind = hints.output_kind or outputs.kind_of(scores[np.isfinite(scores).all(axis=1)])
    if kind is None:
        raise ValueError(
            f"the scores of {runtime.source} lie from 0 to 1 but do not sum to 1; say what they "
            "are with --output_kind, or choose others with --output"
        )
    if twin is None:
        core, gradients = _own_gradients(runtime, kind)
    else:
        core, gradients = Partial(_Twin(recipe, twin.preprocessing), twin.backbone), TWIN
    classes = max(scores.shape[1], 2)
    deployed = Deployed(runtime, kind, classes, gradients, None, guessed, not hints.output_kind)
    return Classifier(core, recipe, class_names, deployed=deployed)


def _probes(recipe: Preprocessing) -> np.ndarray:
    """Inputs from faint to far too strong, on some of which any logit leaves the range 0 to 1."""
    assert recipe.framing is not None
    shape, rng = (
        (*recipe.framing.shape, 1 if recipe.colours == "grey" else 3),
        np.random.default_rng(0),
    )
    levels = [(0.5, 0.2), (-3, 1), (3, 1), (128, 50)]
    return np.stack([rng.normal(*level, shape) for level in levels]).astype(np.float32)


@functools.lru_cache(maxsize=4)
def _own_gradients(runtime: Runtime, kind: str) -> tuple[Partial, str | None]:
    """The runtime's logits in JAX, and where they come from; or else a function that refuses."""
    try:
        # A saturated softmax has no gradient, so its input is taken where it can be found.
        scores, unsquashed = runtime.differentiable(unsquashed=kind == "probabilities")
    except ValueError as error:
        return Partial(_NoGradient(f"cannot differentiate {runtime.source}: {error}")), None
    origin = "its imported graph" if runtime.is_imported else runtime.name
    return Partial(AsLogits("logits" if unsquashed else kind), scores), origin


class AsLogits(NamedTuple):
    """The function from a backbone that gives scores of this `kind`, and its inputs, to logits."""

    kind: str

    def __call__(self, backbone: Partial, inputs: Array) -> Array:
        return outputs.traced_logits(backbone(inputs), self.kind)


class _NoGradient(NamedTuple):
    """Stands for the backbone of a model that only its runtime can run, and raises the `reason`."""

    reason: str

    def __call__(self, *_: Any) -> Array:
        raise ValueError(self.reason)


class _Twin(NamedTuple):
    """Feeds a twin the part of the image that the model sees, normalised in the twin's own way."""

    model: Preprocessing
    twin: Preprocessing

    def __call__(self, backbone: Partial, inputs: Array) -> Array:
        own = self.twin.framing
        whole = own and own._replace(crop_fraction=1.0, stretch=True)
        return self.twin._replace(framing=whole)(backbone, self.model.pixels(inputs))
