"""The accounts behind the policy `earned`: in a flood, an identity keeps what it used in calm.

Time is cut into slots, and a slot is judged only when it is over, by all that was offered in it. So
no part of a flood is learned while the flood is being noticed, and no timing of requests can make a
slot count for its sender alone. In a flood nothing is learned, and nothing is forgotten.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.buckets import Bucket
from queueing.clock import Time, whole_parts
from queueing.kernel import Store, cond

# A slot's weight, in hundredths. Busy slots count a little, so that real growth is learned too.
CALM, BUSY, FLOODED = 100, 1, 0
_SLOTS_IN_MEMORY, _FEWEST_IN_A_SLOT = 100, 150  # Fewer offloads would make calm a matter of luck.
SLOTS_ON_RECORD = 1024  # An identity that stays away for longer loses its last slot's offloads.
SLOTS_TO_FORGET_ALL = 10_000
DEPTH = 0.1  # A bucket holds what it gains in this share of the memory.


class Account(NamedTuple):
    """What one untrusted identity has used and earned, as of its last offload.

    Attributes:
      usage_per_s: the exponential average of its rate, over the slots before that offload's.
      age: the ledger's age at the time.
      pending: its offloads in that slot, which was still open.
      bucket: its tokens, and the time of that offload.
    """

    usage_per_s: Array
    age: Array
    pending: Array
    bucket: Bucket


class _Pace(NamedTuple):
    """What follows from the settings. XLA would compute it again for every offload."""

    slot_s: Array
    fading: Array  # The exponent by which an average decays, for a unit of weight.
    # What an offload in a calm and in a busy slot adds to an average, before that slot's own decay.
    gains_per_s: tuple[Array, Array]


class Ledger(NamedTuple):
    """Every identity's account, and the record of how calm the cloud has been.

    Attributes:
      accounts: an Account for each source.
      weights: the weights of the latest slots, in a ring.
      slot: the number of the open slot.
      offered: the offloads in it so far, from anyone.
      age: the sum of all closed slots' weights. It may wrap.
      known: the share of the memory that they fill, which corrects an average for a short history.
      pace: constants.
    """

    accounts: Store
    weights: Store
    slot: Array
    offered: Array
    age: Array
    known: Array
    pace: _Pace


class Earning(NamedTuple):
    """How untrusted identities earn the tokens that put their offloads ahead of a flood.

    The defaults suit GateDrain's service and users. `for_service` fits them to any other.

    Attributes:
      throughput_per_s: the most that the cloud can serve. Nothing is learned above it.
      calm_per_s: the cloud is calm while no more offloads than this are offered. It bounds what an
        attacker can earn. Between the two, learning is a hundred times slower.
      memory_s: the calm time over which each identity's rate is averaged.
      headroom: an identity's bucket refills at this multiple of that average.
    """

    throughput_per_s: Array | float = 36.5
    calm_per_s: Array | float = 23.0
    memory_s: Array | float = 600.0
    headroom: Array | float = 1.25

    @staticmethod
    def for_service(throughput_per_s: float, usual_per_s: float, user_per_s: float) -> "Earning":
        """The settings for a cloud with this throughput, and these offloads of all and of one user.

        It is calm up to twice the usual load. The memory spans 276 of a user's offloads, whose
        average is then good to 6%, and at least ten slots.
        """
        calm_per_s = min(2 * usual_per_s, throughput_per_s)
        memory_s = max(276 / user_per_s, 10 * _FEWEST_IN_A_SLOT / calm_per_s, 10)
        return Earning(throughput_per_s, calm_per_s, memory_s)

    @property
    def slot_s(self) -> Array:
        """The length of a slot, in whole seconds."""
        # Plain numbers stay out of JAX, whose backend would take a gateway's memory.
        xp: Any = jnp if any(isinstance(each, Array) for each in self) else np
        length_s = xp.maximum(self.memory_s / _SLOTS_IN_MEMORY, _FEWEST_IN_A_SLOT / self.calm_per_s)
        return xp.clip(xp.round(length_s), 1, 2**30).astype(np.int32)

    def start(self, sources: int) -> Ledger:
        """The ledger at time 0, when none of so many `sources` has earned anything."""
        zero, nothing = jnp.int32(0), jnp.float32(0)
        accounts = Store.filled(sources, Account(nothing, zero, zero, Bucket.full(0)))
        fading = self.slot_s / (self.memory_s * CALM)
        calm, busy = (jnp.expm1(weight * fading) / self.slot_s for weight in (CALM, BUSY))
        weights, pace = (
            Store.filled(SLOTS_ON_RECORD, zero),
            _Pace(self.slot_s, fading, (calm, busy)),
        )
        return Ledger(accounts, weights, zero, zero, zero, nothing, pace)

    def see(self, ledger: Ledger, now: Time, source: Array) -> tuple[Ledger, Account]:
        """Counts an offload from `source`, and gives its account at `now` for `settle` to store."""
        slot_s, fading, gains_per_s = ledger.pace
        old = ledger.accounts.read(source)
        last_slot = whole_parts(old.bucket.written.s, slot_s)
        # The record is read before it is written, or XLA would copy it for every offload.
        recorded = ledger.weights.read(last_slot & (SLOTS_ON_RECORD - 1))
        open_weight = self._open_weight(ledger)
        weight = jnp.where(last_slot == ledger.slot, open_weight, recorded)
        ledger = self._closed_before(whole_parts(now.s, slot_s), open_weight, ledger)

        is_open = last_slot == ledger.slot
        on_record = ~is_open & (ledger.slot - last_slot <= SLOTS_ON_RECORD)
        gain_per_s = jnp.where(weight == CALM, *gains_per_s)
        learned_per_s = jnp.where(on_record & (weight != FLOODED), gain_per_s * old.pending, 0)
        kept = jnp.exp(-fading * (ledger.age - old.age).astype(jnp.uint32))
        usage_per_s = (old.usage_per_s + learned_per_s) * kept

        rate_per_s = self.headroom * usage_per_s / jnp.maximum(ledger.known, 1e-20)
        bucket = old.bucket.at(now, rate_per_s, rate_per_s * self.memory_s * DEPTH)
        account = Account(usage_per_s, ledger.age, jnp.where(is_open, old.pending, 0) + 1, bucket)
        return ledger._replace(offered=ledger.offered + 1), account

    def settle(self, ledger: Ledger, source: Array, account: Account, spends: Array) -> Ledger:
        """The ledger with the `account` from `see`, less a token if the offload `spends` one."""
        bucket = account.bucket._replace(
            tokens=jnp.where(spends, account.bucket.spend().tokens, account.bucket.tokens)
        )
        return ledger._replace(
            accounts=ledger.accounts.write(source, account._replace(bucket=bucket))
        )

    def _open_weight(self, ledger: Ledger) -> Array:
        """The open slot's weight, if it closed now."""
        load_per_s = ledger.offered / ledger.pace.slot_s
        unless_calm = jnp.where(load_per_s <= self.throughput_per_s, BUSY, FLOODED)
        return jnp.where(load_per_s <= self.calm_per_s, CALM, unless_calm)

    def _closed_before(self, slot: Array, weight: Array, ledger: Ledger) -> Ledger:
        """Gives the open slot `weight`, unless it is `slot`. Any between were empty, so calm."""
        closes = slot > ledger.slot
        empty = jnp.minimum(slot - ledger.slot - 1, SLOTS_TO_FORGET_ALL)
        added = jnp.where(closes, weight + CALM * empty, 0)
        known = cond(
            closes,
            lambda: ledger.known - (1 - ledger.known) * jnp.expm1(-ledger.pace.fading * added),
            lambda: ledger.known,
        )
        return ledger._replace(
            weights=ledger.weights.write(ledger.slot & (SLOTS_ON_RECORD - 1), weight, closes),
            slot=slot,
            offered=jnp.where(closes, 0, ledger.offered),
            age=ledger.age + added,
            known=known,
        )
