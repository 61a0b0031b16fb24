"""The order in which waiting requests are served: two lines, with every operation O(1).

A line is an array that only grows at its back. Under round robin a source stands in its line
once, with its oldest request, and its later ones are chained behind that. Under first come, first
served every request stands in the first line by itself. An expired request is cleared away only
when it reaches the front.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.kernel import NOWHERE, Store

NOBODY = NOWHERE  # So that what is written about nobody goes nowhere.


class WaitingRoom(NamedTuple):
    lines: Store  # Both lines, end to end.
    fronts: tuple[Array, Array]  # By line: the first place in use,
    backs: tuple[Array, Array]  # and the first free one.
    follower: Store  # By request: the next one chained behind it.

    @staticmethod
    def empty(requests: int) -> "WaitingRoom":
        starts = (jnp.int32(0), jnp.int32(requests))  # No request takes more than one new place.
        nobody = jnp.int32(NOBODY)
        lines, follower = Store.filled(2 * requests, nobody), Store.filled(requests, nobody)
        return WaitingRoom(lines, starts, starts, follower)

    def next_up(self) -> Array:
        """The request at the front of the first line, or of the second if the first is empty."""
        return self.lines.read(_of(self.fronts, self._second_is_up()))

    def enter(self, request: Array, second: Array, behind: Array, when: Array) -> "WaitingRoom":
        """Chains `request` behind another or, if that is NOBODY, puts it at the back of a line."""
        alone = when & (behind == NOBODY)
        return WaitingRoom(
            self.lines.write(_of(self.backs, second), request, alone),
            self.fronts,
            _advance(self.backs, second, alone),
            self.follower.write(behind, request, when),
        )

    def remove_next(self, served: Array, expired: Array) -> "WaitingRoom":
        """If `next_up` is served, its follower goes to the back; if expired, to its place."""
        second, follower = self._second_is_up(), self.follower.read(self.next_up())
        followed = follower != NOBODY
        place = jnp.where(served, _of(self.backs, second), _of(self.fronts, second))
        return WaitingRoom(
            self.lines.write(place, follower, followed & (served | expired)),
            _advance(self.fronts, second, served | (expired & ~followed)),
            _advance(self.backs, second, served & followed),
            self.follower.write(NOBODY, NOBODY),
        )

    def _second_is_up(self) -> Array:
        return self.fronts[0] == self.backs[0]


def _of(places: tuple[Array, Array], second: Array) -> Array:
    return jnp.where(second, places[1], places[0])


def _advance(places: tuple[Array, Array], second: Array, when: Array) -> tuple[Array, Array]:
    return places[0] + (when & ~second), places[1] + (when & second)
