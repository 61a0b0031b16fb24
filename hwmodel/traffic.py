"""What one mapping of one layer moves between the caches and the elements, in closed form."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from hwmodel.dataflows import Mapping, Tile, loops, pieces
from hwmodel.workload import Convolution


class Transfers(NamedTuple):
    """How many values of each kind move between the caches and the elements, padding included.

    Attributes:
      weights: weights sent to the elements.
      inputs: inputs sent to the elements.
      sums_out: sums that leave the elements, finished or not.
      sums_back: unfinished sums that return to them.
    """

    weights: Array
    inputs: Array
    sums_out: Array
    sums_back: Array

    def size(self, sum_size: Array) -> Array:
        """All transfers in operands, where a sum counts as `sum_size` of them."""
        return self.weights + self.inputs + (self.sums_out + self.sums_back) * sum_size


class LayerTransfers(NamedTuple):
    """One layer's transfers, counted at both ends of the array's network, and its cycles.

    Attributes:
      caches: at the caches. A value is sent once to all elements that need it, and sums are added
        on their way back.
      elements: at the elements, where every copy of a value and every part of a sum counts.
      cycles: at one MAC a cycle in each element. A step lasts as long as its busiest element.
    """

    caches: Transfers
    elements: Transfers
    cycles: Array


def traffic(layer: Convolution, mapping: Mapping) -> LayerTransfers:
    """Counts the transfers and cycles of a `completed` layer under `mapping`."""
    whole, step = loops(layer), step_of(mapping)
    steps, parts = Tile(*map(pieces, whole, step)), Tile(*map(pieces, whole, mapping.each))
    active = Tile(*map(jnp.minimum, mapping.spread, parts))
    sums_back = layer.outputs * jnp.where(mapping.outputs_stay, 0, steps.channels - 1)
    # With one step of channels, there are no other weights to make room for.
    weights_move = mapping.outputs_stay & (steps.channels > 1)
    # Nor other inputs, if one window is all that an element ever sees of a group.
    inputs_stay = steps.channels * steps.rows * steps.columns * mapping.each.columns == 1

    def transfers(tile: Tile, count: Tile, at_once: Tile) -> Transfers:
        """The transfers of a layer cut into `count` tiles, with `at_once` held at a time."""
        loads = jnp.where(weights_move, count.rows * count.columns, at_once.rows * at_once.columns)
        rows = _inputs_along(layer.height, count.rows, tile.kernel_rows, layer) * count.kernel_rows
        columns = _inputs_along(layer.width, count.columns, layer.kernel_width, layer)
        summands = jnp.where(mapping.outputs_stay, at_once.channels, count.channels)
        passes = jnp.where(inputs_stay, at_once.filters, count.filters)
        inputs = rows * columns * layer.channels * passes
        return Transfers(
            layer.weights * loads, inputs, layer.outputs * summands * count.kernel_rows, sums_back
        )

    # Only the last step along a loop can be short.
    cycles = (
        (n - 1) * each + jnp.minimum(each, extent - (n - 1) * size)
        for n, each, extent, size in zip(steps, mapping.each, whole, step, strict=True)
    )
    return LayerTransfers(
        transfers(step, steps, Tile()),
        transfers(mapping.each, parts, active),
        math.prod(cycles) * layer.kernel_width,
    )


def step_of(mapping: Mapping) -> Tile:
    """The tile that the whole array works on in one step."""
    return Tile(*map(jnp.multiply, mapping.each, mapping.spread))


def _inputs_along(outputs: Array, tiles: Array, taps: Array, layer: Convolution) -> Array:
    """The inputs read along one axis: all taps for a tile's first output, then only new ones."""
    return tiles * taps + (outputs - tiles) * jnp.minimum(layer.stride, taps)
