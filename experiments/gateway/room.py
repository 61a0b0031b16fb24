"""The admitted requests and the servers, as the simulator has them. Callers tell it the time."""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Any

import queueing
from experiments.gateway.door import FLAGGED, RANKS, TRUSTED, Door, Sender


class Ticket:
    """One request, from its arrival until it is answered.

    Attributes:
      outcome: None while it waits. Then one of `queueing.OUTCOMES`, or `abandoned`.
      decided_us: when it was refused or dropped, or its service began.
      server: the number of the server that has it,
      batch: and the size of the batch that it is in.
      errand: whatever the caller keeps with it.
    """

    __slots__ = (
        "arrival_us",
        "batch",
        "decided_us",
        "errand",
        "outcome",
        "rank",
        "sender",
        "server",
    )

    def __init__(self, arrival_us: int, sender: Sender, errand: Any = None) -> None:
        self.arrival_us, self.sender, self.errand = arrival_us, sender, errand
        self.outcome: str | None = None
        self.decided_us, self.rank, self.server, self.batch = arrival_us, TRUSTED, 0, 1


class Room:
    """Takes requests through a Door, keeps them in order, and hands them to servers in batches.

    `decided` is called once for each ticket, as soon as it has an outcome. One that expires is told
    so on time. As in the simulator, its place is freed when a server next looks for work.
    """

    def __init__(
        self,
        policy: queueing.Policy,
        door: Door,
        decided: Callable[[Ticket], None],
        servers: int = 1,
        max_batch: int = 1,
        batch_wait_ms: float = 0,
    ) -> None:
        self._door, self._decided = door, decided
        self._capacity, self._priority = policy.capacity, bool(policy.priority)
        self._deadline_us = math.floor(policy.deadline_ms * 1000) if policy.deadline else None
        self._max_batch, self._batch_wait_us = max_batch, round(batch_wait_ms * 1000)
        self._free, self._loads, self.in_service = deque(range(servers)), [0] * servers, 0
        # These three are in order of arrival. The second and third hold only the untrusted.
        self._waiting: OrderedDict[Ticket, None] = OrderedDict()
        self._expiring: OrderedDict[Ticket, None] = OrderedDict()
        self._expired: dict[Ticket, None] = {}
        # By rank, a ring of those who take turns, each with its requests.
        self._lines: list[OrderedDict[Hashable, deque[Ticket]]] = [OrderedDict() for _ in RANKS]

    @property
    def occupancy(self) -> int:
        """How many places are taken."""
        return len(self._waiting) + self.in_service

    @property
    def next_due_us(self) -> int | None:
        """When `advance` next has something to do, if nothing else happens."""
        due_us = []
        if self._expiring and self._deadline_us is not None:
            due_us.append(next(iter(self._expiring)).arrival_us + self._deadline_us + 1)
        if self._free and self._waiting:
            due_us.append(next(iter(self._waiting)).arrival_us + self._batch_wait_us)
        return min(due_us, default=None)

    def turns_away(self, ticket: Ticket) -> bool:
        """Refuses a request that `offer` would refuse. Any other is left to be offered later."""
        return self._rank_of(ticket, trial=True) is None

    def offer(self, ticket: Ticket) -> None:
        """Admits or refuses a request at the time of its arrival."""
        if (rank := self._rank_of(ticket, trial=False)) is None:
            return
        if self.occupancy >= self._capacity:
            line = self._lines[self._last_rank()]
            self._remove(next(iter(line.values()))[0], "expired", ticket.arrival_us)
        ticket.rank, self._waiting[ticket] = rank, None
        if self._deadline_us is not None and rank != TRUSTED:
            self._expiring[ticket] = None
        line, turn = self._place_of(ticket)
        line.setdefault(turn, deque()).append(ticket)
        self.advance(ticket.arrival_us)

    def withdraw(self, ticket: Ticket, now_us: int) -> None:
        """Drops a request whose client has gone, if it still waits."""
        if ticket.outcome is None:
            self._remove(ticket, "abandoned", now_us)

    def finish(self, ticket: Ticket, now_us: int) -> None:
        """Ends a request's service. Its server is free once its whole batch has ended."""
        self.in_service -= 1
        self._loads[ticket.server] -= 1
        if not self._loads[ticket.server]:
            self._free.append(ticket.server)
            self.advance(now_us)

    def advance(self, now_us: int) -> None:
        """Expires what is overdue, and starts every batch that is ready."""
        while self._expiring and self._deadline_us is not None:
            if now_us - (oldest := next(iter(self._expiring))).arrival_us <= self._deadline_us:
                break
            self._expired[oldest] = self._expiring.pop(oldest)
            self._tell(oldest, "expired", now_us)
        while self._free and self._batch_is_ready(now_us):
            for ticket in list(self._expired):
                self._remove(ticket, "expired", now_us)
            if self._batch_is_ready(now_us):
                self._start_batch(now_us)

    def _rank_of(self, ticket: Ticket, trial: bool) -> int | None:
        now_us = ticket.arrival_us
        rank = self._door.decide(now_us, ticket.sender, self.occupancy, self._last_rank(), trial)
        if rank is None:
            self._tell(ticket, "refused", now_us)
        return rank

    def _last_rank(self) -> int:
        rank = FLAGGED
        while rank and not self._lines[rank]:
            rank -= 1
        return rank

    def _place_of(self, ticket: Ticket) -> tuple[OrderedDict[Hashable, deque[Ticket]], Hashable]:
        """Its line, and whose turn it waits for: its sender's, or else its own."""
        if ticket.rank == FLAGGED:
            return self._lines[FLAGGED], ticket
        if self._priority:
            return self._lines[ticket.rank], ticket.sender.identity
        return self._lines[TRUSTED], ticket

    def _batch_is_ready(self, now_us: int) -> bool:
        if len(self._waiting) >= self._max_batch or not self._waiting:
            return bool(self._waiting)
        return now_us - next(iter(self._waiting)).arrival_us >= self._batch_wait_us

    def _start_batch(self, now_us: int) -> None:
        server, size = self._free.popleft(), min(len(self._waiting), self._max_batch)
        self._loads[server] = size
        self.in_service += size
        for _ in range(size):
            line = next(filter(None, self._lines))
            turn, tickets = next(iter(line.items()))
            line.move_to_end(turn)
            tickets[0].server, tickets[0].batch = server, size
            self._remove(tickets[0], "served", now_us)

    def _remove(self, ticket: Ticket, outcome: str, now_us: int) -> None:
        del self._waiting[ticket]
        self._expiring.pop(ticket, None)
        self._expired.pop(ticket, None)
        line, turn = self._place_of(ticket)
        line[turn].remove(ticket)
        if not line[turn]:
            del line[turn]
        self._tell(ticket, outcome, now_us)

    def _tell(self, ticket: Ticket, outcome: str, now_us: int) -> None:
        if ticket.outcome is None:
            ticket.outcome, ticket.decided_us = outcome, now_us
            self._decided(ticket)
