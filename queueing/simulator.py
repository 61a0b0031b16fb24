"""One server with admission control, as a scan over arrivals."""

from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from queueing.clock import Time
from queueing.kernel import Store, as_one_kernel, get, select
from queueing.policies import Arrival, Policy
from queueing.records import EXPIRED, REFUSED, SERVED, TRUSTED, Records, Requests
from queueing.waiting_room import NOBODY, WaitingRoom

_WAITING = 3  # An outcome that no request has when the run is over.


class _Cloud(NamedTuple):
    room: WaitingRoom
    waiting: Array
    free_at: Time  # When the server next chooses.
    unexpired: Array  # No earlier request can still expire.
    records: Store


class _Door(NamedTuple):
    policy_state: Any
    last_admitted: Store  # By source.


@jax.jit(static_argnames="sources")
def simulate(policy: Policy, requests: Requests, sources: int) -> Records:
    """What becomes of each request. Every `requests.source` must be below `sources`.

    A departure comes before an arrival at the same instant. After the last arrival the queue
    drains, so every request ends as served, refused or expired.
    """
    chex.assert_equal_shape(jax.tree.leaves(requests))
    return as_one_kernel(partial(_simulate, sources=sources), policy, requests)


def _simulate(policy: Policy, requests: Requests, sources: int) -> Records:
    count = len(requests.source)

    def work_until(cloud: _Cloud, time: Time) -> _Cloud:
        return jax.lax.while_loop(
            lambda cloud: (cloud.waiting > 0) & time.reached(cloud.free_at),
            partial(_choose, policy, requests),
            cloud,
        )

    def step(carry: tuple[_Cloud, _Door], request: Array) -> tuple[tuple[_Cloud, _Door], None]:
        cloud, door = carry
        cloud = work_until(cloud, get(requests.arrival, request))
        return _arrive(policy, requests, request, cloud, door), None

    zero = jnp.int32(0)
    records = Store.filled(count, Records(jnp.int32(REFUSED), jnp.float32(0)))
    cloud = _Cloud(WaitingRoom.empty(count), zero, Time.zero(), zero, records)
    door = _Door(policy.start(sources), Store.filled(sources, jnp.int32(NOBODY)))
    (cloud, _), _ = jax.lax.scan(step, (cloud, door), jnp.arange(count, dtype=jnp.int32))
    return work_until(cloud, Time(jnp.int32(jnp.iinfo(jnp.int32).max), zero)).records.contents()


def _arrive(
    policy: Policy, requests: Requests, request: Array, cloud: _Cloud, door: _Door
) -> tuple[_Cloud, _Door]:
    now, source, tier, _ = get(requests, request)
    idle = now.reached(cloud.free_at)
    arrival = Arrival(now, source, tier == TRUSTED, cloud.waiting + ~idle)
    admitted = policy.admits(door.policy_state, arrival)
    previous = door.last_admitted.read(source)
    still_waits = (previous != NOBODY) & (cloud.records.read(previous).outcome == _WAITING)
    behind = jnp.where(policy.priority & still_waits, previous, NOBODY)
    cloud = cloud._replace(
        room=cloud.room.enter(request, policy.priority & ~arrival.trusted, behind, admitted),
        waiting=cloud.waiting + admitted,
        free_at=select(idle, now, cloud.free_at),
        records=cloud.records.write(request, Records(jnp.int32(_WAITING), jnp.zeros(())), admitted),
    )
    return cloud, _Door(
        policy.update(door.policy_state, arrival, admitted),
        door.last_admitted.write(source, request, admitted),
    )


def _choose(policy: Policy, requests: Requests, cloud: _Cloud) -> _Cloud:
    """One move of a free server: past the oldest overdue request, or else to the next in line."""
    oldest = cloud.unexpired
    late = cloud.free_at.since_us(get(requests.arrival, oldest)) > policy.deadline_ms * 1000
    overdue = policy.deadline & late & (oldest < len(requests.source))
    expires = (cloud.records.read(oldest).outcome == _WAITING) & (
        get(requests.tier, oldest) != TRUSTED
    )
    request = jnp.where(overdue, jnp.where(expires, oldest, NOBODY), cloud.room.next_up())
    somebody = request != NOBODY
    arrival, _, _, service_us = get(requests, request)
    record = Records(jnp.where(overdue, EXPIRED, SERVED), cloud.free_at.since_us(arrival))
    return _Cloud(
        room=cloud.room.leave(request, expired=overdue),
        waiting=cloud.waiting - somebody,
        free_at=cloud.free_at.plus(jnp.where(somebody & ~overdue, service_us, 0)),
        unexpired=oldest + overdue,
        records=cloud.records.write(request, record, somebody),
    )
