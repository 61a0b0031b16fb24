"""Admission control in front of the cloud's servers, as a loop over arrivals."""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from queueing.backlog import Backlog
from queueing.clock import LAST_S, Time
from queueing.kernel import Store, as_one_kernel, get
from queueing.policies import Arrival, Policy
from queueing.records import TRUSTED, Records, Requests
from queueing.servers import Cluster, Fleet, OneServer
from queueing.waiting_room import NOBODY


class _Cloud(NamedTuple):
    servers: OneServer | Fleet
    backlog: Backlog
    policy_state: Any
    last_admitted: Store  # By source.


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
    cloud = as_one_kernel(partial(_simulate, sources=sources), policy, requests, cluster, offered)
    return Records(*cloud.backlog.outcomes(), *cloud.servers.services(requests))


def _simulate(
    policy: Policy, requests: Requests, cluster: Cluster | None, offered: Array, sources: int
) -> _Cloud:
    count, lowest_tier = len(requests.source), requests.flagged is not None

    def arrive(request: Array, cloud: _Cloud) -> _Cloud:
        now, source, tier = get((requests.arrival, requests.source, requests.tier), request)
        servers, backlog = cloud.servers.work_until(now, policy, requests, cloud.backlog)
        servers, in_service = servers.see_arrival(now)
        flagged = jnp.array(False) if requests.flagged is None else get(requests.flagged, request)
        trusted = (tier == TRUSTED) & ~flagged
        arrival = Arrival(now, source, trusted, backlog.size + in_service, flagged)
        admitted = policy.admits(cloud.policy_state, arrival)
        return _Cloud(
            servers,
            backlog.offer(policy, request, arrival, cloud.last_admitted.read(source), admitted),
            policy.update(cloud.policy_state, arrival, admitted),
            cloud.last_admitted.write(source, request, admitted & ~flagged),
        )

    start = _Cloud(
        OneServer(Time.zero()) if cluster is None else Fleet.idle(cluster, count),
        Backlog.empty(count, lowest_tier),
        policy.start(sources),
        Store.filled(sources, jnp.int32(NOBODY)),
    )
    cloud = jax.lax.fori_loop(jnp.int32(0), offered, arrive, start)
    never = Time(jnp.int32(LAST_S), jnp.int32(0))
    servers, backlog = cloud.servers.work_until(never, policy, requests, cloud.backlog)
    return cloud._replace(servers=servers, backlog=backlog)
