"""What one mapping of one layer moves between the caches and the elements, in closed form."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from hwmodel.dataflows import Mapping, Tile, loops, pieces
from hwmodel.workload import Convolution


class Transfers(NamedTuple):
    """Values that cross one side of the array's network. Padding moves like any input."""

    weights: Array
    inputs: Array
    sums_out: Array  # Finished or not.
    sums_back: Array

    def size(self, sum_size: Array) -> Array:
        """In operands."""
        return self.weights + self.inputs + (self.sums_out + self.sums_back) * sum_size


class LayerTransfers(NamedTuple):
    caches: Transfers  # A value is sent once to all that need it, and sums are added on their way.
    elements: Transfers  # Every copy and every part counts.
    cycles: Array  # At one MAC a cycle. A step lasts as long as its busiest element.


def traffic(layer: Convolution, mapping: Mapping) -> LayerTransfers:
    """`layer` is completed."""
    whole, step = loops(layer), step_of(mapping)
    steps, parts = Tile(*map(pieces, whole, step)), Tile(*map(pieces, whole, mapping.each))
    active = Tile(*map(jnp.minimum, mapping.spread, parts))
    sums_back = layer.outputs * jnp.where(mapping.outputs_stay, 0, steps.channels - 1)
    # With one step of channels, there are no other weights to make room for.
    weights_move = mapping.outputs_stay & (steps.channels > 1)
    # Nor other inputs, if one window is all that an element ever sees of a group.
    inputs_stay = steps.channels * steps.rows * steps.columns * mapping.each.columns == 1

    def transfers(tile: Tile, count: Tile, at_once: Tile) -> Transfers:
        """For a layer cut into `count` tiles, of which `at_once` are held at a time."""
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
    """What the whole array works on at once."""
    return Tile(*map(jnp.multiply, mapping.each, mapping.spread))


def _inputs_along(outputs: Array, tiles: Array, taps: Array, layer: Convolution) -> Array:
    """A tile's first output needs all its taps, and each later one those that are new."""
    return tiles * taps + (outputs - tiles) * jnp.minimum(layer.stride, taps)
