"""Detectors as safetensors files, and the ones that ship with offgate."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

import qes
from experiments.datasets import Framing
from experiments.storage.results import Row

FORMAT = 1
FILE_NAME = "detector.safetensors"
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("weights/*.safetensors"))}
_CARD = "offgate_detector"


class Stored(NamedTuple):
    detector: qes.Detector
    image_size: int  # The side of the natural images that set its boundaries.
    framing: Framing | None  # How those were resized on reading, if they were.
    origin: dict[str, Any]  # How it was made.
    figures: list[Row]  # What `train_detector` measured, a row for each kind of image.


def to_bytes(stored: Stored) -> bytes:
    detector = stored.detector
    card = stored._asdict() | {
        "format": FORMAT,
        "detector": detector.architecture._asdict() | {"bits": detector.bits},
    }
    tensors = detector.boundaries._asdict() | {
        f"{index}/{name}": getattr(layer, name)
        for index, layer in enumerate(detector.layers)
        for name in _layer_shapes(detector.architecture, index)
    }
    arrays = {name: np.array(value, np.float32, order="C") for name, value in tensors.items()}
    return safetensors.numpy.save(arrays, {_CARD: json.dumps(card)})


def load(source: str | os.PathLike) -> Stored:
    """A shipped detector's name, a folder from `train_detector`, or the file in it."""
    path = SHIPPED.get(str(source), Path(source))
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(
            f"--detector={source} is neither a result of offgate train_detector nor one of "
            f"{', '.join(SHIPPED)}"
        )
    try:
        with safetensors.safe_open(path, "numpy") as file:
            card = json.loads((file.metadata() or {})[_CARD])
        if card["format"] > FORMAT:
            raise ValueError(f"its format {card['format']} needs a newer offgate")
        detector = _assemble(card["detector"], safetensors.numpy.load_file(path))
        framing = card["framing"] and Framing(*card["framing"])
        return Stored(detector, card["image_size"], framing, card["origin"], card["figures"])
    except (KeyError, TypeError, IndexError):
        raise ValueError(f"{path} was not written by offgate train_detector") from None
    except (safetensors.SafetensorError, ValueError) as error:
        raise ValueError(f"cannot read the detector {path}: {error}") from None


def _assemble(design: dict[str, Any], tensors: dict[str, np.ndarray]) -> qes.Detector:
    shape = qes.Architecture(*(design[name] for name in qes.Architecture._fields))
    qes.activation_step(1.0, design["bits"])  # Refuses a width that does not exist.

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
