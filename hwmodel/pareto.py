"""The designs that no other beats."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


@jax.jit
def pareto_front(first: ArrayLike, second: ArrayLike) -> Array:
    """Marks the points [N] that no other matches in both costs; of equal ones, the earliest.

    A point with a NaN is never marked.
    """
    second = jnp.where(jnp.isnan(first) | jnp.isnan(second), jnp.inf, second)
    order = jnp.lexsort((second, jnp.asarray(first)))
    best_before = jnp.concatenate([jnp.array([jnp.inf]), jax.lax.cummin(second[order])[:-1]])
    return jnp.zeros(len(order), bool).at[order].set(second[order] < best_before)
