"""What runs a detector: a modelled accelerator, or a measured board."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from hwmodel.checks import check, check_whole, concrete

BIT_WIDTHS = (4, 6, 8, 12, 16)
"""The widths of operands for which RobustEdge's Table I gives prices."""
WORD_BITS = 16  # Memory is priced for words this wide. Narrower values pack, and pay their share.
LISTS = ("mac_pj", "accumulate_pj", "layer_macs", "layer_ms")
"""The fields of Platform and Board that hold a list, where the others hold one number."""


class Platform(NamedTuple):
    """An accelerator's sizes and prices. The defaults are RobustEdge's, at 45 nm (its Table I).

    Any scalar may be an array, to describe many designs at once.

    Attributes:
      processing_elements: how many there are. Each does one MAC a cycle.
      scratchpad_bytes: the memory inside each element.
      input_cache_bytes: the cache for the image.
      weight_cache_bytes: the cache for all layers' weights.
      activation_cache_bytes: the cache for a layer's input and output, which get half each.
      dram_pj: the energy to read or write one 16-bit word in DRAM.
      cache_pj: the same in a cache.
      scratchpad_pj: the same in a scratchpad.
      mac_pj: the energy of a multiply-accumulate, at each of BIT_WIDTHS.
      accumulate_pj: the energy of an addition, at each of BIT_WIDTHS.
      transmit_mj: the energy to send a 32x32 image.
      link_mbps: the radio's rate, in megabits a second.
      wifi_queue_bytes: the radio's buffer for images.
      clock_mhz: the clock of the elements and the memories.
      cache_bits_per_cycle: the bandwidth of the caches together.
      dram_bits_per_cycle: the bandwidth of DRAM.
      guard_bits: the bits by which a partial sum is wider than an operand.
      hop_pj: the energy to move one word from an element to another.
      idle_mw: the power that the device draws at all times.
    """

    processing_elements: ArrayLike = 32
    scratchpad_bytes: ArrayLike = 1024
    input_cache_bytes: ArrayLike = 32 * 1024
    weight_cache_bytes: ArrayLike = 32 * 1024
    activation_cache_bytes: ArrayLike = 32 * 1024
    dram_pj: ArrayLike = 184.0
    cache_pj: ArrayLike = 10.0
    scratchpad_pj: ArrayLike = 1.7
    mac_pj: ArrayLike | tuple[float, ...] = (0.0575, 0.129, 0.23, 0.52, 0.92)
    accumulate_pj: ArrayLike | tuple[float, ...] = (0.017, 0.038, 0.07, 0.15, 0.27)
    transmit_mj: ArrayLike = 6.8
    link_mbps: ArrayLike = 100.0
    wifi_queue_bytes: ArrayLike = 30 * 1024
    # The paper gives none of the rest.
    clock_mhz: ArrayLike = 200.0
    cache_bits_per_cycle: ArrayLike = 256
    dram_bits_per_cycle: ArrayLike = 64
    guard_bits: ArrayLike = 0
    hop_pj: ArrayLike = 0.0
    idle_mw: ArrayLike = 0.0


class Board(NamedTuple):
    """A computer described by measurements. The defaults are RobustEdge's Raspberry Pi 4.

    Attributes:
      supply_v: the supply voltage.
      compute_ma: the current while a layer runs, on top of the idle current.
      wifi_ma: the current while sending, on top of the idle current.
      idle_ma: the current that it draws at all times.
      layer_macs: the MACs of the layers that were timed, in rising order.
      layer_ms: how long each of those took.
      transmit_ms: the time to send a 32x32 image.
      wifi_queue_bytes: the radio's buffer for images.
    """

    supply_v: ArrayLike = 12.0
    compute_ma: ArrayLike = 120.0
    wifi_ma: ArrayLike = 160.0
    idle_ma: ArrayLike = 437.0
    layer_macs: tuple[int, ...] = (221_184, 1_179_648, 4_718_592)
    layer_ms: tuple[float, ...] = (0.3, 0.3, 0.7)
    transmit_ms: ArrayLike = 3.5
    wifi_queue_bytes: ArrayLike = 30 * 1024

    @property
    def idle_mw(self) -> ArrayLike:
        """The power that it draws at all times."""
        return self.supply_v * self.idle_ma


PLATFORMS: dict[str, Platform | Board] = {"robustedge": Platform(), "raspberry_pi_4": Board()}


def price_at(prices: ArrayLike | tuple[float, ...], bits: ArrayLike) -> Array:
    """The entry of `prices` [..., len(BIT_WIDTHS)] for `bits`, or NaN if there is none."""
    table, price = jnp.asarray(prices), jnp.array(jnp.nan)
    for index, width in enumerate(BIT_WIDTHS):
        price = jnp.where(jnp.equal(bits, width), table[..., index], price)
    return price


def check_bits(bits: ArrayLike) -> None:
    """Raises ValueError for a concrete width that is not in BIT_WIDTHS."""
    rule = f"must be one of {', '.join(map(str, BIT_WIDTHS))}"
    check("bits", bits, lambda values: np.any([values == b for b in BIT_WIDTHS], axis=0), rule)


def check_platform(platform: Platform | Board) -> None:
    """Raises ValueError for a concrete platform that cannot exist."""
    for name, value in platform._asdict().items():
        if name.endswith(("_pj", "_mj", "_mw", "_ma")):
            check(name, value, lambda values: values >= 0, "is a price and cannot be negative")
        elif name.endswith(("_mhz", "_mbps", "_ms", "_v")):
            check(name, value, lambda values: values > 0, "must be above 0")
        else:
            check_whole(name, value, low=0 if name == "guard_bits" else 1)
    if isinstance(platform, Board):
        shape = _shape(platform.layer_macs)
        if len(shape) != 1 or not shape[0] or _shape(platform.layer_ms) != shape:
            raise ValueError("layer_macs and layer_ms must be lists of the same length")
        if concrete(platform.layer_macs) and np.any(np.diff(platform.layer_macs) <= 0):
            raise ValueError(f"layer_macs must rise, but is {platform.layer_macs}")
        return
    for name in ("mac_pj", "accumulate_pj"):
        if _shape(getattr(platform, name))[-1:] != (len(BIT_WIDTHS),):
            raise ValueError(f"{name} needs one price for each of the bit widths {BIT_WIDTHS}")


def _shape(value: ArrayLike | tuple[float, ...]) -> tuple[int, ...]:
    return np.shape(value if concrete(value) else jnp.asarray(value))
