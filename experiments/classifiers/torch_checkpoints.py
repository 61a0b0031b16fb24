"""PyTorch's classifiers with their preprocessing and class names: timm's, transformers' or bare."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from experiments.classifiers import class_lists, hub, timm_checkpoints
from experiments.classifiers.preprocessing import Preprocessing
from experiments.common.batching import to_float
from experiments.datasets import Framing

PROCESSOR = "preprocessor_config.json"
_RESAMPLING = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # By Pillow's numbers.
_UNCUT_FROM = 384  # ConvNeXt's processor stretches to a side of this or more.
_MOST_MEAN_ERROR = 0.5 / 255  # torchvision's resizing rounds a little differently from Pillow's.


class Checkpoint(NamedTuple):
    """A module, and what it says of itself."""

    module: Any
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] = ()


def from_timm(folder: Path, config: Mapping[str, Any]) -> Checkpoint:
    """The checkpoint in `folder`, as timm itself builds it."""
    import timm

    if not (folder / hub.WEIGHTS).is_file():  # timm would go on to a pickled file.
        raise FileNotFoundError(f"{folder} lacks {hub.WEIGHTS}")
    with timm_checkpoints.errors_named(folder):
        recipe = timm_checkpoints.preprocessing(folder, config["pretrained_cfg"])
        module = timm.create_model(f"local-dir:{folder}", pretrained=True)
    return Checkpoint(module, recipe, timm_checkpoints.class_names(config))


def from_transformers(folder: Path) -> Checkpoint:
    """The image classifier in `folder`. No code in the folder is run."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        module, found = transformers.AutoModelForImageClassification.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # Its own, safetensors' or PyTorch's.
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot load {folder} as an image classifier: {reason}") from None
    if missing := found["missing_keys"]:  # They would be left at random.
        raise ValueError(f"{folder} is no trained classifier: it lacks the weights {min(missing)}")
    if not (folder / PROCESSOR).is_file():
        raise FileNotFoundError(f"{folder} lacks {PROCESSOR}, which says how to feed it")
    return described(module)


def described(module: Any) -> Checkpoint:
    """`module` with the preprocessing and class names that timm or transformers attached to it."""
    if recipe := getattr(module, "pretrained_cfg", None):
        recipe = timm_checkpoints.preprocessing(type(module).__name__, recipe)
        return Checkpoint(module, recipe, timm_checkpoints.class_names(module.pretrained_cfg))
    names = class_lists.in_order(getattr(getattr(module, "config", None), "id2label", None))
    origin = getattr(module, "name_or_path", "")
    unnamed = all(name == f"LABEL_{n}" for n, name in enumerate(names))
    return Checkpoint(module, _processing(origin) if origin else None, () if unnamed else names)


def _processing(origin: str) -> Preprocessing:
    """What a checkpoint's image processor does, confirmed against it on a photograph."""
    import transformers
    from skimage import data

    processor = transformers.AutoImageProcessor.from_pretrained(origin, trust_remote_code=False)

    def process(pixels: np.ndarray) -> np.ndarray:
        batch = processor(Image.fromarray(pixels), return_tensors="pt")["pixel_values"]
        return batch[0].permute(1, 2, 0).numpy()

    # Processors scale, shift and swap channels by many settings. Three plain colours show the sum.
    black, white, red = (
        process(np.full((64, 64, 3), colour, np.uint8)) for colour in (0, 255, (255, 0, 0))
    )
    std = 1 / (white - black)[0, 0]
    mean, std = (tuple(each.astype(float).round(6).tolist()) for each in (-black[0, 0] * std, std))
    colours = "RGB" if red[0, 0, 0] != black[0, 0, 0] else "BGR"
    recipe = Preprocessing(_framing(processor, *black.shape[:2]), mean, std, colours)
    photo = data.chelsea()
    ours, theirs = recipe.deployed_inputs(to_float(photo[None]))[0], process(photo)
    if ours.shape != theirs.shape or np.abs((ours - theirs) * std).mean() > _MOST_MEAN_ERROR:
        raise ValueError(
            f"offgate cannot resize as the {type(processor).__name__} of {origin} does; export the "
            "model to ONNX, and give its preprocessing by flags"
        )
    return recipe


def _framing(processor: Any, height: int, width: int) -> Framing:
    """The resizing and the cut by which `processor` makes an input of this size."""
    size = dict(processor.size)
    side, stretch = (
        size.get("shortest_edge") or size.get("height") or height,
        bool(size.get("height")),
    )
    if crop := getattr(processor, "crop_pct", None):
        stretch = stretch or (side >= _UNCUT_FROM and not getattr(processor, "crop_size", None))
        side = side if stretch and side >= _UNCUT_FROM else int(side / crop)
    # A side is the whole part of the height over the fraction, which must not fall just short.
    fraction = height / side if int(height / (height / side)) == side else height / (side + 0.001)
    interpolation = _RESAMPLING.get(int(processor.resample), "bilinear")
    oblong = width * (width != height)
    return Framing(height, interpolation, fraction, stretch, oblong, rounds_down=True)
