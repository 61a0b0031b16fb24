"""Admission policies. A policy is data, so all of them share one compiled simulator."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.clock import US_PER_S, Time
from queueing.kernel import Store, select

# A token that is due at this very instant must not be lost to float32 rounding.
_TOKEN_SLACK = 1e-5


class Arrival(NamedTuple):
    """What a policy knows of an arriving offload. It cannot tell attackers from anonymous users.

    Attributes:
      time: when it arrives.
      source: the number of the identity that sent it.
      trusted: whether that identity is trusted, and the request is not flagged.
      occupancy: how many other requests are waiting or in service.
      flagged: whether a detector flagged it, which puts it in the lowest tier.
    """

    time: Time
    source: Array
    trusted: Array
    occupancy: Array
    flagged: Array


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
        return self.tokens >= 1 - _TOKEN_SLACK

    def spend(self) -> "Bucket":
        """The bucket with one token less, or empty."""
        return Bucket(jnp.maximum(self.tokens - 1, 0), self.written)


class Buckets(NamedTuple):
    """A Policy's state: a token bucket for each source, and one that the untrusted share."""

    sources: Store  # A Bucket for each.
    untrusted: Bucket


class Policy(NamedTuple):
    """An admission policy, as switches and their settings. The default admits whatever fits.

    An offload is admitted only if every rule that is on allows it. The settings default to
    GateDrain's, but for the deadline, which is ours.

    Attributes:
      capacity: the most requests in the cloud, those in service included. A flagged one is
        admitted only while under half of these places are taken.
      per_source: whether each offload needs a token from its source's bucket.
      source_rate_per_s: that bucket's refill.
      source_depth: the most tokens that it holds.
      protected: whether places are reserved for trusted requests.
      protected_occupancy: untrusted ones are then admitted only below this occupancy.
      global_bucket: whether each untrusted offload needs a token from one shared bucket.
      global_rate_per_s: that bucket's refill.
      global_depth: the most tokens that it holds.
      priority: whether trusted requests are served first, and sources take turns within the
        trusted and within the untrusted. Otherwise it is first come, first served.
      deadline: whether untrusted requests expire.
      deadline_ms: the wait beyond which they do.
    """

    capacity: Array | int = 64
    per_source: Array | bool = False
    source_rate_per_s: Array | float = 0.69
    source_depth: Array | float = 5.0
    protected: Array | bool = False
    protected_occupancy: Array | int = 32
    global_bucket: Array | bool = False
    global_rate_per_s: Array | float = 14.95
    global_depth: Array | float = 20.0
    priority: Array | bool = False
    deadline: Array | bool = False
    deadline_ms: Array | float = 57.0

    def start(self, sources: int) -> Any:
        """The state before the first arrival, for so many `sources`: every bucket is full."""
        return Buckets(
            Store.filled(sources, Bucket.full(self.source_depth)), Bucket.full(self.global_depth)
        )

    def admits(self, state: Any, arrival: Arrival) -> Array:
        """Whether `arrival` is admitted, given the `state` from `start` or `update`."""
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
        """The state after `arrival` is admitted or refused. Only admission spends tokens."""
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
    """Builds a Policy by name, as in `policy("protected+priority", capacity=128)`.

    Args:
      name: a key of POLICIES, or several joined by `+`.
      **settings: values for any fields of Policy.
    """
    parts = [part.strip().lower() for part in name.split("+")]
    for part in parts:
        if part not in POLICIES:
            raise ValueError(f"unknown policy {part!r}; choose from {', '.join(POLICIES)}")
    return Policy(**{switch: True for part in parts for switch in POLICIES[part]} | settings)


def _off(switch: Array | bool) -> Array:
    return jnp.logical_not(switch)
