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
_IGNORED = len(TIERS)  # A tier for the requests that a figure leaves out.
_MEMBERS = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [1, 1, 0, 0]], np.int32)


class Accounting(NamedTuple):
    """Which requests count, and what their users wait for besides the cloud."""

    warmup_s: Array | float = 300.0
    duration_s: Array | float = 3000.0
    edge_ms: Array | float = 1.3
    network_ms: Array | float = 0.0  # There and back. A refusal has to travel too.
    latency_limit_ms: Array | float = 100.0  # A later answer is a miss.


class Summary(NamedTuple):
    """Of the offloads that arrived after the warm-up. A figure about none is NaN.

    All but the last three fields have an entry for each of GROUPS.
    """

    p50_ms: Array  # Latency is that of served offloads.
    p95_ms: Array
    p99_ms: Array
    mean_ms: Array
    sent: Array  # A count: refused offloads were sent too.
    refused: Array  # The share that fell back on the edge's answer, expired ones included.
    expired: Array
    missed_served: Array  # The share of served offloads that came late.
    missed_offloads: Array  # The share of all offloads whose answer or fallback came late.
    attacker_share: Array  # Of served offloads.
    servers: Array  # On or starting, as the average served offload found them.
    offloads: Array  # All that were offered, the warm-up's included.


def latency_ms(records: Records, accounting: Accounting) -> Array:
    """How long each user waits for an answer, the cloud's or else the edge model's."""
    in_cloud_us = records.wait_us + records.service_us * (records.outcome == SERVED)
    return in_cloud_us / 1000 + (accounting.edge_ms + accounting.network_ms)


@jax.jit
def summarise(requests: Requests, records: Records, accounting: Accounting) -> Summary:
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
    """By group, the expected accuracy. Attackers get NaN, as their images are not clean.

    The three accuracies are the edge's on what it keeps, and the cloud's and the edge's on what
    it offloads.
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
