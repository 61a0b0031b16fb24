"""Joules and milliseconds for one image in each layer: RobustEdge's Equation 5 and Table V."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from hwmodel.checks import check, check_share, concrete
from hwmodel.counts import Counts, checked, count_stack
from hwmodel.dataflows import Dataflow
from hwmodel.platforms import WORD_BITS, Board, Platform, check_bits, check_platform, price_at
from hwmodel.workload import Convolution, stacked

PJ_PER_UJ = 1e6  # Volts times milliamps times milliseconds are microjoules.
PJ_PER_MJ = 1e9


class Energy(NamedTuple):
    """One image's energy in picojoules, by what spends it. Every field is [..., layers]."""

    mac_pj: Array
    accumulate_pj: Array
    scratchpad_pj: Array
    cache_pj: Array
    dram_pj: Array
    hop_pj: Array

    @property
    def total_pj(self) -> Array:
        """The sum of all fields, [..., layers]."""
        return sum(self[1:], self[0])


class Cost(NamedTuple):
    """One image's energy and time in each layer. Both fields are [..., layers]."""

    energy_pj: Array
    latency_ms: Array


def price(counts: Counts, bits: ArrayLike, platform: Platform) -> Energy:
    """Turns `counts` into energy [..., layers], at the platform's prices for so many `bits`.

    A memory access costs bits/16 of a word's price. A width that is not in BIT_WIDTHS raises
    ValueError, or gives NaN if it is traced.
    """
    check_bits(bits)
    check_platform(platform)
    return _price(counts, bits, platform)


def latency_ms(counts: Counts, platform: Platform) -> Array:
    """Each layer's time, [..., layers], from its cycles and the platform's clock."""
    check_platform(platform)
    return counts.cycles / (1000 * _for_layers(platform.clock_mhz))


def cost(
    layers: Sequence[Convolution],
    bits: ArrayLike = 16,
    platform: Platform | Board = Platform(),  # noqa: B008
    dataflow: str | Dataflow = "row_stationary",
) -> Cost:
    """The energy and latency of one image in each of `layers`, on an accelerator or a board.

    On a Platform this is `count`, `price` and `latency_ms` in one pass, and its arguments broadcast
    as `count`'s do. On a Board it follows from each layer's MACs and the measured times, and
    depends on neither `bits` nor `dataflow`.
    """
    if isinstance(platform, Platform):
        return _on_accelerator(*checked(layers, bits, platform, dataflow))
    check_platform(platform)
    return _on_board(stacked(layers), platform)


def with_early_exit(by_layer: ArrayLike, exit_fractions: ArrayLike) -> Array:
    """The mean energy or time of an image that pays for every layer up to its exit.

    Args:
      by_layer: [..., layers], each layer's own energy or time.
      exit_fractions: [..., layers], the share of images that leave at each layer.

    Returns:
      [...], in the unit of `by_layer`.
    """
    check_share("an exit fraction", exit_fractions)
    if concrete(exit_fractions):
        total = np.sum(np.asarray(exit_fractions), axis=-1)
        check("the exit fractions' sum", total, lambda x: abs(x - 1) < 0.02, "must be 1")
    return jnp.sum(jnp.cumsum(by_layer, axis=-1) * exit_fractions, axis=-1)


@jax.jit
def _price(counts: Counts, bits: ArrayLike, platform: Platform) -> Energy:
    words = jnp.divide(bits, WORD_BITS)[..., None]
    return Energy(
        counts.macs * price_at(platform.mac_pj, bits)[..., None],
        counts.accumulates * price_at(platform.accumulate_pj, bits)[..., None],
        counts.scratchpad * words * _for_layers(platform.scratchpad_pj),
        counts.cache * words * _for_layers(platform.cache_pj),
        counts.dram * words * _for_layers(platform.dram_pj),
        counts.hops * words * _for_layers(platform.hop_pj),
    )


@jax.jit(static_argnames="dataflow")
def _on_accelerator(
    stack: Convolution, bits: ArrayLike, platform: Platform, dataflow: Dataflow
) -> Cost:
    counts = count_stack(stack, bits, platform, dataflow)
    energy_pj = _price(counts, bits, platform).total_pj
    return Cost(*jnp.broadcast_arrays(energy_pj, latency_ms(counts, platform)))


@jax.jit
def _on_board(stack: Convolution, board: Board) -> Cost:
    """A board's cost, with each layer's time interpolated by MACs between the timed layers.

    A smaller layer takes the first one's time, and a larger one runs at the last one's rate.
    """
    macs = jax.vmap(lambda layer: layer.macs, out_axes=-1)(stack)
    timed = jnp.asarray(board.layer_macs, float)
    time_ms = jnp.interp(macs, timed, jnp.asarray(board.layer_ms, float))
    time_ms *= jnp.maximum(macs / timed[-1], 1)
    energy_pj = _for_layers(board.supply_v * board.compute_ma) * time_ms * PJ_PER_UJ
    return Cost(*jnp.broadcast_arrays(energy_pj, time_ms))


def _for_layers(value: ArrayLike) -> Array:
    return jnp.asarray(value)[..., None]
