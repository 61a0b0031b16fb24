"""What it takes to make XLA compile a scalar loop as one fast CPU kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike

Tree = TypeVar("Tree")
NOWHERE = -1


def as_one_kernel(loop: Callable[..., Tree], *arguments: Any) -> Tree:
    """Calls `loop(*arguments)`, marked for XLA to compile as one CPU kernel. Use it under `jit`.

    XLA's CPU runtime otherwise runs each operation of a loop's body as a call of its own. The
    attributes are undocumented: no result depends on them, and `offgate bench` shows if they lapse.
    """

    @jax.jit
    def kernel(*arguments: Any) -> tuple[Tree, list[Array]]:
        # XLA aborts the process over an array that the kernel takes and never reads.
        return loop(*arguments), [jnp.ravel(x)[:1] for x in jax.tree.leaves(arguments)]

    @jax.custom_batching.sequential_vmap  # A batched loop scatters, which no such kernel can do.
    def call(*arguments: Any) -> Tree:
        outputs = kernel(*arguments)
        return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")[0]

    return call(*arguments)


def get(arrays: Tree, index: ArrayLike) -> Tree:
    """Entry `index` of each array, or the last one if `index` is negative or too large."""
    read = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
    return jax.tree.map(lambda array: read(array, _unsigned(index)), arrays)


class Store(NamedTuple):
    """Arrays of one length that a loop's body reads and then writes, without XLA copying them.

    XLA copies a whole array in each iteration unless it can prove that every read precedes the
    write. So the latest write is held back until the next iteration, whose reads then depend on
    it. A body that reads a Store should write it exactly once. Any other use is right, but slow.

    Attributes:
      stale: a pytree of the arrays without the latest write. Each ends in a scrap entry.
      position: the index of the latest write.
      value: its value, a pytree of scalars.
    """

    stale: Any
    position: Array
    value: Any

    @staticmethod
    def filled(length: int, value: Any) -> "Store":
        """A Store of `length` entries, each equal to `value`, a pytree of scalars."""
        value = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), value)
        arrays = jax.tree.map(lambda leaf: jnp.full(length + 1, leaf), value)
        return Store(arrays, jnp.int32(length), value)

    @staticmethod
    def of(array: Array) -> "Store":
        """A Store of the entries of `array`."""
        return Store(jnp.append(array, array[:1]), jnp.int32(len(array)), array[0])

    def read(self, index: ArrayLike) -> Any:
        """The entry at `index`. One out of range reads the scrap entry."""
        return get(self._settled(), index)

    def write(self, index: ArrayLike, value: Any, when: ArrayLike = True) -> "Store":
        """A Store with `value` at `index`, if `when` is true.

        Otherwise, or at NOWHERE, the value goes to the scrap entry, which is cheaper than a branch.
        """
        value = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), self.value, value)
        return Store(self._settled(), jnp.where(when, index, NOWHERE).astype(jnp.int32), value)

    def contents(self) -> Any:
        """All entries, as a pytree of arrays [length]."""
        return jax.tree.map(lambda array: array[:-1], self._settled())

    def _settled(self) -> Any:
        put = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
        return jax.tree.map(
            lambda array, value: put(array, value, _unsigned(self.position), 0),
            self.stale,
            self.value,
        )


def _unsigned(index: ArrayLike) -> Array:
    """XLA clamps every index, and an unsigned one only from above."""
    return jnp.asarray(index).astype(jnp.uint32)


def select(condition: ArrayLike, when_true: Tree, when_false: Tree) -> Tree:
    """`jnp.where` over the leaves of two pytrees."""
    return jax.tree.map(partial(jnp.where, condition), when_true, when_false)
