"""What serves the backlog: one plain server, or a cluster that batches and scales."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from queueing.backlog import Backlog
from queueing.clock import LAST_S, US_PER_S, Time
from queueing.kernel import Store, get, select
from queueing.policies import Policy
from queueing.records import Requests
from queueing.waiting_room import NOBODY


class OneServer(NamedTuple):
    """Serves requests one by one. It is a cluster of one, but several times faster to simulate."""

    free_at: Time

    def work_until(
        self, time: Time, policy: Policy, requests: Requests, backlog: Backlog
    ) -> tuple["OneServer", Backlog]:
        """Serves or expires waiting requests until none is left or it is busy past `time`."""

        def move(carry: tuple[Time, Backlog]) -> tuple[Time, Backlog]:
            now, backlog = carry
            backlog, served = backlog.take(policy, requests, now)
            return now.plus(
                jnp.where(served != NOBODY, get(requests.service_us, served), 0)
            ), backlog

        free_at, backlog = jax.lax.while_loop(
            lambda carry: (carry[1].size > 0) & time.reached(carry[0]),
            move,
            (self.free_at, backlog),
        )
        return OneServer(free_at), backlog

    def see_arrival(self, now: Time) -> tuple["OneServer", Array]:
        """The state once a request has arrived, and how many are in service."""
        idle = now.reached(self.free_at)
        return OneServer(select(idle, now, self.free_at)), (~idle).astype(jnp.int32)

    def services(self, requests: Requests) -> tuple[Array, Array]:
        """For each served request, how long its service took and how many servers were on."""
        return requests.service_us, jnp.ones_like(requests.service_us)


class Cluster(NamedTuple):
    """Identical servers behind one queue. Build one with `cluster`, which explains the fields."""

    numbers: Array  # 0, 1, ...: one for each server that there can be.
    fewest_servers: Array | int
    batch_cost: Array  # [n - 1]: a batch of n takes this many times its first request's service.
    batch_wait_ms: Array | float  # A short batch leaves once its oldest has waited this long.
    target_utilisation: Array | float
    scale_interval_s: Array | float
    startup_s: Array | float


def cluster(
    servers: int = 1,
    *,
    batch_cost: tuple[float, ...] = (1.0,),
    batch_wait_ms: float = 0.0,
    max_servers: int | None = None,
    target_utilisation: float = 0.7,
    scale_interval_s: float = 15.0,
    startup_s: float = 30.0,
) -> Cluster:
    """Builds a Cluster of identical servers, which may batch requests and autoscale.

    Args:
      servers: how many there are or, with `max_servers`, the fewest.
      batch_cost: entry n - 1 is the time for a batch of n, as a multiple of its first request's
        service time. Its length is the largest batch.
      batch_wait_ms: a batch that is not full starts once its oldest request has waited this long.
      max_servers: turns on autoscaling, up to this many. A removed server finishes its batch.
      target_utilisation: autoscaling picks the fewest servers that the work begun in the last
        interval would have kept at most this busy.
      scale_interval_s: the time between its decisions.
      startup_s: the time before an added server works.
    """
    most = servers if max_servers is None else max_servers
    if not 1 <= servers <= most:
        raise ValueError(f"servers must be from 1 to max_servers ({most}), but is {servers}")
    return Cluster(
        jnp.arange(most, dtype=jnp.int32),
        servers,
        jnp.array(batch_cost, jnp.float32),
        *map(float, (batch_wait_ms, target_utilisation, scale_interval_s, startup_s)),
    )


class Fleet(NamedTuple):
    """The state of a Cluster during a run. It has the methods of OneServer."""

    cluster: Cluster
    clock: Time  # Of the latest event.
    online: Array  # The servers with lower numbers are on, or starting.
    started_at: Time  # By server: when it has started up,
    done_at: Time  # when its latest batch ends,
    load: Array  # and that batch's size.
    expiring: Array  # Overdue requests are being cleared, after which readiness is judged anew.
    unfilled: Array  # Requests that the batch being formed has yet to take,
    batch_us: Array  # and how long it will run.
    oldest: Array  # No earlier request still waits.
    resize_at: Time  # The next scaling decision.
    work_us: Array  # Begun since the last resizing.
    log: Store  # By request: its batch's time, and the servers online.

    @staticmethod
    def idle(cluster: Cluster, requests: int) -> "Fleet":
        """The state at time 0 of a run of so many `requests`, with the fewest servers on."""
        zero, zeros = jnp.int32(0), jnp.zeros_like(cluster.numbers)
        return Fleet(
            cluster,
            clock=Time.zero(),
            online=jnp.asarray(cluster.fewest_servers, jnp.int32),
            started_at=Time(zeros, zeros),
            done_at=Time(zeros, zeros),
            load=zeros,
            expiring=jnp.array(False),
            unfilled=zero,
            batch_us=zero,
            oldest=zero,
            resize_at=Time.zero().plus(_us(cluster.scale_interval_s * US_PER_S)),
            work_us=jnp.float32(0),
            log=Store.filled(requests, (zero, zero)),
        )

    def work_until(
        self, time: Time, policy: Policy, requests: Requests, backlog: Backlog
    ) -> tuple["Fleet", Backlog]:
        """Starts every batch, and makes every scaling decision, that is due by `time`."""
        fleet, backlog, _ = jax.lax.while_loop(
            lambda carry: carry[2],
            lambda carry: carry[0]._move(time, policy, requests, carry[1]),
            (self, backlog, (backlog.size > 0) | self._resizes_by(time)),
        )
        return fleet, backlog

    def see_arrival(self, now: Time) -> tuple["Fleet", Array]:
        """The state once a request has arrived, and how many are in service."""
        in_service = jnp.sum(jnp.where(now.reached(self.done_at), 0, self.load), dtype=jnp.int32)
        return self._replace(clock=now), in_service

    def services(self, requests: Requests) -> tuple[Array, Array]:
        """For each served request, how long its batch took and how many servers were on."""
        return self.log.contents()

    def _move(
        self, time: Time, policy: Policy, requests: Requests, backlog: Backlog
    ) -> tuple["Fleet", Backlog, Array]:
        """The next thing that happens by `time`, and whether more may follow."""
        numbers, cost = self.cluster.numbers, self.cluster.batch_cost
        due = get(requests.arrival, self.oldest).plus(_us(self.cluster.batch_wait_ms * 1000))
        short = backlog.size < len(cost)
        ready = select(short, due.or_later(self.clock), self.clock)
        # Of the servers that can start soonest, the one that scaling down would remove last.
        starts = self.started_at.or_later(self.done_at).or_later(ready)
        delay_us = jnp.where(numbers < self.online, starts.since_us(ready), jnp.inf)
        server = jnp.min(jnp.where(delay_us == delay_us.min(), numbers, len(numbers)))
        start = get(starts, server)

        filling, waiting = self.unfilled > 0, backlog.size > 0
        outdated = waiting & ~backlog.waits(self.oldest)
        settled = ~filling & ~self.expiring & ~(outdated & short)  # Or `start` is not yet known.
        resizes = settled & self._resizes_by(time) & (~waiting | start.reached(self.resize_at))
        begins = settled & ~resizes & waiting & time.reached(start)
        now = select(begins, start, self.clock)
        size = jnp.minimum(backlog.size, len(cost))
        expiring = (begins | self.expiring) & backlog.overdue(policy, requests, now)
        backlog, served = backlog.take(policy, requests, now, expiring, filling | begins)

        opens = begins & (served != NOBODY)
        alone_us, extra = get(requests.service_us, served), get(cost, size - 1) - 1
        batch_us = jnp.where(opens, alone_us + _us(alone_us * extra), self.batch_us)
        chosen = opens & (numbers == server)
        fleet = self._replace(
            clock=now,
            done_at=select(chosen, now.plus(batch_us), self.done_at),
            load=jnp.where(chosen, size, self.load),
            expiring=expiring,
            unfilled=jnp.where(opens, size, self.unfilled) - (served != NOBODY),
            batch_us=batch_us,
            oldest=self.oldest + (outdated | (served == self.oldest)),
            work_us=self.work_us + jnp.where(opens, batch_us, 0),
            log=self.log.write(served, (batch_us, self.online)),
        )._resized(resizes)
        more = (~settled | resizes | begins) & (backlog.size > 0)
        return fleet, backlog, more | (fleet._resizes_by(time) & (time.s < LAST_S))

    def _resizes_by(self, time: Time) -> Array:
        scales = self.cluster.fewest_servers < len(self.cluster.numbers)
        return scales & time.reached(self.resize_at)

    def _resized(self, when: Array) -> "Fleet":
        numbers, interval_us = self.cluster.numbers, self.cluster.scale_interval_s * US_PER_S
        # A hair less, so that rounding cannot add a server to an exact fit.
        needed = jnp.ceil(self.work_us / (interval_us * self.cluster.target_utilisation) - 1e-5)
        online = jnp.clip(needed, self.cluster.fewest_servers, len(numbers)).astype(jnp.int32)
        added = when & (numbers >= self.online) & (numbers < online)
        started_at = self.resize_at.plus(_us(self.cluster.startup_s * US_PER_S))
        return self._replace(
            clock=select(when, self.resize_at, self.clock),
            online=jnp.where(when, online, self.online),
            started_at=select(added, started_at, self.started_at),
            resize_at=self.resize_at.plus(jnp.where(when, _us(interval_us), 0)),
            work_us=jnp.where(when, 0, self.work_us),
        )


def _us(microseconds: Array | float) -> Array:
    return jnp.round(microseconds).astype(jnp.int32)
