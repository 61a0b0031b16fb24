"""Who sends how much, and when."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.checks import check_within
from queueing.ration import Ration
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
      idle_offload_probability: the chance of an offload for the images sent in the rest. With 0
        the attack comes in bursts, and saves credit under a ration in between.
      period_s: the period, in whole seconds.
    """

    share: Array | float
    idle_offload_probability: Array | float
    period_s: Array | int = 5


class Flood(NamedTuple):
    """When the attackers' requests begin, and what else the attacker has.

    The flood comes in equal parts from its own identities, the earlier ones and the stolen ones.

    Attributes:
      start_s: when it begins.
      ramp_s: the time in which it then rises evenly to its full rate.
      fresh: whether its own identities take turns, so that each is new until all have been used.
      prior_per_s: further requests that the attacker sends all along, from time 0.
      prior_identities: the identities from which those come.
      stolen_identities: trusted identities that it holds.
      images: how many different inputs it sends, or 0 for a new one each time.
    """

    start_s: Array | float = 0.0
    ramp_s: Array | float = 0.0
    fresh: Array | bool = False
    prior_per_s: Array | float = 0.0
    prior_identities: Array | int = 20
    stolen_identities: Array | int = 0
    images: Array | int = 0


class Users(NamedTuple):
    """How benign users differ from each other.

    Attributes:
      lifetime_s: the time after which a user leaves, and one with a new identity takes its place.
      busiest_fifth: the share of a tier's requests that its busiest fifth makes, under Poisson
        arrivals. 0.2 makes all equal.
    """

    lifetime_s: Array | float = math.inf
    busiest_fifth: Array | float = 0.2


class Traffic(NamedTuple):
    """The requests that each tier makes. Every array is [3], in the order of TIERS.

    Attributes:
      identities: how many sources the tier sends from.
      requests_per_s: the whole tier's requests, offloaded or not, shared evenly by its identities.
      offload_probability: the chance that a request is offloaded.
      periodic: regular arrivals, or None for Poisson ones.
      duty: the attackers' pauses, or None for none.
      flagged_share: the share of offloads that a detector flags, which go to a lowest tier.
      flood: the attack's timing and identities, or None for a steady one from time 0.
      users: how users differ, or None for equal ones who stay.
      ration: the ration on every device's gate, the attackers' included, or None.
    """

    identities: Array
    requests_per_s: Array
    offload_probability: Array
    periodic: Periodic | None = None
    duty: DutyCycle | None = None
    flagged_share: Array | None = None
    flood: Flood | None = None
    users: Users | None = None
    ration: Ration | None = None

    @property
    def changes(self) -> bool:
        """Whether it can change during a run. Its attackers' arrivals are then always Poisson."""
        return any(part is not None for part in (self.flood, self.users, self.ration))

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
        """Each tier's mean rate of offloads in the full flood, before any ration."""
        prior_per_s = (np.arange(3) == ATTACKER) * (self.flood or Flood()).prior_per_s
        own = self.requests_per_s * self.mean_offload_probability
        return own + prior_per_s * self.offload_probability


def population(
    benign_offload: Array | float,
    attacker_offload: Array | float,
    *,
    principals: Array | int = 50,
    attacker_fraction: Array | float = 0.5,
    attacker_identities: Array | int = 250,
    requests_per_s: Array | float = 1.0,
    attacker_requests_per_s: Array | float | None = None,
    trusted_fraction: Array | float = 0.5,
) -> Traffic:
    """Builds the Traffic of GateDrain's population: benign users, and a Sybil flood.

    Args:
      benign_offload: the chance that a benign request is offloaded.
      attacker_offload: the same for an attacker's.
      principals: the number of users, benign or not.
      attacker_fraction: the share of them who attack. The rest have one identity each.
      attacker_identities: the identities over which all attackers spread their requests.
      requests_per_s: each principal's rate of requests.
      attacker_requests_per_s: if given, the rate of all attackers together instead.
      trusted_fraction: the share of the benign users who are trusted, rounded down.
    """
    shares = {
        "benign_offload": benign_offload,
        "attacker_offload": attacker_offload,
        "attacker_fraction": attacker_fraction,
        "trusted_fraction": trusted_fraction,
    }
    amounts = {
        "principals": principals,
        "attacker_identities": attacker_identities,
        "requests_per_s": requests_per_s,
        "attacker_requests_per_s": attacker_requests_per_s,
    }
    for name, value in (shares | amounts).items():
        if value is not None:
            check_within(name, value, 0, 1 if name in shares else math.inf)
    return _population(**shares, **amounts)


@jax.jit
def _population(
    benign_offload: Array,
    attacker_offload: Array,
    attacker_fraction: Array,
    trusted_fraction: Array,
    principals: Array,
    attacker_identities: Array,
    requests_per_s: Array,
    attacker_requests_per_s: Array | None,
) -> Traffic:
    attackers = jnp.round(principals * attacker_fraction).astype(jnp.int32)
    # A hair more, so that float32 rounding cannot take one from an exact share.
    trusted = ((principals - attackers) * trusted_fraction * (1 + 1e-6)).astype(jnp.int32)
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
