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


class WaitingRoom(NamedTuple):
    """Lines of waiting requests, the most urgent line first. A request is known by its index."""

    lines: Store  # All of them, end to end.
    fronts: tuple[Array, ...]  # By line: the first place in use,
    backs: tuple[Array, ...]  # and the first free one.
    follower: Store  # By request: the next one chained behind it.

    @staticmethod
    def empty(requests: int, lines: int) -> "WaitingRoom":
        """So many empty `lines`, each with room for all `requests`."""
        # No request takes more than one new place.
        starts = tuple(jnp.int32(line * requests) for line in range(lines))
        nobody = jnp.int32(NOBODY)
        places, follower = Store.filled(lines * requests, nobody), Store.filled(requests, nobody)
        return WaitingRoom(places, starts, starts, follower)

    def next_up(self) -> Array:
        """The request at the front of the first line that is not empty."""
        return self.lines.read(_of(self.fronts, self._line_up()))

    def enter(self, request: Array, line: Array, behind: Array, when: Array) -> "WaitingRoom":
        """Chains `request` behind another or, if that is NOBODY, puts it at the back of `line`."""
        alone = when & (behind == NOBODY)
        return WaitingRoom(
            self.lines.write(_of(self.backs, line), request, alone),
            self.fronts,
            _advance(self.backs, line, alone),
            self.follower.write(behind, request, when),
        )

    def remove_next(self, served: Array, expired: Array) -> "WaitingRoom":
        """Removes `next_up` if it is `served` or `expired`.

        The request chained behind it then goes to the back of the line, or after an expiry takes
        its place.
        """
        line, follower = self._line_up(), self.follower.read(self.next_up())
        followed = follower != NOBODY
        place = jnp.where(served, _of(self.backs, line), _of(self.fronts, line))
        return WaitingRoom(
            self.lines.write(place, follower, followed & (served | expired)),
            _advance(self.fronts, line, served | (expired & ~followed)),
            _advance(self.backs, line, served & followed),
            self.follower.write(NOBODY, NOBODY),
        )

    def _line_up(self) -> Array:
        line = jnp.int32(len(self.fronts) - 1)
        for earlier in reversed(range(len(self.fronts) - 1)):
            line = jnp.where(self.fronts[earlier] == self.backs[earlier], line, earlier)
        return line


def _of(places: tuple[Array, ...], line: Array) -> Array:
    place = places[0]
    for later in range(1, len(places)):
        place = jnp.where(line == later, places[later], place)
    return place


def _advance(places: tuple[Array, ...], line: Array, when: Array) -> tuple[Array, ...]:
    return tuple(place + (when & (line == number)) for number, place in enumerate(places))
