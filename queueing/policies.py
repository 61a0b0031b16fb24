"""Admission policies. A policy is data, so all of them share one compiled simulator."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.clock import US_PER_S, Time
from queueing.kernel import Store, select

# A token that is due at this very instant must not be lost to float32 rounding.
_TOKEN_SLACK = 1e-5


class Arrival(NamedTuple):
    """All that a policy may know. It cannot tell an attacker from an anonymous user."""

    time: Time
    source: Array
    trusted: Array
    occupancy: Array  # Requests waiting or in service.
    flagged: Array  # By a detector. Such a request is never trusted.


class Bucket(NamedTuple):
    """Written only when a token is spent, so being asked often loses nothing."""

    tokens: Array
    written: Time

    @staticmethod
    def full(depth: Array | float) -> "Bucket":
        return Bucket(jnp.asarray(depth, jnp.float32), Time.zero())

    def at(self, now: Time, rate_per_s: Array | float, depth: Array | float) -> "Bucket":
        refill = now.since_us(self.written) * (rate_per_s / US_PER_S)
        return Bucket(jnp.minimum(self.tokens + refill, depth).astype(jnp.float32), now)

    def has_token(self) -> Array:
        return self.tokens >= 1 - _TOKEN_SLACK

    def spend(self) -> "Bucket":
        return Bucket(jnp.maximum(self.tokens - 1, 0), self.written)


class Buckets(NamedTuple):
    sources: Store  # A Bucket for each.
    untrusted: Bucket


class Policy(NamedTuple):
    """Switches and settings; the defaults are GateDrain's. Admission needs every test to pass."""

    capacity: Array | int = 64  # Counting the request in service.
    per_source: Array | bool = False
    source_rate_per_s: Array | float = 0.69
    source_depth: Array | float = 5.0
    protected: Array | bool = False
    protected_occupancy: Array | int = 32  # The untrusted are admitted only below this.
    global_bucket: Array | bool = False
    global_rate_per_s: Array | float = 14.95
    global_depth: Array | float = 20.0
    priority: Array | bool = False  # Trusted first, and round robin over the sources of a tier.
    deadline: Array | bool = False
    deadline_ms: Array | float = (
        57.0  # An untrusted request expires after waiting longer than this.
    )

    def start(self, sources: int) -> Any:
        """The state before the first arrival."""
        return Buckets(
            Store.filled(sources, Bucket.full(self.source_depth)), Bucket.full(self.global_depth)
        )

    def admits(self, state: Any, arrival: Arrival) -> Array:
        own, shared = self._refilled(state, arrival)
        within_protection = _off(self.protected) | (arrival.occupancy < self.protected_occupancy)
        within_global = _off(self.global_bucket) | shared.has_token()
        # The lowest tier is served last, so it could otherwise hold every place.
        places = jnp.where(arrival.flagged, (self.capacity + 1) // 2, self.capacity)
        return (
            (arrival.occupancy < places)
            & (_off(self.per_source) | own.has_token())
            & (arrival.trusted | (within_protection & within_global))
        )

    def update(self, state: Any, arrival: Arrival, admitted: Array) -> Any:
        """The state after the decision. Tokens are spent only on admission."""
        own, shared = self._refilled(state, arrival)
        shared = select(admitted & ~arrival.trusted, shared.spend(), state.untrusted)
        return Buckets(state.sources.write(arrival.source, own.spend(), admitted), shared)

    def _refilled(self, state: Buckets, arrival: Arrival) -> tuple[Bucket, Bucket]:
        own = state.sources.read(arrival.source)
        return (
            own.at(arrival.time, self.source_rate_per_s, self.source_depth),
            state.untrusted.at(arrival.time, self.global_rate_per_s, self.global_depth),
        )


POLICIES = {
    "none": (),
    "per_source": ("per_source",),
    "protected": ("protected",),
    "priority": ("priority",),
    "be": ("per_source", "protected", "priority"),
    "be_g": ("per_source", "protected", "priority", "global_bucket"),
    "global_only": ("global_bucket",),
    "deadline": ("priority", "deadline"),
}
"""The switches that each named policy turns on."""


def policy(name: str, **settings: Any) -> Policy:
    """One of POLICIES, or several joined by `+`, with any other field of Policy as a setting."""
    parts = [part.strip().lower() for part in name.split("+")]
    for part in parts:
        if part not in POLICIES:
            raise ValueError(f"unknown policy {part!r}; choose from {', '.join(POLICIES)}")
    return Policy(**{switch: True for part in parts for switch in POLICIES[part]} | settings)


def _off(switch: Array | bool) -> Array:
    return jnp.logical_not(switch)
