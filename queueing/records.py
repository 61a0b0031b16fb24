"""One record for each offload: what was offered, and what became of it."""

from typing import NamedTuple

from jax import Array

from queueing.clock import Time

TIERS = ("trusted", "anonymous", "attacker")
TRUSTED, ANONYMOUS, ATTACKER = range(3)

OUTCOMES = ("served", "refused", "expired")
SERVED, REFUSED, EXPIRED = range(3)


class Requests(NamedTuple):
    """Offloads in order of arrival. Every array is [N], and of int32 but for the last."""

    arrival: Time
    source: Array  # Numbered from 0. A source keeps to one tier.
    tier: Array  # Index into TIERS.
    service_us: Array
    flagged: Array | None = None  # Booleans. These wait in a lowest tier, whoever sent them.


class Records(NamedTuple):
    outcome: Array  # Index into OUTCOMES.
    wait_us: Array  # Until service began or the request expired; 0 if it was refused.
    service_us: Array  # Of a served request: how long its batch took,
    servers: Array  # and how many servers were on or starting.
