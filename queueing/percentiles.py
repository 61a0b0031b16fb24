"""Exact percentiles of several groups in four passes, since XLA sorts slowly on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_DIGITS, _DIGIT_BITS, _BLOCK = 4, 8, 16  # Of a float32. A digit's values make a square of blocks.
_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def percentiles(
    values: Array, kind: Array, members: Array, sizes: Array, percents: tuple[int, ...]
) -> Array:
    """The `percents` of each group of `values`, interpolated as by `numpy.percentile`.

    Args:
      values: [N], none negative.
      kind: [N], each value's column in `members`.
      members: [groups, kinds], which kinds belong to each group.
      sizes: [groups], how many values each has.
      percents: whole numbers from 0 to 100.

    Returns:
      [percents, groups], with NaN for an empty group.
    """
    hundreds, rest = jnp.divmod(jnp.maximum(sizes - 1, 0), 100)  # Apart, so as not to overflow.
    whole, hundredths = jnp.divmod(rest * jnp.array(percents)[:, None], 100)
    lower = hundreds * jnp.array(percents)[:, None] + whole
    ranks = jnp.stack([lower, lower + (hundredths > 0)])
    wanted = jnp.broadcast_to(members, (*ranks.shape, members.shape[1]))
    found = _select(values, kind, wanted.reshape(ranks.size, -1), ranks.ravel())
    low, high = found.reshape(ranks.shape)
    return jnp.where(sizes > 0, low + (high - low) * hundredths / 100, jnp.nan)


def _select(values: Array, kind: Array, wanted: Array, ranks: Array) -> Array:
    """For each query, the value of the given rank among its wanted kinds: a radix selection.

    Positive floats are ordered as their bits are. Each pass counts the next digit of the values
    whose earlier digits are those of some query's answer. Such a prefix is a node.
    """
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    queries, kinds = wanted.shape
    nodes = queries + 1  # The last takes all other values.

    def next_digit(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        node, query_node, ranks, answer = carry
        digit = (bits >> (_DIGITS - 1 - index) * _DIGIT_BITS) & (2**_DIGIT_BITS - 1)
        cells = ((node * kinds + kind) << _DIGIT_BITS) + digit
        histogram = count(cells, nodes * kinds << _DIGIT_BITS).reshape(nodes, kinds, -1, _BLOCK)
        counts = jnp.sum(histogram[query_node] * wanted[:, :, None, None], axis=1, dtype=jnp.int32)
        block, ranks = _locate(counts.sum(axis=2, dtype=jnp.int32), ranks)
        within, ranks = _locate(counts[jnp.arange(queries), block], ranks)
        query_digit = _BLOCK * block + within
        prefixes = (query_node << _DIGIT_BITS) + query_digit
        children = jnp.full(nodes << _DIGIT_BITS, queries, jnp.int32)
        children = children.at[prefixes].min(jnp.arange(queries, dtype=jnp.int32))
        answer = (answer << _DIGIT_BITS) + query_digit
        node = children.at[(node << _DIGIT_BITS) + digit].get(**_UNCHECKED)
        return node, children[prefixes], ranks, answer

    # A loop, so that a pass is compiled once.
    none = jnp.zeros(queries, jnp.int32)
    start = (jnp.zeros_like(bits), none, ranks.astype(jnp.int32), none)
    answer = jax.lax.fori_loop(jnp.int32(0), jnp.int32(_DIGITS), next_digit, start)[-1]
    return jax.lax.bitcast_convert_type(answer, jnp.float32)


def _locate(counts: Array, ranks: Array) -> tuple[Array, Array]:
    """The bin of `counts` [queries, bins] in which each rank falls, and its rank within that."""
    # `cumsum` would be six kernels to compile.
    up_to = jnp.sum(counts[:, None] * np.tri(_BLOCK - 1, _BLOCK, dtype=np.int32), axis=2)
    passed = up_to <= ranks[:, None]
    before = jnp.max(up_to * passed, axis=1).astype(jnp.int32)
    return passed.sum(axis=1, dtype=jnp.int32), ranks - before


def count(cells: Array, size: int) -> Array:
    """How often each number below `size` occurs."""
    return jnp.zeros(size, jnp.int32).at[cells].add(1, **_UNCHECKED)
