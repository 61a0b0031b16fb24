"""The figures of one run, all derived from its records."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from queueing.clock import US_PER_S, Time
from queueing.records import ANONYMOUS, ATTACKER, SERVED, TRUSTED, Records, Requests
from queueing.traffic import Traffic


class Summary(NamedTuple):
    """Over the requests that arrived after the warm-up. A figure about no requests is NaN."""

    p99_trusted_ms: Array  # Among served offloads.
    p99_anonymous_ms: Array
    p99_benign_ms: Array
    refused_trusted: Array  # Expired requests count as refused.
    refused_anonymous: Array
    refused_attacker: Array
    attacker_share: Array  # Of served offloads.
    offloads: Array  # All that were offered, the warm-up's included.


@jax.jit
def summarise(
    requests: Requests,
    records: Records,
    warmup_s: Array | float,
    duration_s: Array | float,
    edge_ms: Array | float,
) -> Summary:
    """A served offload's latency is `edge_ms`, its wait and its service."""
    offered = ~requests.arrival.reached(_instant(duration_s))
    counted = offered & requests.arrival.reached(_instant(warmup_s))
    served = counted & (records.outcome == SERVED)
    latency_ms = edge_ms + (records.wait_us + requests.service_us) / 1000
    trusted, anonymous, attacker = (requests.tier == t for t in (TRUSTED, ANONYMOUS, ATTACKER))
    trusted_tail = _tail(latency_ms, served & trusted)
    anonymous_tail = _tail(latency_ms, served & anonymous)
    benign_tail = jnp.sort(jnp.concatenate([trusted_tail, anonymous_tail]), descending=True)

    def refused(tier: Array) -> Array:
        return jnp.sum(counted & ~served & tier) / jnp.sum(counted & tier)

    return Summary(
        p99_trusted_ms=_p99(trusted_tail, jnp.sum(served & trusted)),
        p99_anonymous_ms=_p99(anonymous_tail, jnp.sum(served & anonymous)),
        p99_benign_ms=_p99(benign_tail, jnp.sum(served & ~attacker)),
        refused_trusted=refused(trusted),
        refused_anonymous=refused(anonymous),
        refused_attacker=refused(attacker),
        attacker_share=jnp.sum(served & attacker) / jnp.sum(served),
        offloads=jnp.sum(offered),
    )


def modelled_accuracy(
    traffic: Traffic,
    summary: Summary,
    local: Array | float,
    cloud: Array | float,
    fallback: Array | float,
) -> Array:
    """Expected accuracy for benign users, when a refused offload falls back on the edge's answer.

    The three accuracies are the edge's on what it keeps, and the cloud's and the edge's on what
    it offloads.
    """
    refused = jnp.nan_to_num(jnp.stack([summary.refused_trusted, summary.refused_anonymous], -1))
    offload = traffic.offload_probability[:ATTACKER]
    accuracy = (1 - offload) * local + offload * ((1 - refused) * cloud + refused * fallback)
    return jnp.average(accuracy, axis=-1, weights=traffic.requests_per_s[:ATTACKER])


def _instant(seconds: Array | float) -> Time:
    whole, fraction = jnp.divmod(seconds, 1)
    return Time(whole.astype(jnp.int32), jnp.round(fraction * US_PER_S).astype(jnp.int32))


def _tail(values: Array, chosen: Array) -> Array:
    """The largest chosen values, in falling order: enough for a p99, and far faster than a sort."""
    size = min(len(values), len(values) // 100 + 2)
    return jax.lax.top_k(jnp.where(chosen, values, -jnp.inf), size)[0]


def _p99(tail: Array, count: Array) -> Array:
    """As `numpy.percentile` interpolates it, from the `_tail` of `count` values."""
    rank, hundredths = jnp.divmod(count - 1, 100)
    upper, lower = tail[rank], tail[rank + (hundredths > 0)]
    return jnp.where(count > 0, upper + (lower - upper) * hundredths / 100, jnp.nan)
