"""Traffic that changes during a run: an attack that starts, and users who come and go.

Identities are numbered: the first users, the flood's own, the attacker's earlier ones, its stolen
ones, and then each later generation of users.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

import threefry
from queueing import processes
from queueing.clock import MAX_STEP_US, US_PER_S, Time
from queueing.processes import of_tier, one_of, starts
from queueing.records import ANONYMOUS, ATTACKER
from queueing.traffic import Flood, Traffic, Users

_GOLDEN = 0.6180339887  # Its multiples spread evenly over a circle.
_SCATTER = 0x61C88647  # Odd, so that multiplying by it permutes the fingerprints.


class Timeline(NamedTuple):
    """N candidates in order. Every array is [N].

    Attributes:
      arrival: when each comes.
      tier: an index into TIERS.
      member: a user's place in its tier.
      flooding: whether it belongs to the flood, and not to the users or the attacker's earlier
        traffic.
      chance: that it is a request at all, which a ramp lowers.
      draw: a uniform one, which picks an attacker's identity.
    """

    arrival: Time
    tier: Array
    member: Array
    flooding: Array
    chance: Array
    draw: Array


def draw_timeline(key: Array, traffic: Traffic, rates: Array, count: int, sources: int) -> Timeline:
    """Draws `count` candidates. `rates` are those of `Traffic.candidates_per_s`."""
    if traffic.periodic is None:
        return _poisson(key, traffic, rates, count)
    users_key, attack_key = threefry.split(key)
    hostile = jnp.arange(len(rates)) >= ATTACKER
    users = traffic._replace(requests_per_s=jnp.where(hostile[:-1], 0, traffic.requests_per_s))
    turns = processes.in_turns(users_key, users, traffic.periodic, count, sources)
    regular = Timeline(*turns, jnp.zeros(count, bool), jnp.ones(count), jnp.zeros(count))
    return processes.merged(regular, _poisson(attack_key, traffic, rates * hostile, count))


def _poisson(key: Array, traffic: Traffic, rates: Array, count: int) -> Timeline:
    flood, users = traffic.flood or Flood(), traffic.users or Users()
    for_gap, for_tier, for_member = processes.uniforms(key, 3, count)
    start, before_per_s = Time.at(flood.start_s), rates[:-1].sum()
    arrival = processes.stepped_poisson(for_gap, before_per_s, start, rates.sum())
    total_per_s = jnp.where(arrival.reached(start), rates.sum(), before_per_s)
    position = for_tier * total_per_s
    flooding = (position >= before_per_s) & (total_per_s > before_per_s)
    tier = jnp.where(flooding, ATTACKER, processes.tier_at(position, rates[:-1]))
    ramped = jnp.clip(arrival.since_us(start) / (flood.ramp_s * US_PER_S + 1), 0, 1)
    # A gap that the clock cut short ends in no request.
    is_real = -jnp.log(for_gap) * US_PER_S < total_per_s * MAX_STEP_US
    # This power gives the first fifth of the users their share of the draws.
    rank = for_member ** (jnp.log(0.2) / jnp.log(users.busiest_fifth))
    member = one_of(of_tier(traffic.identities, tier), rank)
    return Timeline(
        arrival, tier, member, flooding, is_real * jnp.where(flooding, ramped, 1), for_member
    )


class Senders(NamedTuple):
    """The fields of Requests that say who sent each candidate, and what."""

    source: Array
    fingerprint: Array
    stolen: Array
    newcomer: Array


def senders_of(timeline: Timeline, traffic: Traffic) -> Senders:
    """The identity and the input behind each candidate."""
    flood, users = traffic.flood or Flood(), traffic.users or Users()
    index, hostile = jnp.arange(len(timeline.tier), dtype=jnp.int32), timeline.tier == ATTACKER
    seats, own = starts(traffic.identities)[ATTACKER], traffic.identities[ATTACKER]
    earlier, stolen = _other_identities(flood)

    # The flood comes in equal parts from each kind of identity that the attacker has.
    kinds = 1 + jnp.sign(earlier) + jnp.sign(stolen)
    kind = one_of(kinds, timeline.draw)
    share = timeline.draw * kinds - kind
    is_stolen = timeline.flooding & (stolen > 0) & (kind == kinds - 1)
    is_own = timeline.flooding & (kind == 0)
    own_member = jnp.where(flood.fresh, index % jnp.maximum(own, 1), one_of(own, share))
    other = own + jnp.where(is_stolen, earlier + one_of(stolen, share), one_of(earlier, share))

    # Each seat passes to a new user once in a lifetime, and no two seats at once.
    seat = of_tier(starts(traffic.identities), timeline.tier) + timeline.member
    phase, time_s = (seat * _GOLDEN) % 1, timeline.arrival.s + timeline.arrival.us / US_PER_S
    generation = jnp.floor(time_s / users.lifetime_s + phase).astype(jnp.int32)
    user = seat + jnp.where(generation > 0, own + earlier + stolen + generation * seats, 0)
    came_late = generation > jnp.floor(flood.start_s / users.lifetime_s + phase)

    image = jnp.where(hostile & (flood.images > 0), ~(index % jnp.maximum(flood.images, 1)), index)
    return Senders(
        source=jnp.where(hostile, seats + jnp.where(is_own, own_member, other), user),
        fingerprint=(image * _SCATTER) & (2**31 - 1),
        stolen=is_stolen,
        newcomer=came_late & (timeline.tier == ANONYMOUS),
    )


def identities_in(traffic: Traffic, duration_s: Array | float) -> Array:
    """How many identities `senders_of` numbers in so long a run, as a float."""
    flood, users = traffic.flood or Flood(), traffic.users or Users()
    generations = jnp.where(
        jnp.isinf(users.lifetime_s), 0, jnp.floor(duration_s / users.lifetime_s) + 2
    )
    seats = starts(traffic.identities)[ATTACKER]
    return traffic.identities.sum() + sum(_other_identities(flood)) + generations * seats


def _other_identities(flood: Flood) -> tuple[Array, Array]:
    """How many identities the attacker used before the flood, and how many it has stolen."""
    earlier = jnp.where(flood.prior_per_s > 0, flood.prior_identities, 0)
    return earlier, jnp.asarray(flood.stolen_identities)
