"""What runs a detector: a modelled accelerator, or a measured board."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from hwmodel.checks import check, check_whole, concrete

BIT_WIDTHS = (4, 6, 8, 12, 16)
WORD_BITS = 16  # Memory is priced for words this wide. Narrower values pack, and pay their share.
LISTS = ("mac_pj", "accumulate_pj", "layer_macs", "layer_ms")  # Fields with an axis of their own.


class Platform(NamedTuple):
    """The defaults are RobustEdge's 45 nm accelerator, from its Table I. Scalars may be arrays."""

    processing_elements: ArrayLike = 32
    scratchpad_bytes: ArrayLike = 1024  # In each processing element.
    input_cache_bytes: ArrayLike = 32 * 1024
    weight_cache_bytes: ArrayLike = 32 * 1024
    activation_cache_bytes: ArrayLike = 32 * 1024
    dram_pj: ArrayLike = 184.0  # To read or write one word.
    cache_pj: ArrayLike = 10.0
    scratchpad_pj: ArrayLike = 1.7
    mac_pj: ArrayLike | tuple[float, ...] = (0.0575, 0.129, 0.23, 0.52, 0.92)  # By BIT_WIDTHS.
    accumulate_pj: ArrayLike | tuple[float, ...] = (0.017, 0.038, 0.07, 0.15, 0.27)
    transmit_mj: ArrayLike = 6.8  # To send a 32x32 image.
    link_mbps: ArrayLike = 100.0
    wifi_queue_bytes: ArrayLike = 30 * 1024
    # The paper gives none of the rest.
    clock_mhz: ArrayLike = 200.0
    cache_bits_per_cycle: ArrayLike = 256
    dram_bits_per_cycle: ArrayLike = 64
    guard_bits: ArrayLike = 0  # By which a partial sum is wider than an operand.
    hop_pj: ArrayLike = 0.0  # To move one word from an element to another.
    idle_mw: ArrayLike = 0.0


class Board(NamedTuple):
    """A computer known by its currents and times. The defaults are RobustEdge's Raspberry Pi 4."""

    supply_v: ArrayLike = 12.0
    compute_ma: ArrayLike = 120.0  # This and the next come on top of the idle current.
    wifi_ma: ArrayLike = 160.0
    idle_ma: ArrayLike = 437.0
    layer_macs: tuple[int, ...] = (221_184, 1_179_648, 4_718_592)  # Layers that were timed, rising,
    layer_ms: tuple[float, ...] = (0.3, 0.3, 0.7)  # and how long each took.
    transmit_ms: ArrayLike = 3.5  # To send a 32x32 image.
    wifi_queue_bytes: ArrayLike = 30 * 1024

    @property
    def idle_mw(self) -> ArrayLike:
        return self.supply_v * self.idle_ma


PLATFORMS: dict[str, Platform | Board] = {"robustedge": Platform(), "raspberry_pi_4": Board()}


def price_at(prices: ArrayLike | tuple[float, ...], bits: ArrayLike) -> Array:
    """The entry of `prices` [..., len(BIT_WIDTHS)] for `bits`, or NaN if there is none."""
    table, price = jnp.asarray(prices), jnp.array(jnp.nan)
    for index, width in enumerate(BIT_WIDTHS):
        price = jnp.where(jnp.equal(bits, width), table[..., index], price)
    return price


def check_bits(bits: ArrayLike) -> None:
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
