"""Calls NumPy functions, such as another runtime, from inside JAX's compiled programs."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback


def on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *arrays: Array) -> Array:
    """The floats of `shape` that `function` computes from `arrays`, under `jit` and `vmap` too.

    `function` must treat each row of the arrays apart, and give a row for each.
    """
    result = jax.ShapeDtypeStruct(shape, arrays[0].dtype)
    row_shapes = [each.shape[1:] for each in arrays]

    def on_rows(*given: object) -> np.ndarray:
        """Each `vmap` puts one more axis before the rows."""
        pairs = list(zip(map(np.asarray, given), row_shapes, strict=True))
        rows = function(*(each.reshape(-1, *row) for each, row in pairs))
        outer = pairs[0][0].shape[: -len(row_shapes[0]) - 1]
        return rows.reshape(*outer, *shape).astype(result.dtype)

    if jax.default_backend() != "cpu":
        return jax.pure_callback(on_rows, result, *arrays, vmap_method="broadcast_all")

    # On a CPU with few cores `pure_callback` can wait for ever: it copies its arguments on the very
    # threads that are waiting for it.
    def fill(context: object, out: object, *given: object) -> None:
        np.asarray(out)[...] = on_rows(*given)

    return buffer_callback(fill, result, vmap_method="broadcast_all")(*arrays)
