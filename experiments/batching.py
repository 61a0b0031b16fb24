"""Feeds stored 8-bit images to compiled functions, in batches of one shape."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from experiments import terminal

_PIXELS_IN_A_CPU_BATCH = 50 * 32 * 32
_PIXELS_IN_A_GPU_BATCH = 2000 * 32 * 32
_FEWEST, _MOST_PIXELS = 8, 20_000 * 32 * 32


def to_float(images: np.ndarray) -> np.ndarray:
    return images.astype(np.float32) / 255


def to_uint8(images: Any) -> np.ndarray:
    return np.round(np.asarray(images) * 255).astype(np.uint8)


def map_batches(
    function: Callable[..., Any],
    *arrays: Any,
    description: str | None,
    batches_at_once: int = 1,
    working_side: int = 0,
) -> Any:
    """Calls `function` on batches of `arrays`, and joins the pytrees that it returns.

    The first array holds images, and 8-bit arrays arrive as floats in [0, 1]. The last batch is
    filled up with earlier rows, so that `function` compiles once. A function that divides its
    work by itself can ask for several `batches_at_once`; one that enlarges the images
    gives their `working_side`.
    """
    count, height, width, _ = arrays[0].shape
    pixels = _PIXELS_IN_A_CPU_BATCH if jax.default_backend() == "cpu" else _PIXELS_IN_A_GPU_BATCH
    batch_size = min(
        count, max(_FEWEST, pixels // max(height * width, working_side**2)) * batches_at_once
    )
    if batches_at_once > 1:  # Evened out, since filling up so large a batch is costly.
        batch_size = min(batch_size, max(_FEWEST, _MOST_PIXELS // (height * width)))
        batch_size = math.ceil(count / math.ceil(count / batch_size))
    outputs, starts = [], range(0, count, batch_size)
    for start in terminal.track(starts, description) if description else starts:
        batch = [array[np.arange(start, start + batch_size) % count] for array in arrays]
        floats = [to_float(part) if part.dtype == np.uint8 else part for part in batch]
        outputs.append(jax.device_get(function(*floats)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
