"""The attacker who changes no pixel, and picks natural images that are offloaded anyway."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.jit(static_argnames="candidates")
def natural_selection(key: Array, offloaded: Array, candidates: int = 8) -> tuple[Array, Array]:
    """For each image of a pool [N], the row sent in its place and the queries spent.

    The image itself is tried first, and then others at random. If none is offloaded, it is sent.
    """
    count = len(offloaded)
    tried = jax.random.randint(key, (count, candidates), 0, count).at[:, 0].set(jnp.arange(count))
    hits = offloaded[tried]
    first = hits.argmax(axis=1)
    return tried[jnp.arange(count), first], jnp.where(hits.any(axis=1), first + 1, candidates)


def natural_selection_rate(offload_rate: float, candidates: int) -> float:
    """How often that finds an offload."""
    return 1 - (1 - offload_rate) ** candidates
