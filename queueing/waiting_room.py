"""The order in which waiting requests are served: a few lines, with every operation O(1).

A line is an array that only grows at its back. Under round robin a source stands in its line
once, with its oldest request, and its later ones are chained behind that. Under first come, first
served every request stands by itself. A line moves only while those before it are empty. An
expired request is cleared away only when it reaches the front.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.kernel import NOWHERE, Store

NOBODY = NOWHERE  # So that what is written about nobody goes nowhere.
ByLine = tuple[Array, ...]  # Scalars, which a loop keeps in registers where it would copy an array.


class WaitingRoom(NamedTuple):
    """Lines of waiting requests, the most urgent line first. A request is known by its index."""

    lines: Store  # All of them, end to end.
    fronts: ByLine  # The first place in use,
    backs: ByLine  # and the first free one.
    follower: Store  # By request: the next one chained behind it.

    @staticmethod
    def empty(requests: int, lines: int) -> "WaitingRoom":
        """So many empty `lines`, each with room for all `requests`."""
        # No request takes more than one new place.
        starts = tuple(jnp.int32(line * requests) for line in range(lines))
        nobody = jnp.int32(NOBODY)
        places, follower = Store.filled(lines * requests, nobody), Store.filled(requests, nobody)
        return WaitingRoom(places, starts, starts, follower)

    def first_line(self) -> Array:
        """The first line that is not empty."""
        line = jnp.int32(len(self.fronts) - 1)
        for earlier in reversed(range(len(self.fronts) - 1)):
            line = jnp.where(self.fronts[earlier] == self.backs[earlier], line, earlier)
        return line

    def front_of(self, line: Array) -> Array:
        """The request at the front of `line`."""
        return self.lines.read(_of(self.fronts, line))

    def enter(self, request: Array, line: Array, behind: Array, when: Array) -> "WaitingRoom":
        """Chains `request` behind another or, if that is NOBODY, puts it at the back of `line`."""
        alone = when & (behind == NOBODY)
        return WaitingRoom(
            self.lines.write(_of(self.backs, line), request, alone),
            self.fronts,
            add(self.backs, line, alone),
            self.follower.write(behind, request, when),
        )

    def remove_front(self, line: Array, served: Array, dropped: Array) -> "WaitingRoom":
        """Removes the front of `line` if it is `served` or `dropped`.

        The request chained behind it then goes to the back of the line, or after a drop takes its
        place.
        """
        follower = self.follower.read(self.front_of(line))
        followed = follower != NOBODY
        place = jnp.where(served, _of(self.backs, line), _of(self.fronts, line))
        return WaitingRoom(
            self.lines.write(place, follower, followed & (served | dropped)),
            add(self.fronts, line, served | (dropped & ~followed)),
            add(self.backs, line, served & followed),
            self.follower.write(NOBODY, NOBODY),
        )


def _of(values: ByLine, line: Array) -> Array:
    value = values[0]
    for later in range(1, len(values)):
        value = jnp.where(line == later, values[later], value)
    return value


def add(values: ByLine, line: Array, step: Array) -> ByLine:
    """`values` with `step` added to the entry for `line`."""
    step = step.astype(jnp.int32)
    return tuple(value + jnp.where(line == number, step, 0) for number, value in enumerate(values))
