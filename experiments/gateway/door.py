"""The rules of `queueing.Policy`, for one request at a time.

A call into JAX costs more than all the rest of a refusal, so they are written here in plain Python.
A property test holds the two to the same decisions.
"""

from typing import Any, NamedTuple

import numpy as np

import queueing
from experiments.gateway.accounts import Accounts
from experiments.gateway.seats import Seats
from queueing.buckets import TOKEN_SLACK
from queueing.clock import US_PER_S

RANKS = TRUSTED, EARNED, UNTRUSTED, FLAGGED = range(4)
"""Under priority, the order of service."""
_ONE_TOKEN = 1 - TOKEN_SLACK


class Sender(NamedTuple):
    """Who sent a request: a hash of its identity, and the request's standing."""

    identity: bytes
    trusted: bool
    flagged: bool = False  # By the device's detector.


class _Buckets:
    """Token buckets of one kind, each as its tokens when it was last spent from, and that time."""

    def __init__(self, rate_per_s: float, depth: float, tokens: Any, spent_us: Any) -> None:
        self._rate_per_us, self._depth = rate_per_s / US_PER_S, depth
        self._tokens, self._spent_us = tokens, spent_us

    def tokens(self, now_us: int, index: int) -> float:
        refill = (now_us - self._spent_us[index]) * self._rate_per_us
        return min(self._tokens[index] + refill, self._depth)

    def spend(self, now_us: int, index: int) -> None:
        self._tokens[index] = max(self.tokens(now_us, index) - 1, 0)
        self._spent_us[index] = now_us


class Door:
    """Admits or refuses each request, and remembers up to so many `identities`."""

    def __init__(self, policy: queueing.Policy, identities: int) -> None:
        rules: Any = policy  # Its fields are plain numbers here, and no arrays.
        self._policy = rules
        seats = self._seats = Seats(identities if rules.per_source or rules.earning else 1)
        self.accounts = rules.earning and Accounts(rules.earning, seats)
        self._own = rules.per_source and _Buckets(
            rules.source_rate_per_s,
            rules.source_depth,
            seats.column(np.float32, rules.source_depth),
            seats.column(np.int64),
        )
        self._shared = rules.global_bucket and _Buckets(
            rules.global_rate_per_s, rules.global_depth, [rules.global_depth], [0]
        )

    def decide(
        self, now_us: int, sender: Sender, occupancy: int, last_rank: int, trial: bool = False
    ) -> int | None:
        """A request's rank if it is admitted, and None if it is refused.

        Args:
          now_us: the time, which never goes back.
          sender: who sent it.
          occupancy: how many other requests are waiting or in service.
          last_rank: the lowest rank of which a request waits, or TRUSTED if none does.
          trial: whether an admission is to leave no trace. A refusal always counts.
        """
        policy, accounts, seat = self._policy, self.accounts, 0
        if accounts or self._own:
            seat = self._seats.of(sender.identity)
            self._seats.claims[seat] = now_us  # Unless an account states a claim of its own.
        has_earned = accounts and accounts.tokens(now_us, seat) >= _ONE_TOKEN
        untrusted = EARNED if has_earned else UNTRUSTED
        rank = FLAGGED if sender.flagged else TRUSTED if sender.trusted else untrusted

        if occupancy >= policy.capacity:
            has_room = policy.push_out and policy.priority and rank < last_rank
        else:
            has_room = rank != FLAGGED or 2 * occupancy < policy.capacity
        shut_out = policy.protected and rank > EARNED and occupancy >= policy.protected_occupancy
        buckets = [(self._own, seat)] if self._own else []
        if self._shared and rank > EARNED:
            buckets.append((self._shared, 0))
        admitted = has_room and not shut_out
        admitted = admitted and all(b.tokens(now_us, n) >= _ONE_TOKEN for b, n in buckets)
        if not (admitted and trial):
            if accounts:
                accounts.count(seat, spends=admitted and rank == EARNED)
            for bucket, index in buckets if admitted else ():
                bucket.spend(now_us, index)
        return rank if admitted else None
