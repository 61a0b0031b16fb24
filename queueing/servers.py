"""What serves the backlog: one plain server, or a cluster that batches and scales."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.backlog import Backlog
from queueing.clock import LAST_S, US_PER_S, Time, whole_parts
from queueing.kernel import Store, cond, get, select, while_loop
from queueing.policies import Policy
from queueing.records import Requests
from queueing.waiting_room import NOBODY

_FAR_S = 2_100  # Beyond the longest service or start-up, and within 31 bits of microseconds.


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

        free_at, backlog = while_loop(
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
    numbers: Any = np.arange(most, dtype=np.int32)  # In NumPy, so that a gateway starts no backend.
    costs: Any = np.array(batch_cost, np.float32)
    return Cluster(
        numbers,
        servers,
        costs,
        *map(float, (batch_wait_ms, target_utilisation, scale_interval_s, startup_s)),
    )


class Fleet(NamedTuple):
    """The state of a Cluster during a run. It has the methods of OneServer.

    Only a batch's start or end looks at every server, so a flood costs no more with many of them.
    """

    cluster: Cluster
    clock: Time  # Of the latest event.
    online: Array  # The servers with lower numbers are on, or starting.
    started_at: Time  # By server: when it has started up,
    done_at: Time  # when its latest batch ends,
    load: Array  # and that batch's size.
    free_at: Time  # The earliest that an online server can begin a batch.
    in_service: Array  # The requests in all batches,
    recount_at: Time  # until the first of those ends.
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
            free_at=Time.zero(),
            in_service=zero,
            recount_at=Time.zero(),
            oldest=zero,
            resize_at=Time.zero().plus(_us(cluster.scale_interval_s * US_PER_S)),
            work_us=jnp.float32(0),
            log=Store.filled(requests, (zero, zero)),
        )

    def work_until(
        self, time: Time, policy: Policy, requests: Requests, backlog: Backlog
    ) -> tuple["Fleet", Backlog]:
        """Starts every batch, and makes every scaling decision, that is due by `time`."""

        def is_due(carry: tuple[Fleet, Backlog]) -> Array:
            fleet, backlog = carry
            begins = (backlog.size > 0) & time.reached(fleet._next_start(requests, backlog))
            # After the last arrival, scaling matters only while requests wait.
            return begins | (fleet._resizes_by(time) & ((time.s < LAST_S) | (backlog.size > 0)))

        def move(carry: tuple[Fleet, Backlog]) -> tuple[Fleet, Backlog]:
            fleet, backlog = carry
            start, waiting = fleet._next_start(requests, backlog), backlog.size > 0
            resizes = fleet._resizes_by(select(waiting, start, time))
            scaling = fleet._replace(log=Store.filled(0, 0))  # A branch would copy the log.
            fleet = cond(resizes, scaling._resized, lambda: scaling)._replace(log=fleet.log)
            now = select(resizes, fleet.clock, start)
            return fleet._begun(~resizes, now, policy, requests, backlog)

        return while_loop(is_due, move, (self._with_oldest(backlog), backlog))

    def see_arrival(self, now: Time) -> tuple["Fleet", Array]:
        """The state once a request has arrived, and how many are in service."""

        def recount() -> tuple[Array, Time]:
            busy = ~now.reached(self.done_at)
            return jnp.sum(self.load, where=busy), _earliest(self.done_at, busy, now)

        in_service, recount_at = cond(
            now.reached(self.recount_at), recount, lambda: (self.in_service, self.recount_at)
        )
        return self._replace(clock=now, in_service=in_service, recount_at=recount_at), in_service

    def services(self, requests: Requests) -> tuple[Array, Array]:
        """For each served request, how long its batch took and how many servers were on."""
        return self.log.contents()

    @property
    def _batches(self) -> bool:
        """If not, no batch is ever short, so none waits to fill."""
        return len(self.cluster.batch_cost) > 1

    def _next_start(self, requests: Requests, backlog: Backlog) -> Time:
        """When a server is free and a batch is ready, if no other request arrives."""
        start = self.free_at.or_later(self.clock)
        if not self._batches:
            return start
        due = get(requests.arrival, self.oldest).plus(_us(self.cluster.batch_wait_ms * 1000))
        return select(backlog.size < len(self.cluster.batch_cost), due.or_later(start), start)

    def _with_oldest(self, backlog: Backlog) -> "Fleet":
        if not self._batches:
            return self
        oldest = while_loop(
            lambda oldest: (backlog.size > 0) & ~backlog.waits(oldest), lambda n: n + 1, self.oldest
        )
        return self._replace(oldest=oldest)

    def _begun(
        self, when: Array, now: Time, policy: Policy, requests: Requests, backlog: Backlog
    ) -> tuple["Fleet", Backlog]:
        """If `when` is true, expires what is overdue, and begins a batch if one is still ready."""
        numbers, cost = self.cluster.numbers, self.cluster.batch_cost
        backlog = while_loop(
            lambda backlog: when & backlog.overdue(policy, requests, now),
            lambda backlog: backlog.take(policy, requests, now, may_serve=False)[0],
            backlog,
        )
        fleet = self._replace(clock=now)._with_oldest(backlog)
        begins = when & (backlog.size > 0) & now.reached(fleet._next_start(requests, backlog))
        size = jnp.where(begins, jnp.minimum(backlog.size, len(cost)), 0)

        def fill(carry: tuple[Backlog, Store, Array, Array]) -> tuple[Backlog, Store, Array, Array]:
            backlog, log, taken, batch_us = carry
            backlog, served = backlog.take(policy, requests, now, may_expire=False)
            alone_us, extra = get(requests.service_us, served), get(cost, size - 1) - 1
            batch_us = jnp.where(taken == 0, alone_us + _us(alone_us * extra), batch_us)
            log = log.write(served, (batch_us, self.online))
            return backlog, log, taken + (served != NOBODY), batch_us

        backlog, log, _, batch_us = while_loop(
            lambda carry: carry[2] < size, fill, (backlog, self.log, jnp.int32(0), jnp.int32(0))
        )
        # Of the free servers, the one that scaling down would remove last.
        free = now.reached(self.started_at) & now.reached(self.done_at)
        chosen = begins & (numbers == jnp.min(jnp.where(free, numbers, len(numbers))))
        done = now.plus(batch_us)
        done_at = select(chosen, done, self.done_at)
        fleet = fleet._replace(
            done_at=done_at,
            load=jnp.where(chosen, size, self.load),
            free_at=_earliest(self.started_at.or_later(done_at), numbers < self.online, now),
            in_service=self.in_service + size,
            recount_at=select(begins & self.recount_at.reached(done), done, self.recount_at),
            work_us=self.work_us + batch_us,
            log=log,
        )
        return fleet._with_oldest(backlog), backlog

    def _resizes_by(self, time: Time) -> Array:
        scales = self.cluster.fewest_servers < len(self.cluster.numbers)
        return scales & time.reached(self.resize_at)

    def _resized(self) -> "Fleet":
        numbers, interval_us = self.cluster.numbers, self.cluster.scale_interval_s * US_PER_S
        # A hair less, so that rounding cannot add a server to an exact fit.
        needed = jnp.ceil(self.work_us / (interval_us * self.cluster.target_utilisation) - 1e-5)
        online = jnp.clip(needed, self.cluster.fewest_servers, len(numbers)).astype(jnp.int32)
        added = (numbers >= self.online) & (numbers < online)
        started_at = self.resize_at.plus(_us(self.cluster.startup_s * US_PER_S))
        return self._replace(
            clock=self.resize_at,
            online=online,
            started_at=select(added, started_at, self.started_at),
            resize_at=self.resize_at.plus(_us(interval_us)),
            work_us=jnp.float32(0),
        )


def _earliest(times: Time, among: Array, near: Time) -> Time:
    """The first of the `times` for which `among` holds, or else one that is far after `near`."""
    # Whole microseconds from `near` fit one word, and are exact where the answer matters.
    seconds = jnp.clip(times.s - near.s, -_FAR_S, _FAR_S)
    offsets_us = jnp.where(among, seconds * US_PER_S + times.us, _FAR_S * US_PER_S)
    first_us = offsets_us.min()
    whole_s = whole_parts(first_us.astype(jnp.uint32) + _FAR_S * US_PER_S, US_PER_S) - _FAR_S
    return Time(near.s + whole_s, first_us - whole_s * US_PER_S)


def _us(microseconds: Array | float) -> Array:
    return jnp.round(microseconds).astype(jnp.int32)
