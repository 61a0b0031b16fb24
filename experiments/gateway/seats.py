"""A table for any number of identities, in memory of a fixed size.

An identity is a keyed hash, which picks a group of seats. A new one takes the seat in its group
with the weakest claim, so a flood of new identities unseats only its like.
"""

import math
from typing import Any

import numpy as np

IDENTITY_BYTES = 8
# With these, under one identity in a thousand finds its group full.
_SEATS_IN_A_GROUP, _SEATS_FOR_AN_IDENTITY = 32, 1.6


class Seats:
    """Which identity has each seat. Whatever is kept about one goes in a `column`.

    Attributes:
      claims: by seat, how strongly its identity holds it.
    """

    def __init__(self, identities: int) -> None:
        self._groups = math.ceil(identities * _SEATS_FOR_AN_IDENTITY / _SEATS_IN_A_GROUP)
        self._size = self._groups * _SEATS_IN_A_GROUP
        self._identities = bytearray(self._size * IDENTITY_BYTES)
        self._columns: list[tuple[Any, float]] = []
        self.claims = self.column(np.float64, -math.inf)

    @property
    def identities(self) -> np.ndarray:
        """By seat, its identity as a number."""
        return np.frombuffer(self._identities, "<u8")

    def column(self, kind: type, start: float = 0) -> Any:
        """A number for each seat, which goes back to `start` when the seat changes hands."""
        # A view gives Python's own numbers, whose arithmetic is several times faster than NumPy's.
        self._columns.append((np.full(self._size, start, kind).data, start))
        return self._columns[-1][0]

    def of(self, identity: bytes) -> int:
        """The seat of `identity`, which is given one if it has none."""
        first = int.from_bytes(identity, "little") % self._groups * _SEATS_IN_A_GROUP
        end = first + _SEATS_IN_A_GROUP
        found = self._identities.find(identity, first * IDENTITY_BYTES, end * IDENTITY_BYTES)
        if found >= 0:
            return found // IDENTITY_BYTES
        claims = self.claims[first:end].tolist()
        seat = first + claims.index(min(claims))
        self._identities[seat * IDENTITY_BYTES : (seat + 1) * IDENTITY_BYTES] = identity
        for column, start in self._columns:
            column[seat] = start
        return seat
