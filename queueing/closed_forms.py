"""GateDrain's arithmetic, which needs no simulation."""

import jax.numpy as jnp
from jax import Array


def compute_ms(offload: Array | float, edge_ms: Array | float, cloud_ms: Array | float) -> Array:
    """A request's mean inference time without queueing, if the share `offload` is offloaded."""
    return jnp.asarray(edge_ms + offload * cloud_ms)


def saturating_fraction(
    requests_per_s: Array | float,
    service_ms: Array | float,
    benign_offload: Array | float,
    attacker_offload: Array | float,
) -> Array:
    """The attackers' share of all requests at which one server is fully loaded.

    Args:
      requests_per_s: the requests of all users, offloaded or not.
      service_ms: the server's mean time for one offload.
      benign_offload: the chance that a benign request is offloaded.
      attacker_offload: the same for an attacker's, which should be higher.

    Returns:
      The share, unclipped: below 0 if benign traffic alone overloads the server, and above 1 if no
      share does.
    """
    affordable_offload = 1000 / (service_ms * requests_per_s)
    return jnp.divide(affordable_offload - benign_offload, attacker_offload - benign_offload)


def mm1_latency_ms(utilisation: Array | float, service_ms: Array | float) -> Array:
    """The mean wait plus service in an unbounded M/M/1 queue. Infinite from `utilisation` 1."""
    return jnp.divide(service_ms, jnp.maximum(1 - utilisation, 0))
