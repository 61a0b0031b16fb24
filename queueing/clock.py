"""Instants in whole microseconds, held in two 32-bit words so that no run is too long."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

US_PER_S = 1_000_000
LAST_S = 2**31 - 1  # Stands for never.
MAX_STEP_US = 2_000 * US_PER_S
"""The longest service time or gap between arrivals: the most that `Time.plus` can add."""


class Time(NamedTuple):
    """An instant, or an array of them, exact to the microsecond.

    Attributes:
      s: whole seconds, as int32.
      us: further microseconds, as int32 from 0 to 999,999.
    """

    s: Array
    us: Array

    @staticmethod
    def zero() -> "Time":
        """The start of a run."""
        return Time(jnp.int32(0), jnp.int32(0))

    @staticmethod
    def at(seconds: Array | float) -> "Time":
        """The instant so many `seconds` after the start."""
        whole, fraction = jnp.divmod(seconds, 1)
        return Time(whole.astype(jnp.int32), jnp.round(fraction * US_PER_S).astype(jnp.int32))

    def plus(self, step_us: Array) -> "Time":
        """The instant `step_us` later, for whole microseconds from 0 to MAX_STEP_US."""
        total = self.us + step_us
        seconds = whole_parts(total, US_PER_S)
        return Time(self.s + seconds, total - seconds * US_PER_S)

    def since_us(self, earlier: "Time") -> Array:
        """The microseconds from `earlier` to this instant.

        It is a float32: exact up to 16 s, good to 7 digits beyond, and always of the right sign.
        """
        seconds = (self.s - earlier.s).astype(jnp.float32)
        return seconds * US_PER_S + (self.us - earlier.us).astype(jnp.float32)

    def or_later(self, other: "Time") -> "Time":
        """The later of the two."""
        mine = self.reached(other)
        return Time(jnp.where(mine, self.s, other.s), jnp.where(mine, self.us, other.us))

    def reached(self, other: "Time") -> Array:
        """Whether this instant is `other` or later."""
        return (self.s > other.s) | ((self.s == other.s) & (self.us >= other.us))


def whole_parts(total: Array, part: Array | int) -> Array:
    """`total // part`, as int32, if neither is negative. Signs would cost a loop several checks."""
    return jax.lax.div(total.astype(jnp.uint32), jnp.uint32(part)).astype(jnp.int32)
