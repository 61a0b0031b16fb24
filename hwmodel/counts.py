"""Operations and memory accesses for one image, in closed form.

Counts are floats, so they never overflow. They are exact up to 2^24 in float32, good to seven
digits above that, and exact under `jax.enable_x64`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.dataflows import DATAFLOWS, Tiling
from hwmodel.platforms import Platform
from hwmodel.workload import Convolution

SCRATCHPAD_ACCESSES_PER_MAC = 4  # A weight, an input, and a partial sum out and back.


class Counts(NamedTuple):
    """Each [..., layers]. An access moves one value; partial sums are as wide as operands."""

    macs: Array
    accumulates: Array  # Additions of an output's magnitude to the layer's score.
    scratchpad: Array
    cache: Array
    dram: Array


class Transfers(NamedTuple):
    """Values that pass between the caches and the array."""

    weights: Array
    inputs: Array
    sums: Array


def transfers(layer: Convolution, tiling: Tiling) -> Transfers:
    """A value is sent once to all the elements that need it. Padding moves like any input."""
    filter_tiles = _tiles(layer.filters, tiling.filters)
    channel_tiles = _tiles(layer.channels, tiling.channels)
    row_tiles, column_tiles = _tiles(layer.height, tiling.rows), _tiles(layer.width, tiling.columns)
    halo = layer.kernel - 1
    pixels_read = (layer.height + halo * row_tiles) * (layer.width + halo * column_tiles)
    outputs = jnp.asarray(layer.height * layer.width * layer.filters)
    return Transfers(
        weights=_weights(layer) * (row_tiles * column_tiles if tiling.outputs_stay else 1),
        inputs=pixels_read * layer.channels * filter_tiles,
        sums=outputs * (1 if tiling.outputs_stay else 2 * channel_tiles - 1),
    )


@jax.jit(static_argnames="dataflow")
def count(
    layers: Sequence[Convolution], bits: ArrayLike, platform: Platform, dataflow: str
) -> Counts:
    """The counts of layers that run one after another.

    Weights that fit their cache came from DRAM before the first image, and cost it nothing. A
    layer's output shares the activation cache with its input. Whatever does not fit lives in DRAM.
    """
    if dataflow not in DATAFLOWS:
        raise ValueError(f"unknown dataflow {dataflow!r}; choose from {', '.join(DATAFLOWS)}")
    layers, platform = jax.tree.map(lambda x: jnp.asarray(x, float), (layers, platform))

    def values_in(size_bytes: ArrayLike) -> Array:
        return jnp.floor_divide(size_bytes * 8, bits)

    elements = jnp.asarray(platform.processing_elements)
    weight_room = values_in(platform.weight_cache_bytes)
    inputs = layers[0].height * layers[0].width * layers[0].channels
    cached_inputs = jnp.minimum(inputs, values_in(platform.input_cache_bytes))
    rows = []
    for index, layer in enumerate(layers):
        tiling = DATAFLOWS[dataflow](layer, elements, values_in(platform.scratchpad_bytes))
        moved, weights = transfers(layer, tiling), _weights(layer)
        outputs = jnp.asarray(layer.height * layer.width * layer.filters)
        macs = layer.height * layer.width * weights

        cached_weights = jnp.minimum(weights, weight_room)
        weight_room -= cached_weights
        kept = outputs * (index < len(layers) - 1)  # The last layer's only feed its score.
        output_room = values_in(platform.activation_cache_bytes) - cached_inputs * (index > 0)
        cached_outputs = jnp.minimum(kept, output_room)
        dram = (
            cached_inputs * (index == 0)
            + (inputs - cached_inputs) * _tiles(layer.filters, tiling.filters)
            + (weights - cached_weights) * (moved.weights / weights)
            + (kept - cached_outputs)
        )
        through_array = moved.weights + moved.inputs + moved.sums
        scratchpad = SCRATCHPAD_ACCESSES_PER_MAC * macs + through_array
        rows.append(Counts(macs, outputs, scratchpad, through_array + dram, dram))
        inputs, cached_inputs = outputs, cached_outputs
    return jax.tree.map(lambda *by_layer: jnp.stack(jnp.broadcast_arrays(*by_layer), -1), *rows)


def _weights(layer: Convolution) -> Array:
    return jnp.asarray(layer.kernel * layer.kernel * layer.channels * layer.filters)


def _tiles(extent: ArrayLike, tile: ArrayLike) -> Array:
    return jnp.floor_divide(extent + tile - 1, tile)
