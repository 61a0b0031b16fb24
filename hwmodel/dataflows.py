"""Dataflows: how a layer is divided among the processing elements, and what each one keeps."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.workload import Convolution, Size


class Tile(NamedTuple):
    """A block of a layer's work, as a size along each loop. Kernel columns are never split.

    Attributes:
      groups: groups of a grouped convolution.
      filters: output channels within a group.
      channels: input channels within a group.
      rows: rows of the output.
      columns: columns of the output.
      kernel_rows: rows of the kernel.
    """

    groups: Size = 1
    filters: Size = 1
    channels: Size = 1
    rows: Size = 1
    columns: Size = 1
    kernel_rows: Size = 1


class Mapping(NamedTuple):
    """How a layer is placed on the array of processing elements.

    The array takes the layer in steps of `each` times `spread`, which must cover whole kernels.
    The loops over steps are, from the outside, groups, filters, channels and pixels.

    Attributes:
      each: one element's work in a step. It slides along the columns, holding one window of inputs.
      spread: how many elements work side by side along each loop.
      outputs_stay: swaps the last two loops, so that elements keep partial sums and not weights.
    """

    each: Tile
    spread: Tile
    outputs_stay: bool


Dataflow = Callable[[Convolution, Array, Array, Array], Mapping]
"""A function (layer, elements, room, sum_size) that chooses a layer's Mapping.

`layer` is `completed`, and `elements` is the number of processing elements. `room` is the size of
one scratchpad and `sum_size` that of a partial sum, both in operands.
"""


def row_stationary(layer: Convolution, elements: Array, room: Array, sum_size: Array) -> Mapping:
    """Eyeriss's dataflow, in which an element slides one kernel row along one input row.

    It holds that row for several filters and channels. A column of `kernel` elements makes one
    output row.
    """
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
    """The dataflow in which an element keeps one output pixel's sums, for several filters."""
    filters = _filters_beside(layer.kernel * layer.kernel_width, layer, room, sum_size)
    each = Tile(filters=filters, kernel_rows=layer.kernel)
    order = ("columns", "rows", "filters", "groups")
    return Mapping(*_share_out(layer, each, elements, order), outputs_stay=True)


def weight_stationary(layer: Convolution, elements: Array, room: Array, sum_size: Array) -> Mapping:
    """The dataflow in which an element keeps whole kernels of one filter while inputs stream by."""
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
    """The full extent of each of `layer`'s loops, as a Tile."""
    filters, channels = (quotient(n, layer.groups) for n in (layer.filters, layer.channels))
    return Tile(layer.groups, filters, channels, layer.height, layer.width, layer.kernel)


def quotient(dividend: ArrayLike, divisor: ArrayLike) -> Array:
    """Floor division of whole floats. The half absorbs the error of a GPU's fast division."""
    return jnp.floor((jnp.floor(dividend) + 0.5) / divisor)


def pieces(extent: ArrayLike, size: ArrayLike) -> Array:
    """How many pieces of `size` it takes to cover `extent`: division, rounded up."""
    return quotient(extent - 1, size) + 1


def _even(most: ArrayLike, extent: ArrayLike) -> Array:
    """The smallest size that cuts `extent` into as few pieces as `most` does."""
    return pieces(extent, pieces(extent, jnp.maximum(most, 1)))


def _filters_beside(window: ArrayLike, layer: Convolution, room: Array, sum_size: Array) -> Array:
    """How many filters a scratchpad holds beside `window` inputs, at as many weights and a sum."""
    return _even(quotient(room - window, window + sum_size), loops(layer).filters)


def _share_out(
    layer: Convolution, each: Tile, elements: Array, order: tuple[str, ...]
) -> tuple[Tile, Tile]:
    """A Mapping's `each` and `spread`, from spreading the loops in `order` over the elements.

    Each loop gets the elements that those before it left. Any still idle share the filters.
    """
    whole, spread = loops(layer), {}
    for name in order:
        spread[name] = _even(elements, pieces(getattr(whole, name), getattr(each, name)))
        elements = quotient(elements, spread[name])
    filters = jnp.minimum(each.filters, pieces(whole.filters, spread["filters"] * elements))
    spread["filters"] = _even(spread["filters"] * elements, pieces(whole.filters, filters))
    return each._replace(filters=filters), Tile(**spread)
