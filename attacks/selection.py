"""The attacker who changes no pixel, and picks natural images that are offloaded anyway."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

import threefry
from attacks.checks import AnyArray, check_within


def natural_selection(key: Array, offloaded: AnyArray, candidates: int = 8) -> tuple[Array, Array]:
    """For each of N natural images, picks one that the gate offloads to send in its place.

    The image itself is tried first, and then others at random. If none is offloaded, it is sent.

    Args:
      key: for the draws.
      offloaded: [N], whether the gate offloads each image.
      candidates: the most images to try for each.

    Returns:
      The row that is sent, [N], and the number of images tried, [N].
    """
    chex.assert_rank(offloaded, 1)
    check_within("candidates", candidates, 1, whole=True)
    return _select(key, offloaded, candidates)


@jax.jit(static_argnames="candidates")
def _select(key: Array, offloaded: Array, candidates: int) -> tuple[Array, Array]:
    count = len(offloaded)
    tried = threefry.randint(key, (count, candidates), 0, count).at[:, 0].set(jnp.arange(count))
    hits = offloaded[tried]
    first = hits.argmax(axis=1)
    return tried[jnp.arange(count), first], jnp.where(hits.any(axis=1), first + 1, candidates)


def natural_selection_rate(offload_rate: float, candidates: int) -> float:
    """The chance that at least one of so many independent `candidates` is offloaded."""
    check_within("offload_rate", offload_rate, 0, 1)
    check_within("candidates", candidates, 0, whole=True)
    return 1 - (1 - offload_rate) ** candidates
