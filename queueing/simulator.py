"""Admission control in front of the cloud's servers, as a loop over arrivals."""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from queueing.backlog import Backlog
from queueing.clock import LAST_S, Time
from queueing.earning import Ledger
from queueing.kernel import Store, get, repeat, select, unbatched
from queueing.policies import Arrival, Policy, usual_capacity
from queueing.records import TRUSTED, Records, Requests
from queueing.servers import Cluster, Fleet, OneServer
from queueing.waiting_room import NOBODY


class _Cloud(NamedTuple):
    servers: OneServer | Fleet
    backlog: Backlog
    policy_state: Any
    ledger: Ledger | None
    last_admitted: Store  # By source: its last request with a token, and its last without.


@jax.jit(static_argnames="sources")
def simulate(
    policy: Policy,
    requests: Requests,
    sources: int,
    cluster: Cluster | None = None,
    offered: Array | None = None,
) -> Records:
    """Runs `requests` through admission control and the servers, and records each one's outcome.

    A departure comes before an arrival at the same instant. After the last arrival the queue
    drains, so every request ends as served, refused or expired.

    Args:
      policy: decides admission, the order of service and expiry.
      requests: N offloads in order of arrival.
      sources: a static bound, above every `requests.source`.
      cluster: the servers, or None for one that takes requests one by one.
      offered: if given, only the first so many arrive, and the records of the rest mean nothing.
    """
    chex.assert_equal_shape(jax.tree.leaves(requests))
    offered = jnp.int32(len(requests.source) if offered is None else offered)
    shape = () if cluster is None else (len(cluster.numbers), len(cluster.batch_cost))
    capacity = jnp.where(policy.capacity > 0, policy.capacity, usual_capacity(*shape))
    policy = policy._replace(capacity=capacity)
    cloud = unbatched(partial(_simulate, sources=sources), policy, requests, cluster, offered)
    return Records(*cloud.backlog.outcomes(), *cloud.servers.services(requests))


def _simulate(
    policy: Policy, requests: Requests, cluster: Cluster | None, offered: Array, sources: int
) -> _Cloud:
    count, earning = len(requests.source), policy.earning
    untrusted_ranks = 1 if earning is None else 2

    def arrive(request: Array, cloud: _Cloud) -> _Cloud:
        now, source, tier = get((requests.arrival, requests.source, requests.tier), request)
        # After the last, one that never comes drains the queue, so that serving is compiled once.
        comes = request < offered
        now = select(comes, now, Time(jnp.int32(LAST_S), jnp.int32(0)))
        servers, backlog = cloud.servers.work_until(now, policy, requests, cloud.backlog)
        servers, in_service = servers.see_arrival(now)
        flagged, stolen = (
            jnp.array(False) if column is None else get(column, request)
            for column in (requests.flagged, requests.stolen)
        )
        trusted, earned = ((tier == TRUSTED) | stolen) & ~flagged, jnp.array(False)
        ledger = cloud.ledger
        if earning is not None and ledger is not None:
            ledger, account = earning.see(ledger, now, source)
            earned = account.bucket.has_token() & ~trusted & ~flagged
        rank = jnp.where(trusted, 0, jnp.where(earned, 1, untrusted_ranks + flagged))
        arrival = Arrival(
            now,
            source,
            trusted,
            backlog.size + in_service,
            flagged,
            request if requests.fingerprint is None else get(requests.fingerprint, request),
            earned,
            outranks=rank < backlog.last_rank,
        )
        admitted = comes & policy.admits(cloud.policy_state, arrival)
        if earning is not None and ledger is not None:
            ledger = earning.settle(ledger, source, account, admitted & earned)
        backlog = backlog.push_out(requests, now, admitted & policy.pushes_out(arrival))
        runner = source * untrusted_ranks + earned
        return _Cloud(
            servers,
            backlog.offer(
                policy, request, arrival, rank, cloud.last_admitted.read(runner), admitted
            ),
            policy.update(cloud.policy_state, arrival, admitted),
            ledger,
            cloud.last_admitted.write(runner, request, admitted & ~flagged),
        )

    start = _Cloud(
        OneServer(Time.zero()) if cluster is None else Fleet.idle(cluster, count),
        Backlog.empty(count, 1 + untrusted_ranks + (requests.flagged is not None)),
        policy.start(sources),
        None if earning is None else earning.start(sources),
        Store.filled(sources * untrusted_ranks, jnp.int32(NOBODY)),
    )
    return repeat(offered + 1, arrive, start)
