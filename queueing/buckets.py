"""The token bucket, from which several admission rules are built."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.clock import US_PER_S, Time

# A token that is due at this very instant must not be lost to float32 rounding.
TOKEN_SLACK = 1e-5


class Bucket(NamedTuple):
    """A token bucket, as the tokens that it held at the time `written`.

    A policy stores it only when a token is spent, so refused requests add no rounding error.
    """

    tokens: Array
    written: Time

    @staticmethod
    def full(depth: Array | float) -> "Bucket":
        """A bucket with `depth` tokens at time 0."""
        return Bucket(jnp.asarray(depth, jnp.float32), Time.zero())

    def at(self, now: Time, rate_per_s: Array | float, depth: Array | float) -> "Bucket":
        """The bucket at `now`, refilled at `rate_per_s` up to `depth`."""
        refill = now.since_us(self.written) * (rate_per_s / US_PER_S)
        return Bucket(jnp.minimum(self.tokens + refill, depth).astype(jnp.float32), now)

    def has_token(self) -> Array:
        """Whether it holds a whole token."""
        return self.tokens >= 1 - TOKEN_SLACK

    def spend(self) -> "Bucket":
        """The bucket with one token less, or empty."""
        return Bucket(jnp.maximum(self.tokens - 1, 0), self.written)
