"""The figures of one run, all derived from its records."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.clock import Time
from queueing.percentiles import count, percentiles
from queueing.records import ATTACKER, EXPIRED, OUTCOMES, SERVED, TIERS, Records, Requests
from queueing.traffic import Traffic

GROUPS = (*TIERS, "benign")
"""The groups that figures are given for. `benign` is the trusted and the anonymous together."""
_IGNORED = len(TIERS)  # A tier for the requests that a figure leaves out.
_MEMBERS = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 1, 0, 0]], np.int32)


class Accounting(NamedTuple):
    """Which requests a Summary counts, and what is added to their time in the cloud.

    Attributes:
      warmup_s: offloads that arrive before this are left out.
      duration_s: so are those that arrive from this on. It includes the warm-up.
      edge_ms: the edge model's time, which every request takes.
      network_ms: the round trip to the cloud, which a refused offload makes too.
      latency_limit_ms: an answer that takes longer counts as missed.
    """

    warmup_s: Array | float = 300.0
    duration_s: Array | float = 3000.0
    edge_ms: Array | float = 1.3
    network_ms: Array | float = 0.0
    latency_limit_ms: Array | float = 100.0


class Summary(NamedTuple):
    """The figures of one run, over the offloads that arrived after the warm-up.

    The last three fields are scalars, and the others have an entry for each of GROUPS. A mean,
    share or percentile of no offloads is NaN.

    Attributes:
      p50_ms: the median latency of served offloads, as `latency_ms` gives it.
      p95_ms: its 95th percentile.
      p99_ms: its 99th percentile.
      mean_ms: its mean.
      sent: the number of offloads, refused ones included.
      refused: the share of offloads that got the edge model's answer, expired ones included.
      expired: the share of offloads that were admitted, and then dropped at the deadline.
      missed_served: the share of served offloads that took longer than the latency limit.
      missed_offloads: the share of all offloads whose answer or fallback took longer than it.
      attacker_share: the attackers' share of the served offloads.
      servers: the mean number of servers on or starting when an offload was served.
      offloads: the number of all offloads, those of the warm-up included.
    """

    p50_ms: Array
    p95_ms: Array
    p99_ms: Array
    mean_ms: Array
    sent: Array
    refused: Array
    expired: Array
    missed_served: Array
    missed_offloads: Array
    attacker_share: Array
    servers: Array
    offloads: Array


def latency_ms(records: Records, accounting: Accounting) -> Array:
    """Each offload's time to an answer, [N]: edge, network, wait and, if it is served, service.

    For a refused or expired one, that is when it falls back on the edge model's answer.
    """
    in_cloud_us = records.wait_us + records.service_us * (records.outcome == SERVED)
    return in_cloud_us / 1000 + (accounting.edge_ms + accounting.network_ms)


@jax.jit
def summarise(requests: Requests, records: Records, accounting: Accounting) -> Summary:
    """Reduces the `requests` of one run, and their `records` from `simulate`, to a Summary."""
    offered = ~requests.arrival.reached(Time.at(accounting.duration_s))
    counted = offered & requests.arrival.reached(Time.at(accounting.warmup_s))
    latency = latency_ms(records, accounting)
    tier = jnp.where(counted, requests.tier, _IGNORED)
    served_tier = jnp.where(records.outcome == SERVED, tier, _IGNORED)

    cells = (tier * len(OUTCOMES) + records.outcome) * 2 + (latency > accounting.latency_limit_ms)
    by_tier = count(cells, (_IGNORED + 1) * len(OUTCOMES) * 2).reshape(-1, len(OUTCOMES), 2)
    tally = jnp.sum(_MEMBERS[:, :, None, None] * by_tier, axis=1)  # [group, outcome, late]
    sent, served = tally.sum(axis=(1, 2)), tally[:, SERVED].sum(axis=1)
    all_served = served[: len(TIERS)].sum()
    total_ms = jnp.stack([jnp.sum(latency, where=served_tier == t) for t in range(len(TIERS))])
    p50, p95, p99 = percentiles(latency, served_tier, jnp.asarray(_MEMBERS), served, (50, 95, 99))
    return Summary(
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        mean_ms=jnp.sum(_MEMBERS[:, :_IGNORED] * total_ms, axis=1) / served,
        sent=sent,
        refused=(sent - served) / sent,
        expired=tally[:, EXPIRED].sum(axis=1) / sent,
        missed_served=tally[:, SERVED, 1] / served,
        missed_offloads=tally[:, :, 1].sum(axis=1) / sent,
        attacker_share=served[ATTACKER] / all_served,
        servers=jnp.sum(records.servers, where=served_tier != _IGNORED, dtype=float) / all_served,
        offloads=jnp.sum(offered),
    )


@jax.jit
def missed_requests(traffic: Traffic, summary: Summary, accounting: Accounting) -> Array:
    """By group, the share of all requests that were answered late, local ones included."""
    local_is_late = accounting.edge_ms > accounting.latency_limit_ms
    return _over_requests(traffic, 1.0 * local_is_late, summary.missed_offloads)


@jax.jit
def modelled_accuracy(
    traffic: Traffic,
    summary: Summary,
    local: Array | float,
    cloud: Array | float,
    fallback: Array | float,
) -> Array:
    """Each group's expected accuracy, from its offload rate q and its refused share r.

    That is (1 - q) local + q (1 - r) cloud + q r fallback.

    Args:
      traffic: gives q.
      summary: gives r.
      local: the edge model's accuracy on the images that it keeps.
      cloud: the cloud model's accuracy on offloaded images.
      fallback: the edge model's accuracy on offloaded images.

    Returns:
      An entry for each of GROUPS. The attackers' is NaN, as their images are not clean.
    """
    offloaded = (1 - summary.refused) * cloud + summary.refused * fallback
    return _over_requests(traffic, local, offloaded).at[..., ATTACKER].set(jnp.nan)


def _over_requests(traffic: Traffic, when_local: Array | float, when_offloaded: Array) -> Array:
    """A figure's mean over each group's offered requests, so that no refusal shifts the weights."""
    share = traffic.mean_offload_probability
    offloaded = jnp.where(traffic.offloads_per_s > 0, when_offloaded[..., :_IGNORED], 0)
    by_tier = (1 - share) * when_local + share * offloaded
    weights = _MEMBERS[:, :_IGNORED] * traffic.requests_per_s
    return jnp.sum(weights * by_tier[..., None, :], axis=-1, where=weights > 0) / weights.sum(
        axis=1
    )
