"""One record for each offload: what was offered, and what became of it."""

from typing import NamedTuple

from jax import Array

from queueing.clock import Time

TIERS = ("trusted", "anonymous", "attacker")
"""The classes of sender. A policy sees only whether one is trusted."""
TRUSTED, ANONYMOUS, ATTACKER = range(3)

OUTCOMES = ("served", "refused", "expired")
"""What can become of an offload. An expired one was admitted, and later dropped or pushed out."""
SERVED, REFUSED, EXPIRED = range(3)


class Requests(NamedTuple):
    """N offloads in order of arrival. Every array is [N], of int32 or booleans.

    Attributes:
      arrival: when each reaches the cloud.
      source: the identity that sent it, numbered from 0. A source keeps to one tier.
      tier: an index into TIERS.
      service_us: how long a server takes over it alone.
      flagged: booleans, or None for none. Flagged ones wait in a lowest tier, whoever sent them.
      fingerprint: a number from 0 that near-duplicate inputs share, or None if all differ.
      stolen: booleans, or None for none: an attacker's offloads from a trusted identity.
      newcomer: booleans, or None for none: the sender is a user who came after the attack began.
    """

    arrival: Time
    source: Array
    tier: Array
    service_us: Array
    flagged: Array | None = None
    fingerprint: Array | None = None
    stolen: Array | None = None
    newcomer: Array | None = None


class Records(NamedTuple):
    """What became of each of N offloads, in the order of Requests. Every array is [N].

    Attributes:
      outcome: an index into OUTCOMES.
      wait_us: the time until service began or the request was dropped; 0 if it was refused.
      service_us: for a served request, how long its batch took.
      servers: for a served request, how many servers were on or starting.
    """

    outcome: Array
    wait_us: Array
    service_us: Array
    servers: Array
