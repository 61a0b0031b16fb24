"""GateDrain's arithmetic, which needs no simulation."""

import jax.numpy as jnp
from jax import Array


def compute_ms(offload: Array | float, edge_ms: Array | float, cloud_ms: Array | float) -> Array:
    """The mean inference time of a request, before any queueing."""
    return jnp.asarray(edge_ms + offload * cloud_ms)


def saturating_fraction(
    requests_per_s: Array | float,
    service_ms: Array | float,
    benign_offload: Array | float,
    attacker_offload: Array | float,
) -> Array:
    """The knee: the attackers' share of the requests at which one server is fully loaded."""
    affordable_offload = 1000 / (service_ms * requests_per_s)
    return jnp.divide(affordable_offload - benign_offload, attacker_offload - benign_offload)


def mm1_latency_ms(utilisation: Array | float, service_ms: Array | float) -> Array:
    """Mean wait and service in an M/M/1 queue without a limit. It is infinite from full load."""
    return jnp.divide(service_ms, jnp.maximum(1 - utilisation, 0))
