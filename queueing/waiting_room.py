"""The waiting requests, in two lines on which every operation is O(1).

A line is an array that is only ever appended to. Under round robin a source stands in its line
once, with its oldest request, and its later ones are chained behind that. Under first come, first
served every request stands in the first line by itself.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from queueing.kernel import Store

NOBODY = -1


class WaitingRoom(NamedTuple):
    lines: Store  # By place: a request, or NOBODY where one has expired. Both lines, end to end.
    fronts: tuple[Array, Array]  # By line: the first place in use,
    backs: tuple[Array, Array]  # and the first free one.
    place: Store  # By request: where it stands.
    follower: Store  # By request: the next one chained behind it.

    @staticmethod
    def empty(requests: int) -> "WaitingRoom":
        starts = (jnp.int32(0), jnp.int32(requests))  # No request takes more than one new place.
        by_request = Store.filled(requests, jnp.int32(NOBODY))
        lines = Store.filled(2 * requests, jnp.int32(NOBODY))
        return WaitingRoom(lines, starts, starts, by_request, by_request)

    def next_up(self) -> Array:
        """The front of the first line, or of the second if the first is empty. It may be NOBODY."""
        return self.lines.read(jnp.where(self._second_is_up(), self.fronts[1], self.fronts[0]))

    def enter(self, request: Array, second: Array, behind: Array, when: Array) -> "WaitingRoom":
        """Chains `request` behind another or, if that is NOBODY, puts it at the back of a line."""
        alone = behind == NOBODY
        room = self._replace(
            backs=_advance(self.backs, second, when & alone),
            follower=self.follower.write(behind, request, when & ~alone),
        )
        return room._stand(request, jnp.where(second, self.backs[1], self.backs[0]), when & alone)

    def leave(self, request: Array, expired: Array) -> "WaitingRoom":
        """Removes an expired request, whose follower takes its place, or else the one `next_up`,
        whose follower goes to the back."""
        second = self._second_is_up()
        follower = jnp.where(request == NOBODY, NOBODY, self.follower.read(request))
        requeued = ~expired & (follower != NOBODY)
        back = jnp.where(second, self.backs[1], self.backs[0])
        room = self._replace(
            fronts=_advance(self.fronts, second, ~expired),
            backs=_advance(self.backs, second, requeued),
            follower=self.follower.write(0, NOBODY, when=False),
        )
        place = jnp.where(expired, self.place.read(request), back)
        return room._stand(follower, place, requeued | (expired & (request != NOBODY)))

    def _stand(self, request: Array, place: Array, when: Array) -> "WaitingRoom":
        return self._replace(
            lines=self.lines.write(place, request, when),
            place=self.place.write(request, place, when & (request != NOBODY)),
        )

    def _second_is_up(self) -> Array:
        return self.fronts[0] == self.backs[0]


def _advance(places: tuple[Array, Array], second: Array, when: Array) -> tuple[Array, Array]:
    return places[0] + (when & ~second), places[1] + (when & second)
