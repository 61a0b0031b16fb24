"""Feeds stored 8-bit images to compiled functions, in batches of one shape."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from experiments import terminal

_PIXELS_IN_A_CPU_BATCH = 50 * 32 * 32
_PIXELS_IN_A_GPU_BATCH = 2000 * 32 * 32
_PIXELS_FOR_A_THREAD = 250 * 32 * 32
_FEWEST, _MOST_PIXELS = 8, 20_000 * 32 * 32


def to_float(images: np.ndarray) -> np.ndarray:
    return np.divide(images, 255, dtype=np.float32)


def to_uint8(images: Any) -> np.ndarray:
    return np.round(np.asarray(images) * 255).astype(np.uint8)


def map_batches(
    function: Callable[..., Any],
    *arrays: Any,
    description: str | None,
    batches_at_once: int = 1,
    working_side: int = 0,
    on_all_cores: bool = False,
) -> Any:
    """Calls `function` on batches of `arrays`, and joins the pytrees that it returns.

    The first array holds images, and 8-bit arrays arrive as floats in [0, 1]. The last batch is
    filled up with earlier rows, so that `function` compiles once. A function that divides its
    work by itself can ask for several `batches_at_once`; one that enlarges the images
    gives their `working_side`; a loop over single images, which XLA would keep on one core, asks
    to run `on_all_cores`.
    """
    count, height, width, _ = arrays[0].shape
    pixels = _PIXELS_IN_A_CPU_BATCH if jax.default_backend() == "cpu" else _PIXELS_IN_A_GPU_BATCH
    size = min(
        count, max(_FEWEST, pixels // max(height * width, working_side**2)) * batches_at_once
    )
    if batches_at_once > 1:  # Evened out, since filling up so large a batch is costly.
        size = min(size, max(_FEWEST, _MOST_PIXELS // (height * width)))
        size = math.ceil(count / math.ceil(count / size))
    if on_all_cores:
        size = min(count, max(1, _PIXELS_FOR_A_THREAD // (height * width)))

    def run(start: int) -> Any:
        batch = [array[np.arange(start, start + size) % count] for array in arrays]
        return jax.device_get(function(*(to_float(x) if x.dtype == np.uint8 else x for x in batch)))

    starts = range(0, count, size)
    threads = ThreadPoolExecutor(os.cpu_count())
    try:
        running = threads.map(run, starts) if on_all_cores else map(run, starts)
        outputs = [next(running) for _ in terminal.track(starts, description)]
    finally:
        threads.shutdown(cancel_futures=True)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
