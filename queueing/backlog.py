"""The admitted requests that still wait, and what became of the others."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.clock import Time
from queueing.kernel import Store, get, while_loop
from queueing.policies import Arrival, Policy
from queueing.records import EXPIRED, REFUSED, SERVED, Requests
from queueing.waiting_room import NOBODY, ByLine, WaitingRoom, add

# A request's whole status is one float, since the loop pays for every array that it carries: its
# wait once it is served, minus one minus its wait once it is dropped, or a fraction below 0. One
# that waits has _WAITING less a _STEP for each place of its rank.
_UNSEEN, _REFUSED, _WAITING, _STEP = -0.125, -0.25, -0.5, 0.125
_TRUSTED = 0  # The first rank.


class Backlog(NamedTuple):
    """The waiting requests, and the status of every request. A request is known by its index.

    The ranks are: trusted; untrusted with an earned token, if tokens can be earned; other
    untrusted; and flagged, if any can be. Under priority each rank has a line of its own.

    Attributes:
      room: the order in which the waiting ones are served.
      sizes: how many of each rank wait.
      unexpired: the earliest request that may still expire.
      status: by request, its outcome and wait, encoded as above.
    """

    room: WaitingRoom
    sizes: ByLine
    unexpired: Array
    status: Store

    @staticmethod
    def empty(requests: int, ranks: int) -> "Backlog":
        """An empty backlog for so many `requests`, of at most four `ranks`."""
        status = Store.filled(requests + 1, jnp.float32(_UNSEEN))  # The last one stays unseen.
        zero = jnp.int32(0)
        return Backlog(WaitingRoom.empty(requests, ranks), (zero,) * ranks, zero, status)

    @property
    def size(self) -> Array:
        """How many requests wait."""
        return sum(self.sizes[1:], self.sizes[0])

    @property
    def last_rank(self) -> Array:
        """The lowest rank of which a request waits, or the first if none does."""
        rank = jnp.int32(_TRUSTED)
        for later in range(1, len(self.sizes)):
            rank = jnp.where(self.sizes[later] > 0, later, rank)
        return rank

    def waits(self, request: Array) -> Array:
        """Whether `request` is waiting. NOBODY is not."""
        return (request != NOBODY) & _is_waiting(self.status.read(request))

    def offer(
        self,
        policy: Policy,
        request: Array,
        arrival: Arrival,
        rank: Array,
        previous: Array,
        admitted: Array,
    ) -> "Backlog":
        """Puts `request` in its line if it is `admitted`, and otherwise records its refusal.

        `previous` is the last unflagged request of this `rank` admitted from the same source.
        """
        line = jnp.where(policy.priority | arrival.flagged, rank, 0)
        takes_turns = policy.priority & ~arrival.flagged
        behind = jnp.where(takes_turns & self.waits(previous), previous, NOBODY)
        return self._replace(
            room=self.room.enter(request, line, behind, admitted),
            sizes=add(self.sizes, rank, admitted),
            status=self.status.write(
                request, jnp.where(admitted, _WAITING - _STEP * rank, _REFUSED)
            ),
        )

    def overdue(self, policy: Policy, requests: Requests, now: Time) -> Array:
        """Whether some request may have outstayed the deadline."""
        late = now.since_us(get(requests.arrival, self.unexpired)) > policy.deadline_ms * 1000
        return policy.deadline & late & (self.status.read(self.unexpired) != _UNSEEN)

    def take(
        self,
        policy: Policy,
        requests: Requests,
        now: Time,
        may_expire: Array | bool = True,
        may_serve: Array | bool = True,
    ) -> tuple["Backlog", Array]:
        """Expires one overdue request, or else takes the next one in line for a free server.

        Returns:
          The new backlog, and the request whose service starts. That is NOBODY while overdue
          requests remain, or if the one at the front had already expired, so callers repeat.
        """
        oldest, status = self.unexpired, self.status.read(self.unexpired)
        oldest_wait_us = now.since_us(get(requests.arrival, oldest))
        seen, at_risk = status != _UNSEEN, _is_waiting(status) & (status != _WAITING)
        overdue = may_expire & self.overdue(policy, requests, now)
        expires = overdue & at_risk

        line = self.room.first_line()
        front = self.room.front_of(line)
        present = self.waits(front)
        serves = may_serve & present & ~overdue
        served = jnp.where(serves, front, NOBODY)
        wait_us = now.since_us(get(requests.arrival, front))
        rank = (_WAITING - jnp.where(expires, status, self.status.read(front))) / _STEP
        backlog = Backlog(
            room=self.room.remove_front(line, serves, dropped=may_serve & ~present),
            sizes=add(self.sizes, rank, -(expires | serves).astype(jnp.int32)),
            unexpired=oldest + (overdue | (seen & ~at_risk)),
            status=self.status.write(
                jnp.where(expires, oldest, served), jnp.where(expires, -1 - oldest_wait_us, wait_us)
            ),
        )
        return backlog, served

    def push_out(self, requests: Requests, now: Time, when: Array) -> "Backlog":
        """Drops the next request of the lowest rank that waits, if `when` is true."""

        def drop_front(carry: tuple[Backlog, Array]) -> tuple[Backlog, Array]:
            backlog, line = carry[0], carry[0].last_rank
            front = backlog.room.front_of(line)
            present, wait_us = backlog.waits(front), now.since_us(get(requests.arrival, front))
            return backlog._replace(
                room=backlog.room.remove_front(line, jnp.array(False), dropped=jnp.array(True)),
                sizes=add(backlog.sizes, line, -present.astype(jnp.int32)),
                status=backlog.status.write(front, -1 - wait_us, present),
            ), ~present

        return while_loop(lambda carry: carry[1], drop_front, (self, when))[0]

    def outcomes(self) -> tuple[Array, Array]:
        """Each request's index into OUTCOMES and its wait in microseconds, once none waits."""
        status = self.status.contents()[:-1]
        outcome = jnp.where(status >= 0, SERVED, jnp.where(status == _REFUSED, REFUSED, EXPIRED))
        return outcome, jnp.where(status >= 0, status, jnp.maximum(-1 - status, 0))


def _is_waiting(status: Array) -> Array:
    return (status <= _WAITING) & (status > -1)
