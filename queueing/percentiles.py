"""Exact percentiles of several groups in three passes, since XLA sorts slowly on a CPU."""

import jax
import jax.numpy as jnp
from jax import Array

_DIGITS = ((20, 11), (10, 10), (0, 10))  # The shift and width of each, in a float32's 31 bits.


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
    node, query_node, answer = jnp.zeros_like(bits), jnp.zeros_like(ranks), jnp.zeros_like(ranks)
    for shift, width in _DIGITS:
        nodes = 1 if shift == _DIGITS[0][0] else queries + 1  # The last takes all other values.
        digit = (bits >> shift) & (2**width - 1)
        cells = ((node * kinds + kind) << width) + digit
        histogram = count(cells, nodes * kinds << width).reshape(nodes, kinds, -1)
        counts = sum(histogram[query_node, k] * wanted[:, k, None] for k in range(kinds))
        query_digit, ranks = _locate(jnp.asarray(counts), ranks)
        answer += query_digit << shift
        prefixes = (query_node << width) + query_digit
        children = jnp.full(nodes << width, queries).at[prefixes].min(jnp.arange(queries))
        node, query_node = children[(node << width) + digit], children[prefixes]
    return jax.lax.bitcast_convert_type(answer.astype(jnp.int32), jnp.float32)


def _locate(counts: Array, ranks: Array) -> tuple[Array, Array]:
    """The bin of `counts` [queries, bins] in which each rank falls, and its rank within that."""
    blocks = counts.reshape(len(counts), -1, 32)  # Two short running sums beat one long one.

    def search(counts: Array, ranks: Array) -> tuple[Array, Array]:
        passed = jnp.cumsum(counts[:, :-1], axis=1) <= ranks[:, None]
        return passed.sum(axis=1), ranks - jnp.sum(counts[:, :-1] * passed, axis=1)

    block, ranks = search(blocks.sum(axis=2), ranks)
    within, ranks = search(blocks[jnp.arange(len(counts)), block], ranks)
    return 32 * block + within, ranks


def count(cells: Array, size: int) -> Array:
    """How often each number below `size` occurs."""
    return (
        jnp.zeros(size, jnp.int32)
        .at[cells]
        .add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    )
