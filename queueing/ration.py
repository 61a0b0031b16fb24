"""A ration on the device's gate, so that no choice of pixels or images can amplify cloud load."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

import threefry
from queueing.checks import check_within
from queueing.kernel import Store, scan, unbatched


class Ration(NamedTuple):
    """An account for each identity: every request earns credit, and an offload spends one.

    Without a whole credit the edge answers, whatever the gate says. An identity therefore offloads
    fewer than `rate` times its requests plus one, and in expectation at most `rate` times them.

    Attributes:
      rate: the credit that a request earns. From 1 up, nothing is ever held back.
      depth: the most credit that an account can save. From 2 up, none is lost between offloads.
    """

    rate: Array | float
    depth: Array | float = 10.0

    @staticmethod
    def open(key: Array, shape: tuple[int, ...] = ()) -> Array:
        """The credit of new accounts. It is uniform in [0, 1), so a new identity gains nothing."""
        return threefry.uniform(key, shape)

    def decide(self, credit: Array, wanted: Array) -> tuple[Array, Array]:
        """An account's `credit` after a request, and whether that request is offloaded.

        `wanted` says whether the gate would offload it. Both may be arrays, of separate accounts.
        """
        self._check()
        credit = jnp.minimum(credit + self.rate, self.depth)
        offloaded = wanted & (credit >= 1)
        return credit - offloaded, offloaded

    def decide_all(self, credits: Array, source: Array, wanted: Array) -> tuple[Array, Array]:
        """`decide` for N requests in order.

        Args:
          credits: [identities], from `open` or from an earlier call.
          source: [N], the identity that makes each request, as an index into `credits`.
          wanted: [N], whether the gate would offload it.

        Returns:
          The credits afterwards, and whether each request is offloaded.
        """
        chex.assert_equal_shape([source, wanted])
        check_within("a source", source, 0, len(credits) - 1)
        self._check()
        return _in_order(self, credits, source, wanted)

    def _check(self) -> None:
        check_within("a ration's rate", self.rate, 0)
        check_within("a ration's depth", self.depth, 1)


@jax.jit
def _in_order(ration: Ration, credits: Array, source: Array, wanted: Array) -> tuple[Array, Array]:
    def loop(ration: Ration, credits: Array, *requests: Array) -> tuple[Store, Array]:
        def step(accounts: Store, request: tuple[Array, ...]) -> tuple[Store, Array]:
            credit, offloaded = ration.decide(accounts.read(request[0]), request[1])
            return accounts.write(request[0], credit), offloaded

        return scan(step, Store.of(credits), requests)

    accounts, offloaded = unbatched(loop, ration, credits, source, wanted)
    return accounts.contents(), offloaded
