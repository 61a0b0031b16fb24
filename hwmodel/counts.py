"""Operations, memory accesses and cycles for one image, with what spills.

Counts are floats, so they never overflow. They are exact up to 2^24 in float32, good to six
digits above that, and exact under `jax.enable_x64`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from hwmodel.dataflows import DATAFLOWS, Dataflow, Mapping, Tile, loops, pieces, quotient
from hwmodel.platforms import Platform, check_bits, check_platform
from hwmodel.traffic import Transfers, step_of, traffic
from hwmodel.workload import Convolution, Size, stacked

MEMORIES = ("scratchpad", "cache", "dram")
"""The levels of memory, nearest first. Each is a field of Counts."""


class Counts(NamedTuple):
    """What one image takes in each layer. Every field is [..., layers].

    An access moves one operand; a partial sum that is wider counts for more.

    Attributes:
      macs: multiply-accumulates.
      accumulates: additions, one for each output: to the layer's score, or of a bias.
      scratchpad: accesses to the processing elements' own memories.
      cache: accesses to the shared caches.
      dram: accesses to DRAM.
      hops: operands moved from one element to another.
      cycles: clock cycles of the slowest among the array, the caches and DRAM.
    """

    macs: Array
    accumulates: Array
    scratchpad: Array
    cache: Array
    dram: Array
    hops: Array
    cycles: Array


class _Place(NamedTuple):
    """Where a layer stands in its network."""

    is_first: Array
    is_last: Array
    earlier_weights: Array


def count(
    layers: Sequence[Convolution], bits: ArrayLike, platform: Platform, dataflow: str | Dataflow
) -> Counts:
    """Counts the operations, memory accesses and cycles of one image on the accelerator.

    Args:
      layers: the layers, in the order in which they run.
      bits: the width of an operand, one of BIT_WIDTHS.
      platform: the accelerator.
      dataflow: a name in DATAFLOWS, or your own function.

    Returns:
      Counts [..., layers]. Bits, shapes and platform sizes may be arrays, which broadcast to `...`.
    """
    return count_stack(*checked(layers, bits, platform, dataflow))


def checked(
    layers: Sequence[Convolution], bits: ArrayLike, platform: Platform, dataflow: str | Dataflow
) -> tuple[Convolution, ArrayLike, Platform, Dataflow]:
    """Validates the arguments of `count`, and converts them to those of `count_stack`."""
    if not callable(dataflow) and dataflow not in DATAFLOWS:
        raise ValueError(f"unknown dataflow {dataflow!r}; choose from {', '.join(DATAFLOWS)}")
    check_bits(bits)
    check_platform(platform)
    return stacked(layers), bits, platform, dataflow if callable(dataflow) else DATAFLOWS[dataflow]


@jax.jit(static_argnames="dataflow")
def count_stack(
    stack: Convolution, bits: ArrayLike, platform: Platform, dataflow: Dataflow
) -> Counts:
    """`count` without checks, for layers that are `stacked`."""
    stack, width, platform = jax.tree.map(lambda x: jnp.asarray(x, float), (stack, bits, platform))
    weights = jax.vmap(lambda layer: layer.weights)(stack)
    index = jnp.arange(len(weights))
    places = _Place(index == 0, index == len(index) - 1, jnp.cumsum(weights, axis=0) - weights)

    def one(layer: Convolution, place: _Place) -> Counts:
        return Counts(*jnp.broadcast_arrays(*_count(layer, place, width, platform, dataflow)))

    return jax.vmap(one, out_axes=-1)(stack, places)


def mapping_for(
    layer: Convolution, bits: ArrayLike, platform: Platform, dataflow: Dataflow
) -> Mapping:
    """The Mapping by which `count` places `layer` on the platform's processing elements."""
    elements = jnp.asarray(platform.processing_elements)
    room = _room(platform.scratchpad_bytes, bits)
    return dataflow(layer.completed(), elements, room, _sum_size(platform, bits))


