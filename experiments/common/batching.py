"""Feeds stored 8-bit images to compiled functions, in batches of one shape."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from experiments.common import terminal
from experiments.common.threads import map_on_threads

_PIXELS_IN_A_CPU_BATCH = 50 * 32 * 32
_PIXELS_IN_A_GPU_BATCH = 2000 * 32 * 32
_PIXELS_FOR_A_THREAD = 250 * 32 * 32
_FEWEST, _MOST_PIXELS = 8, 20_000 * 32 * 32
# Up to 3 times the images, and so many pixels, filling a lone batch beats compiling for its size.
_MOST_FILLING, _MOST_PIXELS_OF_FILLING = 3, 6 * 224 * 224
# XLA stops at 256-bit vectors, and shares out operations of microseconds between busy cores.
_ON_ONE_CORE = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def to_float(images: np.ndarray) -> np.ndarray:
    """8-bit pixels as float32 in [0, 1]."""
    return np.divide(images, 255, dtype=np.float32)


def to_uint8(images: Any) -> np.ndarray:
    """Pixels in [0, 1], rounded to 8 bits."""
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
    each = max(height * width, working_side**2)
    size = max(_FEWEST, pixels // each) * batches_at_once
    if batches_at_once > 1:  # Evened out, since filling up so large a batch is costly.
        size = min(size, max(_FEWEST, _MOST_PIXELS // (height * width)))
        size = math.ceil(count / math.ceil(count / size))
    elif (size - count) * each > min(_MOST_FILLING * count * each, _MOST_PIXELS_OF_FILLING):
        size = count

    def on_floats(*batch: np.ndarray) -> Any:
        return function(*(to_float(part) if part.dtype == np.uint8 else part for part in batch))

    return _joined(on_floats, arrays, size, description, threads=1)


def map_on_all_cores(function: Partial, images: Any, *others: Any, description: str) -> Any:
    """`map_batches` for a compiled loop over single 8-bit images, which would keep to one core."""
    count, height, width, _ = images.shape
    size = min(count, max(1, _PIXELS_FOR_A_THREAD // (height * width)))
    compiled = functools.partial(_alone, function)
    return _joined(compiled, [images, *others], size, description, threads=None)


@jax.jit(compiler_options=_ON_ONE_CORE)
def _alone(function: Partial, images: jax.Array, *others: jax.Array) -> Any:
    return function(images / 255, *others)


def _joined(
    function: Callable,
    arrays: Sequence[Any],
    size: int,
    description: str | None,
    threads: int | None,
) -> Any:
    count = len(arrays[0])

    def run(start: int) -> Any:
        rows = np.arange(start, start + size) % count
        return jax.device_get(function(*(array[rows] for array in arrays)))

    starts = range(0, count, size)
    outputs = list(terminal.track(map_on_threads(run, starts, threads), description, len(starts)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *outputs)
