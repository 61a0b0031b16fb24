"""A universal perturbation as a safetensors file."""

from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

FORMAT = 1
FILE_NAME = "universal.safetensors"


def to_bytes(delta: np.ndarray) -> bytes:
    """The content of universal.safetensors for a perturbation [H, W, 3]."""
    return safetensors.numpy.save({"delta": np.ascontiguousarray(delta)}, {"format": str(FORMAT)})


def read(path: Path) -> np.ndarray:
    """The perturbation [H, W, 3] in the file, or the folder, that `offgate attack` wrote."""
    path = path / FILE_NAME if path.is_dir() else path
    try:
        with safetensors.safe_open(path, "numpy") as file:
            version, delta = int((file.metadata() or {})["format"]), file.get_tensor("delta")
    except (safetensors.SafetensorError, KeyError, ValueError):
        raise ValueError(f"{path} is no perturbation from offgate attack") from None
    if version > FORMAT:
        raise ValueError(f"{path} is in format {version}, which needs a newer offgate")
    if delta.ndim != 3 or not np.all(np.abs(delta) <= 1):
        raise ValueError(f"{path} is damaged: it must hold an image's change, from -1 to 1")
    return delta.astype(np.float32)
