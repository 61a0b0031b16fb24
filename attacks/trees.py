"""Pytree helpers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

STATIC = {"static": True}  # Marks a dataclass's field that is compiled in, not traced.


def as_pytree(function: Callable) -> Partial:
    """`function` in a form that can be an argument of a jitted function."""
    return function if isinstance(function, Partial) else Partial(function)


def select(condition: Array, when_true: Any, when_false: Any) -> Any:
    """`jnp.where` over the leaves of two pytrees."""
    return jax.tree.map(partial(jnp.where, condition), when_true, when_false)
