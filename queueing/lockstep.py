"""Steps many runs through their loops together, with one operation for all of them, as a GPU needs.

Under a plain `vmap`, a loop that some runs have left copies all its arrays at each step, to undo
those runs' changes. Here such a run is idle: it writes to no array, so only scalars are put back.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

_AXIS = "runs"


@dataclasses.dataclass(frozen=True, eq=False)
class _Loop:
    """The innermost loop. It is compared by identity, so no trace is shared with another."""

    busy: ArrayLike  # Whether the run that is being traced is still in it.


_OUTSIDE_ANY = _Loop(True)
_loop = jax.make_user_context(None)


def together[Tree](run: Callable[..., Tree]) -> Callable[..., Tree]:
    """`jax.vmap(run)`, in which the queue's loops step all the runs at once."""

    def runs(*arguments: Any) -> Tree:
        with _loop(_OUTSIDE_ANY):
            return jax.vmap(run, axis_name=_AXIS)(*arguments)

    return runs


def is_on() -> bool:
    """Whether the caller is being traced by `together`."""
    return _loop.value is not None


def unless_idle(condition: ArrayLike) -> ArrayLike:
    """`condition`, but false for a run that has left one of the loops around the caller."""
    return jnp.logical_and(condition, _loop.value.busy) if is_on() else condition


def while_loop[Tree](
    goes_on: Callable[[Tree], Array],
    step: Callable[[Tree], Tree],
    start: Tree,
    unchanged_when_idle: type,
) -> Tree:
    """`lax.while_loop` for each run. Parts of the type `unchanged_when_idle` are not put back."""

    def is_unchanged(part: Any) -> bool:
        return isinstance(part, unchanged_when_idle)

    def step_all(carry: tuple[Tree, Any]) -> tuple[Tree, Any]:
        before, busy = carry
        with _loop(_Loop(busy)):
            after = jax.tree.map(
                lambda new, old: new if is_unchanged(new) else jnp.where(busy, new, old),
                step(before),
                before,
                is_leaf=is_unchanged,
            )
        return after, busy & goes_on(after)

    def any_is_busy(carry: tuple[Tree, Any]) -> Array:
        return jax.lax.psum(carry[1].astype(jnp.int32), _AXIS) > 0

    return jax.lax.while_loop(any_is_busy, step_all, (start, unless_idle(goes_on(start))))[0]
