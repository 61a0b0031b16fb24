"""Accelerators: their sizes and their prices."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

BIT_WIDTHS = (4, 6, 8, 12, 16)
WORD_BITS = 16  # Memory is priced for words this wide. Narrower values pack, and pay their share.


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


PLATFORMS = {"robustedge": Platform()}


def price_at(prices: ArrayLike | tuple[float, ...], bits: ArrayLike) -> Array:
    """The entry of `prices` [..., len(BIT_WIDTHS)] for `bits`, or NaN if there is none."""
    matches = jnp.asarray(bits)[..., None] == jnp.array(BIT_WIDTHS)
    return jnp.where(matches.any(-1), jnp.sum(jnp.asarray(prices) * matches, -1), jnp.nan)


def check_platform(platform: Platform) -> None:
    """Raises ValueError for a concrete platform that cannot exist."""
    for name, value in platform._asdict().items():
        values = np.asarray(value)
        if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise ValueError(f"{name} must be a number, but is {value!r}")
        if name.endswith(("_pj", "_mj")):
            if np.any(values < 0):
                raise ValueError(f"{name} is a price and cannot be negative, but is {value}")
        elif np.any((values < 1) | (values % 1 != 0) | (values >= 2**28)):
            raise ValueError(f"{name} must be a whole number from 1 to 2^28, but is {value}")
        if name in ("mac_pj", "accumulate_pj") and values.shape[-1:] != (len(BIT_WIDTHS),):
            raise ValueError(f"{name} needs one price for each of the bit widths {BIT_WIDTHS}")
