"""Arrival processes: when candidates for offloads come, and from which tier."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import threefry
from queueing.clock import MAX_STEP_US, US_PER_S, Time
from queueing.kernel import get, scan, select, unbatched
from queueing.records import ANONYMOUS, ATTACKER, TRUSTED
from queueing.traffic import Periodic, Traffic


class Candidates(NamedTuple):
    """N instants in order, at each of which a request may be made. Every array is [N]."""

    arrival: Time
    tier: Array
    member: Array  # Which of its tier's identities sends it.


def steady_poisson(key: Array, traffic: Traffic, rates: Array, count: int) -> Candidates:
    """Candidates from all sources at the tiers' `rates`, merged into one Poisson process."""
    for_gap, for_sender = uniforms(key, 2, count)
    gap_us = jnp.minimum(jnp.round(-jnp.log(for_gap) * (US_PER_S / rates.sum())), MAX_STEP_US)
    # The tiers divide a line by their rates, and each tier's identities divide its part evenly.
    position = for_sender * rates.sum()
    tier = tier_at(position, rates)
    share = (position - of_tier(starts(rates), tier)) / of_tier(rates, tier)
    return Candidates(_accumulated(gap_us), tier, one_of(of_tier(traffic.identities, tier), share))


def stepped_poisson(draws: Array, before_per_s: Array, step: Time, after_per_s: Array) -> Time:
    """The instants of a Poisson process whose rate changes at `step`, from uniform `draws`."""

    def loop(units: Array, before_per_us: Array, step: Time, after_per_us: Array) -> Time:
        def advance(carry: tuple[Time, Array], unit: Array) -> tuple[tuple[Time, Array], Time]:
            time, fraction_us = carry  # Gaps under a microsecond must still add up.
            left = jnp.maximum(step.since_us(time), 0) * before_per_us
            early = unit < left
            gap_us = jnp.where(early, unit / before_per_us, (unit - left) / after_per_us)
            gap_us = jnp.minimum(gap_us + fraction_us, MAX_STEP_US)
            time = select(early, time, time.or_later(step)).plus(gap_us.astype(jnp.int32))
            return (time, gap_us - jnp.floor(gap_us)), time

        return scan(advance, (Time.zero(), jnp.float32(0)), units)[1]

    return unbatched(loop, -jnp.log(draws), before_per_s / US_PER_S, step, after_per_s / US_PER_S)


def periodic_senders(traffic: Traffic, periodic: Periodic) -> Array:
    """By tier, how many periodic principals it takes to send its requests."""
    return jnp.ceil(traffic.requests_per_s * periodic.period_s * (1 - 1e-6)).astype(jnp.int32)


def in_turns(
    key: Array, traffic: Traffic, periodic: Periodic, count: int, sources: int
) -> Candidates:
    """Principals take turns in the order of their phases. Attackers rotate through identities."""
    by_tier = periodic_senders(traffic, periodic)
    phases = jnp.where(jnp.arange(sources) < by_tier.sum(), threefry.uniform(key, (sources,)), 2)
    order = jnp.argsort(phases)
    cycle_us = jnp.round(periodic.period_s * periodic.batch * US_PER_S)
    phase_us = jnp.where(periodic.in_phase, 0, phases[order] * cycle_us).astype(jnp.int32)

    turn, within_batch = jnp.divmod(jnp.arange(count), periodic.batch)
    cycle, slot = jnp.divmod(turn, by_tier.sum())
    wrapped_us = jnp.where(cycle > 0, phase_us[by_tier.sum() - 1] - cycle_us.astype(jnp.int32), 0)
    gap_us = phase_us[slot] - jnp.where(slot > 0, phase_us[slot - 1], wrapped_us)
    tier = tier_at(order[slot], by_tier)
    member = order[slot] - of_tier(starts(by_tier), tier) + cycle * of_tier(by_tier, tier)
    arrival = _accumulated(jnp.where(within_batch == 0, gap_us, 0))
    return Candidates(arrival, tier, member % of_tier(traffic.identities, tier))


def merged(first: Any, second: Any) -> Any:
    """The N earliest of two trees of arrays [N], each in the order of its field `arrival`."""
    count = len(first.arrival.s)

    def loop(ours: Time, theirs: Time) -> Array:
        def step(taken: Array, place: Array) -> tuple[Array, Array]:
            from_first = get(theirs, place - taken).reached(get(ours, taken))
            return taken + from_first, jnp.where(from_first, taken, count + place - taken)

        return scan(step, jnp.int32(0), jnp.arange(count, dtype=jnp.int32))[1]

    order = unbatched(loop, first.arrival, second.arrival)
    return jax.tree.map(lambda *both: jnp.concatenate(both)[order], first, second)


def uniforms(key: Array, rows: int, count: int) -> list[Array]:
    """So many `rows` of draws inside (0, 1). A larger `count` begins with the same draws."""
    bits = (threefry.bits(each, (count,), jnp.uint32) for each in threefry.split(key, rows))
    return [((row >> 9).astype(jnp.float32) + 0.5) / 2**23 for row in bits]


def one_of(count: Array, share: Array) -> Array:
    """Which of `count` equal parts of [0, 1] holds `share`."""
    return jnp.minimum((share * count).astype(jnp.int32), count - 1)


def starts(sizes: Array) -> Array:
    """Where each tier begins on a line that they divide by `sizes`."""
    return jnp.stack([0 * sizes[TRUSTED], sizes[TRUSTED], sizes[TRUSTED] + sizes[ANONYMOUS]])


def tier_at(position: Array, sizes: Array) -> Array:
    """The tier at `position` on a line that they divide by `sizes`. An empty one is never hit."""
    past = [(position >= starts(sizes)[t]) & (sizes[t] > 0) for t in (ANONYMOUS, ATTACKER)]
    return jnp.where(past[1], ATTACKER, jnp.where(past[0], ANONYMOUS, TRUSTED)).astype(jnp.int32)


def of_tier(values: Array, tier: Array) -> Array:
    """`values[tier]`, in a form that vectorises."""
    untrusted = jnp.where(tier == ANONYMOUS, values[ANONYMOUS], values[ATTACKER])
    return jnp.where(tier == TRUSTED, values[TRUSTED], untrusted)


def _accumulated(gaps_us: Array) -> Time:
    def advance(time: Time, gap_us: Array) -> tuple[Time, Time]:
        later = time.plus(gap_us)
        return later, later

    def loop(gaps_us: Array) -> Time:
        return scan(advance, Time.zero(), gaps_us)[1]

    return unbatched(loop, gaps_us.astype(jnp.int32))
