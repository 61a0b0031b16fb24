"""What it takes to make XLA compile a scalar loop as one fast CPU kernel.

Under `queueing.lockstep.together` the same loops step many runs at once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike

from queueing import lockstep

NOWHERE = -1


def unbatched[Tree](loop: Callable[..., Tree], *arguments: Any) -> Tree:
    """`loop(*arguments)`, for one entry at a time under `vmap`: no kernel can scatter."""
    if lockstep.is_on():
        return loop(*arguments)
    return jax.custom_batching.sequential_vmap(loop)(*arguments)


def repeat[Tree](count: ArrayLike, step: Callable[[Array, Tree], Tree], start: Tree) -> Tree:
    """`lax.fori_loop` from 0 to `count`, as one kernel."""

    def loop(start: Tree) -> Tree:
        return while_loop(
            lambda carry: carry[0] < count,
            lambda carry: (carry[0] + 1, step(*carry)),
            (jnp.int32(0), start),
        )[1]

    return _marked(loop)(start)


def scan[Tree](
    step: Callable[[Tree, Any], tuple[Tree, Any]], start: Tree, inputs: Any
) -> tuple[Tree, Any]:
    """`lax.scan` over arrays [N] with outputs that are scalars, as one kernel."""
    if lockstep.is_on():
        return jax.lax.scan(step, start, inputs)
    count = len(jax.tree.leaves(inputs)[0])

    def next_one(index: Array, carry: tuple[Tree, Any]) -> tuple[Tree, Any]:
        state, output = step(carry[0], get(inputs, index))
        return state, _put(carry[1], index, output)

    output = jax.eval_shape(lambda: step(start, get(inputs, 0))[1])
    return repeat(
        count, next_one, (start, jax.tree.map(lambda x: jnp.zeros(count, x.dtype), output))
    )


def while_loop[Tree](
    goes_on: Callable[[Tree], Array], step: Callable[[Tree], Tree], start: Tree
) -> Tree:
    """`lax.while_loop` for use within `repeat` or `scan`."""
    if lockstep.is_on():
        return lockstep.while_loop(goes_on, step, start, unchanged_when_idle=Store)
    return jax.lax.while_loop(goes_on, _marked(step), start)


def cond[Tree](
    condition: ArrayLike, when_true: Callable[[], Tree], when_false: Callable[[], Tree]
) -> Tree:
    """`lax.cond` for use within `repeat` or `scan`."""
    return jax.lax.cond(condition, _marked(when_true), _marked(when_false))


def _marked[Tree](function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, for XLA to compile as one CPU kernel and not as a call for each operation.

    XLA declines if two operations in a loop's body or a branch could run on different cores. It
    does not look at a kernel's own operations, so each body and branch is a kernel too. The
    attributes are undocumented: no result depends on them, and a test fails if they lapse.
    """

    def call(*arguments: Any) -> Tree:
        outputs = jax.jit(function)(*arguments)
        return set_xla_metadata(outputs, xla_cpu_small_call="true", inlineable="false")

    return function if lockstep.is_on() else call


def get[Tree](arrays: Tree, index: ArrayLike) -> Tree:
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
        position = jnp.where(lockstep.unless_idle(when), index, NOWHERE)
        return Store(self._settled(), position.astype(jnp.int32), value)

    def contents(self) -> Any:
        """All entries, as a pytree of arrays [length]."""
        return jax.tree.map(lambda array: array[:-1], self._settled())

    def _settled(self) -> Any:
        return _put(self.stale, self.position, self.value)


def _put[Tree](arrays: Tree, index: ArrayLike, values: Any) -> Tree:
    put = partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda array, value: put(array, value, _unsigned(index), 0), arrays, values)


def _unsigned(index: ArrayLike) -> Array:
    """XLA clamps every index, and an unsigned one only from above."""
    return jnp.asarray(index).astype(jnp.uint32)


def select[Tree](condition: ArrayLike, when_true: Tree, when_false: Tree) -> Tree:
    """`jnp.where` over the leaves of two pytrees."""
    return jax.tree.map(partial(jnp.where, condition), when_true, when_false)
