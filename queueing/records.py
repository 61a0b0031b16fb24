"""One record for each offload: what was offered, and what became of it."""

from typing import NamedTuple

from jax import Array

from queueing.clock import Time

TIERS = ("trusted", "anonymous", "attacker")
"""The classes of sender. A policy sees only whether one is trusted."""
TRUSTED, ANONYMOUS, ATTACKER = range(3)

OUTCOMES = ("served", "refused", "expired")
"""What can become of an offload. An expired one was admitted, and dropped at its deadline."""
SERVED, REFUSED, EXPIRED = range(3)


class Requests(NamedTuple):
    """N offloads in order of arrival. Every array is [N], and int32 except `flagged`.

    Attributes:
      arrival: when each reaches the cloud.
      source: the identity that sent it, numbered from 0. A source keeps to one tier.
      tier: an index into TIERS.
      service_us: how long a server takes over it alone.
      flagged: booleans, or None for none. Flagged ones wait in a lowest tier, whoever sent them.
    """

    arrival: Time
    source: Array
    tier: Array
    service_us: Array
    flagged: Array | None = None


class Records(NamedTuple):
    """What became of each of N offloads, in the order of Requests. Every array is [N].

    Attributes:
      outcome: an index into OUTCOMES.
      wait_us: the time until service began or the request expired; 0 if it was refused.
      service_us: for a served request, how long its batch took.
      servers: for a served request, how many servers were on or starting.
    """

    outcome: Array
    wait_us: Array
    service_us: Array
    servers: Array
