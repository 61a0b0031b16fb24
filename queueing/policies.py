"""Admission policies. A policy is data, so all that earn no tokens share one compiled simulator."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.buckets import Bucket
from queueing.clock import Time
from queueing.earning import Earning
from queueing.kernel import Store, select

_PLACES_FOR_A_SERVER = 64


class Arrival(NamedTuple):
    """What a policy knows of an arriving offload. It cannot tell attackers from anonymous users.

    Attributes:
      time: when it arrives.
      source: the number of the identity that sent it.
      trusted: whether that identity is trusted, and the request is not flagged.
      occupancy: how many other requests are waiting or in service.
      flagged: whether a detector flagged it, which puts it in the lowest tier.
      fingerprint: a number from 0 to 2^31 - 1 that near-duplicate inputs share.
      earned: whether its identity holds a token that it earned in calm times.
      outranks: whether a request of a lower tier is waiting.
    """

    time: Time
    source: Array
    trusted: Array
    occupancy: Array
    flagged: Array
    fingerprint: Array | int = 0
    earned: Array | bool = False
    outranks: Array | bool = False


class Buckets(NamedTuple):
    """A Policy's state: a token bucket for each source, and one that the untrusted share."""

    sources: Store  # A Bucket for each.
    untrusted: Bucket


class Policy(NamedTuple):
    """An admission policy, as switches and their settings. The default admits whatever fits.

    An offload is admitted only if every rule that is on allows it. The settings default to
    GateDrain's, but for those from `deadline` on, which are ours.

    Attributes:
      capacity: the most requests in the cloud, those in service included. A flagged one is
        admitted only while under half of these places are taken. 0 stands for `usual_capacity`.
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
      push_out: whether, under `priority`, an offload that finds the cloud full takes the place of
        the next waiting request of the lowest tier below its own.
      earning: if given, untrusted identities earn tokens in calm times. An offload with a token
        has a tier of its own after the trusted, and needs no protected place or shared token.
      own: the settings of your own subclass, as a dict of numbers.
    """

    capacity: Array | int = 0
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
    push_out: Array | bool = False
    earning: Earning | None = None
    own: dict[str, Any] | None = None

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
            ((arrival.occupancy < places) | self.pushes_out(arrival))
            & (_off(self.per_source) | own.has_token())
            & (arrival.trusted | arrival.earned | (within_protection & within_global))
        )

    def pushes_out(self, arrival: Arrival) -> Array:
        """Whether admitting `arrival` drops a waiting request."""
        full = jnp.asarray(arrival.occupancy >= self.capacity)
        return full & self.push_out & self.priority & arrival.outranks

    def update(self, state: Any, arrival: Arrival, admitted: Array) -> Any:
        """The state after `arrival` is admitted or refused. Only admission spends tokens."""
        own, shared = self._refilled(state, arrival)
        shared = select(
            admitted & ~(arrival.trusted | arrival.earned), shared.spend(), state.untrusted
        )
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
    "deadline": ("priority", "deadline", "push_out"),
    "earned": ("priority", "deadline", "push_out", "earning"),
}
"""The rules that each named policy turns on."""


def policy(name: str, **settings: Any) -> Policy:
    """Builds a Policy by name, as in `policy("protected+priority", capacity=128)`.

    Args:
      name: a key of POLICIES, or several joined by `+`.
      **settings: values for any fields of Policy.
    """
    return Policy(**rules_of(name) | settings)


def rules_of(name: str) -> dict[str, Any]:
    """The fields of Policy that `name` sets: a key of POLICIES, or several joined by `+`."""
    parts = [part.strip().lower() for part in name.split("+")]
    for part in parts:
        if part not in POLICIES:
            raise ValueError(f"unknown policy {part!r}; choose from {', '.join(POLICIES)}")
    rules = (rule for part in parts for rule in POLICIES[part])
    return {rule: Earning() if rule == "earning" else True for rule in rules}


def usual_capacity(servers: int = 1, largest_batch: int = 1) -> int:
    """The places of a cloud for which none are stated: for each server 64, or two batches."""
    return servers * max(_PLACES_FOR_A_SERVER, 2 * largest_batch)


def _off(switch: Array | bool) -> Array:
    return jnp.logical_not(switch)
