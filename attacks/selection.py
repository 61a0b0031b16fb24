"""The attacker who changes no pixel, and picks natural images that are offloaded anyway."""

import jax
import jax.numpy as jnp
from jax import Array


@jax.jit(static_argnames="candidates")
def natural_selection(key: Array, offloaded: Array, candidates: int = 8) -> tuple[Array, Array]:
    """For each of N natural images, picks one that the gate offloads to send in its place.

    The image itself is tried first, and then others at random. If none is offloaded, it is sent.

    Args:
      key: for the draws.
      offloaded: [N], whether the gate offloads each image.
      candidates: the most images to try for each.

    Returns:
      The row that is sent, [N], and the number of images tried, [N].
    """
    count = len(offloaded)
    tried = jax.random.randint(key, (count, candidates), 0, count).at[:, 0].set(jnp.arange(count))
    hits = offloaded[tried]
    first = hits.argmax(axis=1)
    return tried[jnp.arange(count), first], jnp.where(hits.any(axis=1), first + 1, candidates)


def natural_selection_rate(offload_rate: float, candidates: int) -> float:
    """The chance that at least one of so many independent `candidates` is offloaded."""
    return 1 - (1 - offload_rate) ** candidates
