"""Detectors as safetensors files, and the ones that ship with offgate."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import qes
from experiments.common.rows import Row
from experiments.datasets import Framing
from experiments.detectors.sources import UsualRanges
from experiments.storage import cards

FILE_NAME = "detector.safetensors"
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("weights/*.safetensors"))}
_KIND = cards.Kind("detector", "train_detector", key="offgate_detector", version=2)


class Stored(NamedTuple):
    """A trained detector, with all that its file records of how it was made and tested."""

    detector: qes.Detector
    image_size: int  # The side of the natural images that set its boundaries.
    framing: Framing | None  # How those were resized on reading, if they were.
    origin: dict[str, Any]  # How it was made.
    figures: list[Row]  # What `train_detector` measured, a row for each kind of image.
    usual: UsualRanges | None = None  # Of the images that set its boundaries, if it records them.


def to_bytes(stored: Stored) -> bytes:
    """The content of detector.safetensors."""
    detector = stored.detector
    design = detector.architecture._asdict() | {"bits": detector.bits}
    tensors = detector.boundaries._asdict() | {
        f"{index}/{name}": getattr(layer, name)
        for index, layer in enumerate(detector.layers)
        for name in _layer_shapes(detector.architecture, index)
    }
    arrays = {name: np.array(value, np.float32, order="C") for name, value in tensors.items()}
    return _KIND.to_bytes(stored._asdict() | {"detector": design}, arrays)


def load(source: str | os.PathLike) -> Stored:
    """Loads a shipped detector by name, or a folder from `train_detector`, or the file in it."""
    path = SHIPPED.get(str(source), Path(source))
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"--detector={source} is neither a result of offgate train_detector nor one of "
            f"{', '.join(SHIPPED)}"
        )
    with _KIND.opened(path) as (card, tensors):
        detector = _assemble(card["detector"], tensors)
        framing = card["framing"] and Framing(*card["framing"])
        records = (card["origin"], card["figures"], card.get("usual"))
        return Stored(detector, card["image_size"], framing, *records)


def _assemble(design: dict[str, Any], tensors: dict[str, np.ndarray]) -> qes.Detector:
    design = {"input_bits": None} | design  # Format 1 has none.
    shape = qes.Architecture(*(design[name] for name in qes.Architecture._fields))
    for bits in (design["bits"], shape.input_bits or design["bits"]):
        qes.activation_step(1.0, bits)  # Refuses a width that does not exist.

    def tensor(name: str, expected: tuple[int, ...]) -> jax.Array:
        value = tensors[name]
        usable = value > 0 if name.endswith("limit") else np.isfinite(value)
        if value.shape != expected or not usable.all():
            raise ValueError(f"its tensor {name} is damaged")
        return jax.device_put(value)

    layers = tuple(
        qes.Layer(
            bits=design["bits"],
            padded=shape.padded,
            input_bits=shape.layer(index).input_bits,
            **{n: tensor(f"{index}/{n}", s) for n, s in _layer_shapes(shape, index).items()},
        )
        for index in range(len(shape.layers))
    )
    boundaries = (tensor(name, (len(layers),)) for name in qes.Boundaries._fields)
    return qes.Detector(layers, qes.Boundaries(*boundaries))


def _layer_shapes(shape: qes.Architecture, index: int) -> dict[str, tuple[int, ...]]:
    inputs, outputs = shape.layers[index]
    kernel = (shape.kernel, shape.kernel, inputs, outputs)
    head = {"head": (outputs,)} if shape.head else {}
    return {"kernel": kernel, "bias": (outputs,), "ceiling": (), "limit": (), **head}
