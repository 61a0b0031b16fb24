"""The figures of one run, all derived from its records."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.clock import Time
from queueing.percentiles import count, percentiles
from queueing.records import (
    ANONYMOUS,
    ATTACKER,
    EXPIRED,
    OUTCOMES,
    SERVED,
    TIERS,
    TRUSTED,
    Records,
    Requests,
)
from queueing.traffic import Traffic

GROUPS = (*TIERS, "benign", "established", "newcomer")
"""The groups that figures are given for. `benign` is the trusted and the anonymous together. The
anonymous are `established` if they were there when the attack began, and otherwise newcomers."""
_BENIGN = GROUPS.index("benign")
# A request's kind is its tier, or one of these.
_NEWCOMER, _IGNORED = len(TIERS), len(TIERS) + 1
_MEMBERS = np.array(
    [
        [1, 0, 0, 0, 0],
        [0, 1, 0, 1, 0],
        [0, 0, 1, 0, 0],
        [1, 1, 0, 1, 0],
        [0, 1, 0, 0, 0],
        [0, 0, 0, 1, 0],
    ],
    np.int32,
)  # [group, kind]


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

    The fields from `attacker_share` to `growth_refused` are scalars, and the others have an entry
    for each of GROUPS. A mean, share or percentile of no offloads is NaN.

    Attributes:
      p50_ms: the median latency of served offloads, as `latency_ms` gives it.
      p95_ms: its 95th percentile.
      p99_ms: its 99th percentile.
      mean_ms: its mean.
      sent: the number of offloads, refused ones included.
      refused: the share of offloads that got the edge model's answer, expired ones included.
      expired: the share of offloads that were admitted, and then dropped or pushed out.
      missed_served: the share of served offloads that took longer than the latency limit.
      missed_offloads: the share of all offloads whose answer or fallback took longer than it.
      attacker_share: the attackers' share of the served offloads.
      servers: the mean number of servers on or starting when an offload was served.
      offloads: the number of all offloads, those of the warm-up included.
      growth_ms: benign mean latency in the second half of the counted time, less that in the first.
        It is near 0 once a run has settled.
      growth_refused: the same for the refused share of trusted and established users' offloads.
      rationed: the share of what the gates would offload that a ration kept on the device. The
        other figures leave those out.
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
    growth_ms: Array
    growth_refused: Array
    rationed: Array


def latency_ms(records: Records, accounting: Accounting) -> Array:
    """Each offload's time to an answer, [N]: edge, network, wait and, if it is served, service.

    For a refused or expired one, that is when it falls back on the edge model's answer.
    """
    in_cloud_us = records.wait_us + records.service_us * (records.outcome == SERVED)
    return in_cloud_us / 1000 + (accounting.edge_ms + accounting.network_ms)


@jax.jit
def summarise(requests: Requests, records: Records, accounting: Accounting) -> Summary:
    """Reduces the `requests` of one run, and their `records` from `simulate`, to a Summary."""
    latency, kind = latency_ms(records, accounting), _kinds(requests, accounting)
    served_kind = jnp.where(records.outcome == SERVED, kind, _IGNORED)
    later = requests.arrival.reached(Time.at((accounting.warmup_s + accounting.duration_s) / 2))

    shape = (2, _IGNORED + 1, len(OUTCOMES), 2)
    indices = (later, kind, records.outcome, latency > accounting.latency_limit_ms)
    cells = jnp.ravel_multi_index(tuple(x.astype(jnp.int32) for x in indices), shape, mode="clip")
    halves = count(cells, math.prod(shape)).reshape(shape)  # [half, kind, outcome, late]
    tally = jnp.sum(_MEMBERS[:, :, None, None] * halves.sum(axis=0), axis=1)  # By group.
    sent, served = tally.sum(axis=(1, 2)), tally[:, SERVED].sum(axis=1)
    all_served = served[: len(TIERS)].sum()
    by_kind_ms = jnp.stack([jnp.sum(latency, where=served_kind == k) for k in range(_IGNORED)])
    total_ms = jnp.sum(_MEMBERS[:, :_IGNORED] * by_kind_ms, axis=1)
    p50, p95, p99 = percentiles(latency, served_kind, jnp.asarray(_MEMBERS), served, (50, 95, 99))

    later_ms = jnp.sum(latency, where=later & (served_kind != ATTACKER) & (served_kind != _IGNORED))
    benign_served = halves[:, :, SERVED].sum(axis=2) @ _MEMBERS[_BENIGN]
    lasting = (halves[:, TRUSTED] + halves[:, ANONYMOUS]).sum(axis=2)  # [half, outcome]
    return Summary(
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        mean_ms=total_ms / served,
        sent=sent,
        refused=(sent - served) / sent,
        expired=tally[:, EXPIRED].sum(axis=1) / sent,
        missed_served=tally[:, SERVED, 1] / served,
        missed_offloads=tally[:, :, 1].sum(axis=1) / sent,
        attacker_share=served[ATTACKER] / all_served,
        servers=jnp.sum(records.servers, where=served_kind != _IGNORED, dtype=float) / all_served,
        offloads=jnp.sum(~requests.arrival.reached(Time.at(accounting.duration_s))),
        growth_ms=later_ms / benign_served[1] - (total_ms[_BENIGN] - later_ms) / benign_served[0],
        growth_refused=-jnp.diff(lasting[:, SERVED] / lasting.sum(axis=1))[0],
        rationed=jnp.where(sent > 0, 0.0, jnp.nan),
    )


def rationed_share(
    candidates: Requests, wanted: Array, sent: Array, accounting: Accounting
) -> Array:
    """By group: of the `candidates` that a gate `wanted` to offload, the share not `sent`."""
    cells = jnp.where(wanted, _kinds(candidates, accounting), _IGNORED) * 2 + sent
    tally = jnp.matmul(_MEMBERS, count(cells, 2 * (_IGNORED + 1)).reshape(-1, 2))
    return tally[:, 0] / tally.sum(axis=1)


def _kinds(requests: Requests, accounting: Accounting) -> Array:
    began, ended = (
        requests.arrival.reached(Time.at(s)) for s in (accounting.warmup_s, accounting.duration_s)
    )
    kind = requests.tier
    if requests.newcomer is not None:
        kind = jnp.where(requests.newcomer & (kind == ANONYMOUS), _NEWCOMER, kind)
    return jnp.where(began & ~ended, kind, _IGNORED)


@jax.jit
def missed_requests(traffic: Traffic, summary: Summary, accounting: Accounting) -> Array:
    """By group, the share of all requests that were answered late, local ones included."""
    local_is_late = accounting.edge_ms > accounting.latency_limit_ms
    missed = _unless_rationed(summary, summary.missed_offloads, 1.0 * local_is_late)
    return _over_requests(traffic, 1.0 * local_is_late, missed)


@jax.jit
def modelled_accuracy(
    traffic: Traffic,
    summary: Summary,
    local: Array | float,
    cloud: Array | float,
    fallback: Array | float,
) -> Array:
    """Each group's expected accuracy, from its offload rate q and the share r refused or rationed.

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
    offloaded = _unless_rationed(summary, offloaded, fallback)
    return _over_requests(traffic, local, offloaded).at[..., ATTACKER].set(jnp.nan)


def _unless_rationed(summary: Summary, when_sent: Array, when_rationed: Array | float) -> Array:
    sent = jnp.where(summary.rationed < 1, (1 - summary.rationed) * when_sent, 0)
    return sent + summary.rationed * when_rationed


def _over_requests(traffic: Traffic, when_local: Array | float, when_offloaded: Array) -> Array:
    """A figure's mean over each group's offered requests, so that no refusal shifts the weights."""
    tiers = np.array([TRUSTED, ANONYMOUS, ATTACKER, TRUSTED, ANONYMOUS, ANONYMOUS])  # By group.
    share, weights = traffic.mean_offload_probability[tiers], traffic.requests_per_s[tiers]
    means = (1 - share) * when_local + share * jnp.where(share > 0, when_offloaded, 0)
    parts = weights[:ATTACKER]
    benign = jnp.sum(parts * means[..., :ATTACKER], axis=-1, where=parts > 0) / parts.sum()
    return jnp.where(weights > 0, means, jnp.nan).at[..., _BENIGN].set(benign)
