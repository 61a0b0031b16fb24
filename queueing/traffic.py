"""Who sends how much, and when."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.records import ATTACKER


class Periodic(NamedTuple):
    """Regular arrivals: each principal sends `batch` requests at once, every `batch * period_s`.

    Attributes:
      period_s: a principal's mean time between requests.
      batch: the requests that it sends at once.
      in_phase: whether all principals send at the same instant. Otherwise each has a random phase,
        kept for the whole run.
    """

    period_s: Array | float = 1.0
    batch: Array | int = 1
    in_phase: Array | bool = False


class DutyCycle(NamedTuple):
    """An attack that pauses: images are perturbed only during the first part of each period.

    Attributes:
      share: that part of the period, from 0 to 1.
      idle_offload_probability: the chance of an offload for the clean images sent in the rest.
      period_s: the period, in whole seconds.
    """

    share: Array | float
    idle_offload_probability: Array | float
    period_s: Array | int = 5


class Traffic(NamedTuple):
    """The requests that each tier makes. Every array is [3], in the order of TIERS.

    Attributes:
      identities: how many sources the tier sends from.
      requests_per_s: the whole tier's requests, offloaded or not, shared evenly by its identities.
      offload_probability: the chance that a request is offloaded.
      periodic: regular arrivals, or None for Poisson ones.
      duty: the attackers' pauses, or None for none.
      flagged_share: the share of offloads that a detector flags, which go to a lowest tier.
    """

    identities: Array
    requests_per_s: Array
    offload_probability: Array
    periodic: Periodic | None = None
    duty: DutyCycle | None = None
    flagged_share: Array | None = None

    @property
    def mean_offload_probability(self) -> Array:
        """Each tier's chance of an offload, averaged over the attackers' duty cycle."""
        if self.duty is None:
            return self.offload_probability
        idle_share = (1 - self.duty.share) * (np.arange(3) == ATTACKER)
        change = self.duty.idle_offload_probability - self.offload_probability
        return self.offload_probability + idle_share * change

    @property
    def offloads_per_s(self) -> Array:
        """Each tier's mean rate of offloads."""
        return self.requests_per_s * self.mean_offload_probability


@jax.jit
def population(
    benign_offload: Array | float,
    attacker_offload: Array | float,
    *,
    principals: Array | int = 50,
    attacker_fraction: Array | float = 0.5,
    attacker_identities: Array | int = 250,
    requests_per_s: Array | float = 1.0,
    attacker_requests_per_s: Array | float | None = None,
) -> Traffic:
    """Builds the Traffic of GateDrain's population: benign users, and a Sybil flood.

    Args:
      benign_offload: the chance that a benign request is offloaded.
      attacker_offload: the same for an attacker's.
      principals: the number of users, benign or not.
      attacker_fraction: the share of them who attack. The rest are half trusted and half
        anonymous, with an odd one anonymous, and have one identity each.
      attacker_identities: the identities over which all attackers spread their requests.
      requests_per_s: each principal's rate of requests.
      attacker_requests_per_s: if given, the rate of all attackers together instead.
    """
    attackers = jnp.round(principals * attacker_fraction).astype(jnp.int32)
    trusted = (principals - attackers) // 2
    senders = jnp.stack([trusted, principals - attackers - trusted, attackers])
    rates = senders * jnp.asarray(requests_per_s, jnp.float32)
    flood = rates[ATTACKER] if attacker_requests_per_s is None else attacker_requests_per_s
    return Traffic(
        identities=senders.at[ATTACKER].set(attacker_identities * (flood > 0)),
        requests_per_s=rates.at[ATTACKER].set(flood * (attacker_identities > 0)),
        offload_probability=jnp.array(
            [benign_offload, benign_offload, attacker_offload], jnp.float32
        ),
    )
