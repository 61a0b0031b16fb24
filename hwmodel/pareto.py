"""The Pareto front of designs with two costs."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


@jax.jit
def pareto_front(first: ArrayLike, second: ArrayLike) -> Array:
    """Marks the points on the Pareto front of two costs [N], both of which are better when lower.

    Returns:
      Booleans [N], true where no other point is at least as good in both costs. Of equal points
      the earliest is marked, and a point with a NaN never is.
    """
    chex.assert_rank([first, second], 1)
    chex.assert_equal_shape([jnp.asarray(first), jnp.asarray(second)])
    second = jnp.where(jnp.isnan(first) | jnp.isnan(second), jnp.inf, second)
    order = jnp.lexsort((second, jnp.asarray(first)))
    best_before = jnp.concatenate([jnp.array([jnp.inf]), jax.lax.cummin(second[order])[:-1]])
    return jnp.zeros(len(order), bool).at[order].set(second[order] < best_before)
