"""Instants in whole microseconds, held in two 32-bit words so that no run is too long."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

US_PER_S = 1_000_000
LAST_S = 2**31 - 1  # Stands for never.
MAX_STEP_US = 2_000 * US_PER_S  # The longest service time or gap that `plus` can add.


class Time(NamedTuple):
    s: Array  # int32
    us: Array  # int32, in [0, US_PER_S)

    @staticmethod
    def zero() -> "Time":
        return Time(jnp.int32(0), jnp.int32(0))

    @staticmethod
    def at(seconds: Array | float) -> "Time":
        whole, fraction = jnp.divmod(seconds, 1)
        return Time(whole.astype(jnp.int32), jnp.round(fraction * US_PER_S).astype(jnp.int32))

    def plus(self, step_us: Array) -> "Time":
        total = self.us + step_us
        seconds = jax.lax.div(total, jnp.int32(US_PER_S))
        return Time(self.s + seconds, total - seconds * US_PER_S)

    def since_us(self, earlier: "Time") -> Array:
        """In float32: exact up to 16 s, to 7 digits beyond, and always of the right sign."""
        seconds = (self.s - earlier.s).astype(jnp.float32)
        return seconds * US_PER_S + (self.us - earlier.us).astype(jnp.float32)

    def or_later(self, other: "Time") -> "Time":
        """The later of the two."""
        mine = self.reached(other)
        return Time(jnp.where(mine, self.s, other.s), jnp.where(mine, self.us, other.us))

    def reached(self, other: "Time") -> Array:
        """Whether this instant is `other` or later."""
        return (self.s > other.s) | ((self.s == other.s) & (self.us >= other.us))
