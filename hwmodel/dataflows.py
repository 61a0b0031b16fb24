"""Dataflows: which part of a layer each element works on, and what stays put meanwhile."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.workload import Convolution, Size


class Tile(NamedTuple):
    """A size along each of a layer's loops. Kernel columns are never split."""

    groups: Size = 1
    filters: Size = 1  # This and the next are within a group.
    channels: Size = 1
    rows: Size = 1  # Of the output.
    columns: Size = 1
    kernel_rows: Size = 1


class Mapping(NamedTuple):
    """The array takes the layer in steps of `each` times `spread`, which cover whole kernels.

    The loops over steps are, from the outside, groups, filters, channels and pixels.
    """

    each: Tile  # One element's work in a step. It slides along the columns, holding one window.
    spread: Tile  # Elements side by side.
    outputs_stay: bool  # Swaps the last two loops, so that sums stay in place of weights.


Dataflow = Callable[[Convolution, Array, Array, Array], Mapping]
"""From a completed layer, the elements, and the sizes of a scratchpad and a sum in operands."""


def row_stationary(layer: Convolution, elements: Array, room: Array, sum_size: Array) -> Mapping:
    """Eyeriss: an element holds one kernel row of some filters and channels, and slides it along
    one input row. A column of `kernel` elements makes one output row."""
    kernel_rows = jnp.where(elements >= layer.kernel, 1, layer.kernel)
    taps = kernel_rows * layer.kernel_width
    # A sum moves twice where an input moves once, so channels get twice the filters' share.
    most = jnp.minimum(jnp.floor(jnp.sqrt(2 * room / taps)), quotient(room - sum_size, 2 * taps))
    channels = _even(most, loops(layer).channels)
    filters = _filters_beside(taps * channels, layer, room, sum_size)
    each = Tile(1, filters, channels, 1, layer.width, kernel_rows)
    order = ("kernel_rows", "filters", "channels", "rows", "groups")
    return Mapping(*_share_out(layer, each, elements, order), outputs_stay=False)


def output_stationary(layer: Convolution, elements: Array, room: Array, sum_size: Array) -> Mapping:
    """An element owns one output pixel, and holds its sums for some filters until they are done."""
    filters = _filters_beside(layer.kernel * layer.kernel_width, layer, room, sum_size)
    each = Tile(filters=filters, kernel_rows=layer.kernel)
    order = ("columns", "rows", "filters", "groups")
    return Mapping(*_share_out(layer, each, elements, order), outputs_stay=True)


def weight_stationary(layer: Convolution, elements: Array, room: Array, sum_size: Array) -> Mapping:
    """An element holds whole kernels of one filter while every window of the image streams by."""
    most = quotient(room - sum_size, 2 * layer.kernel * layer.kernel_width)
    each = Tile(1, 1, _even(most, loops(layer).channels), 1, layer.width, layer.kernel)
    order = ("filters", "channels", "rows", "groups")
    return Mapping(*_share_out(layer, each, elements, order), outputs_stay=False)


DATAFLOWS: dict[str, Dataflow] = {
    "row_stationary": row_stationary,
    "output_stationary": output_stationary,
    "weight_stationary": weight_stationary,
}


def loops(layer: Convolution) -> Tile:
    """The whole layer as a tile."""
    filters, channels = (quotient(n, layer.groups) for n in (layer.filters, layer.channels))
    return Tile(layer.groups, filters, channels, layer.height, layer.width, layer.kernel)


def quotient(dividend: ArrayLike, divisor: ArrayLike) -> Array:
    """Floor division of whole floats. The half absorbs the error of a GPU's fast division."""
    return jnp.floor((jnp.floor(dividend) + 0.5) / divisor)


def pieces(extent: ArrayLike, size: ArrayLike) -> Array:
    return quotient(extent - 1, size) + 1


def _even(most: ArrayLike, extent: ArrayLike) -> Array:
    """The smallest size that cuts `extent` into as few pieces as `most` does."""
    return pieces(extent, pieces(extent, jnp.maximum(most, 1)))


def _filters_beside(window: ArrayLike, layer: Convolution, room: Array, sum_size: Array) -> Array:
    """Beside a window of inputs, each filter needs as many weights and one sum."""
    return _even(quotient(room - window, window + sum_size), loops(layer).filters)


def _share_out(
    layer: Convolution, each: Tile, elements: Array, order: tuple[str, ...]
) -> tuple[Tile, Tile]:
    """Spreads each loop in turn over the elements that are left. Any over share the filters."""
    whole, spread = loops(layer), {}
    for name in order:
        spread[name] = _even(elements, pieces(getattr(whole, name), getattr(each, name)))
        elements = quotient(elements, spread[name])
    filters = jnp.minimum(each.filters, pieces(whole.filters, spread["filters"] * elements))
    spread["filters"] = _even(spread["filters"] * elements, pieces(whole.filters, filters))
    return each._replace(filters=filters), Tile(**spread)
