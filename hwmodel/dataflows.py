"""Dataflows: which part of a layer the array holds at once, and what stays put meanwhile."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.workload import Convolution


class Tiling(NamedTuple):
    """The array works through the layer one tile of this shape at a time."""

    filters: ArrayLike
    channels: ArrayLike
    rows: ArrayLike  # Of the output.
    columns: ArrayLike
    outputs_stay: bool  # The innermost loop is over channel tiles. If not, it is over pixel tiles.


def row_stationary(layer: Convolution, elements: Array, scratchpad_values: Array) -> Tiling:
    """Eyeriss: an element holds one kernel row of some filters and channels, and slides it along
    one input row. A column of `kernel` elements makes one output row."""
    # It holds kernel x channels x filters weights, kernel x channels inputs, and a sum per filter.
    channels = _between(1, jnp.sqrt(scratchpad_values / layer.kernel), layer.channels)
    window = layer.kernel * channels
    filters = _between(1, (scratchpad_values - window) // (window + 1), layer.filters)
    rows = _between(1, elements // layer.kernel, layer.height)
    return Tiling(filters, channels, rows, layer.width, outputs_stay=False)


def output_stationary(layer: Convolution, elements: Array, scratchpad_values: Array) -> Tiling:
    """An element owns one output pixel, and holds its sums for some filters until they are done."""
    columns = _between(1, elements, layer.width)
    rows = _between(1, elements // columns, layer.height)
    window = layer.kernel * layer.kernel
    filters = _between(1, (scratchpad_values - window) // (window + 1), layer.filters)
    return Tiling(filters, 1, rows, columns, outputs_stay=True)


def weight_stationary(layer: Convolution, elements: Array, scratchpad_values: Array) -> Tiling:
    """An element holds whole kernels of one filter while every window of the image streams by."""
    filters = _between(1, elements, layer.filters)
    each = (scratchpad_values - 1) // (2 * layer.kernel * layer.kernel)
    channels = _between(1, each * (elements // filters), layer.channels)
    return Tiling(filters, channels, 1, 1, outputs_stay=False)


DATAFLOWS: dict[str, Callable[[Convolution, Array, Array], Tiling]] = {
    "row_stationary": row_stationary,
    "output_stationary": output_stationary,
    "weight_stationary": weight_stationary,
}


def _between(low: int, value: ArrayLike, high: ArrayLike) -> Array:
    return jnp.clip(jnp.floor(value), low, high)