def _count(
    layer: Convolution, place: _Place, bits: Array, platform: Platform, dataflow: Dataflow
) -> Counts:
    mapping, sum_size = mapping_for(layer, bits, platform, dataflow), _sum_size(platform, bits)
    caches, elements, busy_cycles = traffic(layer, mapping)
    sent = caches.weights + caches.inputs + 2 * caches.sums_back * sum_size + layer.outputs
    hops = elements.size(sum_size) - caches.size(sum_size)

    # A MAC reads a weight, an input and a sum, and writes the sum. Past a scratchpad is a cache.
    each, scratchpad_room = mapping.each, _room(platform.scratchpad_bytes, bits)
    window = each.channels * each.kernel_rows * layer.kernel_width
    held = each.groups * (each.filters * (window + each.rows * sum_size) + each.rows * window)
    operands = (2 + 2 * sum_size) * layer.macs
    overflow = _spilled(operands, held, scratchpad_room)

    # A table has an entry for each value, and lies in the nearest memory that holds it whole.
    lookups, entries = layer.lookups * layer.outputs, jnp.round(2**bits)
    far_lookups = lookups * (entries > scratchpad_room)
    farthest_lookups = far_lookups * (entries > _room(platform.weight_cache_bytes, bits))

    dram = _dram(layer, place, mapping, caches, bits, platform) + farthest_lookups
    cache = sent + overflow + dram + (far_lookups - farthest_lookups)  # DRAM is reached through it.
    scratchpad = operands - overflow + elements.size(sum_size) + (lookups - far_lookups)
    transfer_cycles = jnp.maximum(
        pieces(cache * bits, platform.cache_bits_per_cycle),
        pieces(dram * bits, platform.dram_bits_per_cycle),
    )
    cycles = jnp.maximum(busy_cycles + layer.head_macs, transfer_cycles)
    return Counts(layer.macs, layer.outputs, scratchpad, cache, dram, hops, cycles)


def _dram(
    layer: Convolution,
    place: _Place,
    mapping: Mapping,
    caches: Transfers,
    bits: Array,
    platform: Platform,
) -> Array:
    """A layer's DRAM accesses: the image, and each transfer of what its cache has no room for.

    Weights that fit came before the first image. A layer's input has half of the activation cache.
    The other half has its output and, until they are finished, the sums of a step's filters.
    """
    half = _room(platform.activation_cache_bytes / 2, bits)
    inputs = layer.input_pixels * layer.channels
    input_room = jnp.where(place.is_first, _room(platform.input_cache_bytes, bits), half)
    weight_room = _room(platform.weight_cache_bytes, bits) - place.earlier_weights
    step = Tile(*map(jnp.minimum, step_of(mapping), loops(layer)))
    sum_size = _sum_size(platform, bits)
    pixels_of_sums = quotient(half, step.groups * step.filters * sum_size)
    return (
        place.is_first * jnp.minimum(inputs, input_room)
        + _spilled(caches.inputs, inputs, input_room)
        + _spilled(caches.weights, layer.weights, weight_room)
        + _spilled(2 * caches.sums_back * sum_size, layer.height * layer.width, pixels_of_sums)
        + ~place.is_last * jnp.maximum(layer.outputs - half, 0)  # The last only feed a score.
    )


def _room(size_bytes: ArrayLike, bits: ArrayLike) -> Array:
    """How many operands fit in a memory of `size_bytes`."""
    return quotient(jnp.asarray(size_bytes, float) * 8, bits)


def _sum_size(platform: Platform, bits: ArrayLike) -> Array:
    return 1 + jnp.divide(platform.guard_bits, bits)


def _spilled(accesses: ArrayLike, size: Size, room: Size) -> Array:
    """How many `accesses` to data of `size` fall on the part that does not fit in `room`."""
    return jnp.round(accesses * (jnp.clip(size - room, 0, size) / size))
