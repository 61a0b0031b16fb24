"""Puts a trace through the gateway's own Door and Room, on a clock that is not real."""

import heapq
import itertools
import math

from experiments.gateway.door import Door, Sender
from experiments.gateway.room import Room, Ticket


def replay(policy, *columns, servers=1, batch_cost=(1,), batch_wait_ms=0):
    """A Ticket for each row of (arrival_us, source, tier, service_us, flagged)."""
    ends, order, batch_ends = [], itertools.count(), {}

    def decided(ticket):
        if ticket.outcome == "served":  # A batch takes its time from its first request.
            end_us = ticket.decided_us + ticket.errand * batch_cost[ticket.batch - 1]
            end_us = batch_ends.setdefault((ticket.server, ticket.decided_us), end_us)
            heapq.heappush(ends, (end_us, next(order), ticket))

    def run_until(time_us):
        while True:
            end_us, due_us = ends[0][0] if ends else math.inf, room.next_due_us
            now_us = min(end_us, math.inf if due_us is None else due_us)
            if now_us > time_us:
                return
            if now_us == end_us:
                room.finish(heapq.heappop(ends)[2], now_us)
            else:
                room.advance(now_us)

    room = Room(policy, Door(policy, 100), decided, servers, len(batch_cost), batch_wait_ms)
    tickets = []
    for arrival_us, source, tier, service_us, flagged in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        run_until(arrival_us)
        sender = Sender(b"source %d" % source, tier == 0, flagged)
        tickets.append(Ticket(arrival_us, sender, service_us))
        if not room.turns_away(tickets[-1]):
            room.offer(tickets[-1])
    run_until(2**62)
    return tickets
