"""Who sends how much, and when."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.records import ATTACKER


class Periodic(NamedTuple):
    """Each principal sends `batch` requests at once, every `batch * period_s`."""

    period_s: Array | float = 1.0
    batch: Array | int = 1
    in_phase: Array | bool = False  # Otherwise each has a random phase, kept for the whole run.


class DutyCycle(NamedTuple):
    """Attackers perturb their images only during the first `share` of each period."""

    share: Array | float
    idle_offload_probability: Array | float  # That of the clean images which they send meanwhile.
    period_s: Array | int = 5  # Whole seconds.


class Traffic(NamedTuple):
    """Each array has one entry for each of TIERS. Arrivals are Poisson unless `periodic`."""

    identities: Array
    requests_per_s: Array  # Of the whole tier, shared evenly among its identities.
    offload_probability: Array
    periodic: Periodic | None = None
    duty: DutyCycle | None = None
    flagged_share: Array | None = None  # Of the offloads. These go to a lowest tier.

    @property
    def mean_offload_probability(self) -> Array:
        if self.duty is None:
            return self.offload_probability
        idle_share = (1 - self.duty.share) * (np.arange(3) == ATTACKER)
        change = self.duty.idle_offload_probability - self.offload_probability
        return self.offload_probability + idle_share * change

    @property
    def offloads_per_s(self) -> Array:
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
    """GateDrain's population, in which every principal sends `requests_per_s`.

    The benign split evenly between the tiers, and an odd one is anonymous. The attackers spread
    their volume, or `attacker_requests_per_s` in all, over `attacker_identities`.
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
