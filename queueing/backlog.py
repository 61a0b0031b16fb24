"""The admitted requests that still wait, and what became of the others."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.clock import Time
from queueing.kernel import Store, get
from queueing.policies import Arrival, Policy
from queueing.records import EXPIRED, REFUSED, SERVED, Requests
from queueing.waiting_room import NOBODY, WaitingRoom

# A request's whole status is one float, since the loop pays for every array that it carries: its
# wait once it is served, minus its wait (at least 1 us) once it has expired, or one of these.
_UNSEEN, _REFUSED, _WAITING, _WAITING_TO_A_DEADLINE = -0.125, -0.25, -0.5, -0.75
_LOWEST_TIER = 2  # Its line, after the trusted and the untrusted one.


class Backlog(NamedTuple):
    """The waiting requests, and the status of every request. A request is known by its index.

    Attributes:
      room: the order in which the waiting ones are served.
      size: how many wait.
      unexpired: the earliest request that may still expire.
      status: by request, its outcome and wait, encoded as above.
    """

    room: WaitingRoom
    size: Array
    unexpired: Array
    status: Store

    @staticmethod
    def empty(requests: int, lowest_tier: bool) -> "Backlog":
        """An empty backlog for so many `requests`. `lowest_tier` adds a line for flagged ones."""
        status = Store.filled(requests + 1, jnp.float32(_UNSEEN))  # The last one stays unseen.
        room = WaitingRoom.empty(requests, lines=_LOWEST_TIER + lowest_tier)
        return Backlog(room, jnp.int32(0), jnp.int32(0), status)

    def waits(self, request: Array) -> Array:
        """Whether `request` is waiting. NOBODY is not."""
        status = self.status.read(request)
        return (request != NOBODY) & ((status == _WAITING) | (status == _WAITING_TO_A_DEADLINE))

    def offer(
        self, policy: Policy, request: Array, arrival: Arrival, previous: Array, admitted: Array
    ) -> "Backlog":
        """Puts `request` in its line if it is `admitted`, and otherwise records its refusal.

        `previous` is the last unflagged request admitted from the same source.
        """
        line = jnp.where(arrival.flagged, _LOWEST_TIER, policy.priority & ~arrival.trusted)
        takes_turns = policy.priority & ~arrival.flagged
        behind = jnp.where(takes_turns & self.waits(previous), previous, NOBODY)
        waiting = jnp.where(policy.deadline & ~arrival.trusted, _WAITING_TO_A_DEADLINE, _WAITING)
        return self._replace(
            room=self.room.enter(request, line, behind, admitted),
            size=self.size + admitted,
            status=self.status.write(request, jnp.where(admitted, waiting, _REFUSED)),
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
        seen, at_risk = status != _UNSEEN, status == _WAITING_TO_A_DEADLINE
        overdue = may_expire & self.overdue(policy, requests, now)
        expires = overdue & at_risk

        front = self.room.next_up()
        present = self.waits(front)
        served = jnp.where(may_serve & present & ~overdue, front, NOBODY)
        wait_us = now.since_us(get(requests.arrival, front))
        backlog = Backlog(
            room=self.room.remove_next(served != NOBODY, expired=may_serve & ~present),
            size=self.size - (expires | (served != NOBODY)),
            unexpired=oldest + (overdue | (seen & ~at_risk)),
            status=self.status.write(
                jnp.where(expires, oldest, served), jnp.where(expires, -oldest_wait_us, wait_us)
            ),
        )
        return backlog, served

    def outcomes(self) -> tuple[Array, Array]:
        """Each request's index into OUTCOMES and its wait in microseconds, once none waits."""
        status = self.status.contents()[:-1]
        outcome = jnp.where(status >= 0, SERVED, jnp.where(status == _REFUSED, REFUSED, EXPIRED))
        return outcome, jnp.where(outcome == REFUSED, 0, jnp.abs(status))
