"""Draws the offloads of some traffic.

A process yields candidates, and each is kept with the chance that it is an offload. Steady Poisson
traffic skips that step, since thinning a Poisson process only lowers its rate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from queueing.clock import MAX_STEP_US, US_PER_S, Time
from queueing.kernel import as_one_kernel, get
from queueing.records import ANONYMOUS, ATTACKER, TRUSTED, Requests
from queueing.service import draw_service_us
from queueing.traffic import Periodic, Traffic


class _Candidates(NamedTuple):
    gap_us: Array
    tier: Array
    member: Array  # Which of its tier's identities sends it.


@jax.jit(static_argnames=("count", "sources"))
def draw_requests(
    key: Array, traffic: Traffic, service_us: Array, count: int, sources: int
) -> Requests:
    """Draws a stream of offloads from `traffic`, starting at time 0.

    Args:
      key: for the arrivals and the service times.
      traffic: who sends how much.
      service_us: a table of equally likely service times.
      count: how many candidates to draw. Under steady Poisson traffic each is an offload; with
        periodic arrivals or a duty cycle only some are.
      sources: a bound on the number of periodic principals. `sizes` gives it, and `count`.

    Returns:
      Requests [count]: the offloads in order, then copies of the last candidate as padding.
    """
    process_key, service_key, offload_key = jax.random.split(key, 3)
    rates = candidates_per_s(traffic)
    if traffic.periodic is None:
        gap_us, tier, member = _poisson(process_key, traffic, rates, count)
    else:
        gap_us, tier, member = _periodic(process_key, traffic, traffic.periodic, count, sources)
    requests = Requests(
        arrival=as_one_kernel(_accumulate, gap_us.astype(jnp.int32)),
        source=(_of_tier(_starts(traffic.identities), tier) + member).astype(jnp.int32),
        tier=tier,
        service_us=draw_service_us(service_key, service_us, count),
    )
    if traffic.flagged_share is not None:
        draws = jax.random.uniform(jax.random.fold_in(service_key, 1), (count,))
        requests = requests._replace(flagged=draws < _of_tier(traffic.flagged_share, tier))
    if traffic.periodic is None and traffic.duty is None:
        return requests
    chance = _offload_probability(traffic, requests) * _of_tier(
        traffic.requests_per_s / rates, tier
    )
    kept = as_one_kernel(_indices, jax.random.uniform(offload_key, (count,)) < chance)
    return jax.tree.map(lambda column: column[kept], requests)


def candidates_per_s(traffic: Traffic) -> Array:
    """The rate at which each tier's candidates are drawn, [3]: at least that of its offloads."""
    if traffic.periodic is not None:
        return senders(traffic, traffic.periodic) / traffic.periodic.period_s
    highest = traffic.offload_probability
    if traffic.duty is not None:
        highest = highest.at[ATTACKER].max(traffic.duty.idle_offload_probability)
    return traffic.requests_per_s * highest


def senders(traffic: Traffic, periodic: Periodic) -> Array:
    """By tier, how many periodic principals it takes to send its requests."""
    return jnp.ceil(traffic.requests_per_s * periodic.period_s * (1 - 1e-6)).astype(jnp.int32)


def _poisson(key: Array, traffic: Traffic, rates: Array, count: int) -> _Candidates:
    """Candidates from all sources, merged into one Poisson process."""
    # A key for each row, so that a larger `count` begins with the same draws.
    bits = jax.vmap(lambda key: jax.random.bits(key, (count,), jnp.uint32))(jax.random.split(key))
    for_gap, for_sender = ((bits >> 9).astype(jnp.float32) + 0.5) / 2**23  # Inside (0, 1).
    gap_us = jnp.minimum(jnp.round(-jnp.log(for_gap) * (US_PER_S / rates.sum())), MAX_STEP_US)
    # The tiers divide a line by their rates, and each tier's identities divide its part evenly.
    position = for_sender * rates.sum()
    tier = _tier_at(position, rates)
    share = (position - _of_tier(_starts(rates), tier)) / _of_tier(rates, tier)
    identities = _of_tier(traffic.identities, tier)
    return _Candidates(gap_us, tier, jnp.minimum((share * identities).astype(int), identities - 1))


def _periodic(
    key: Array, traffic: Traffic, periodic: Periodic, count: int, sources: int
) -> _Candidates:
    """Principals take turns in the order of their phases. Attackers rotate through identities."""
    by_tier = senders(traffic, periodic)
    phases = jnp.where(jnp.arange(sources) < by_tier.sum(), jax.random.uniform(key, (sources,)), 2)
    order = jnp.argsort(phases)
    cycle_us = jnp.round(periodic.period_s * periodic.batch * US_PER_S)
    phase_us = jnp.where(periodic.in_phase, 0, phases[order] * cycle_us).astype(jnp.int32)

    turn, within_batch = jnp.divmod(jnp.arange(count), periodic.batch)
    cycle, slot = jnp.divmod(turn, by_tier.sum())
    wrapped_us = jnp.where(cycle > 0, phase_us[by_tier.sum() - 1] - cycle_us.astype(jnp.int32), 0)
    gap_us = phase_us[slot] - jnp.where(slot > 0, phase_us[slot - 1], wrapped_us)
    tier = _tier_at(order[slot], by_tier)
    member = order[slot] - _of_tier(_starts(by_tier), tier) + cycle * _of_tier(by_tier, tier)
    gap_us = jnp.where(within_batch == 0, gap_us, 0)
    return _Candidates(gap_us, tier, member % _of_tier(traffic.identities, tier))


def _offload_probability(traffic: Traffic, requests: Requests) -> Array:
    probability, duty = _of_tier(traffic.offload_probability, requests.tier), traffic.duty
    if duty is None:
        return probability
    into_period_s = requests.arrival.s % duty.period_s + requests.arrival.us / US_PER_S
    idle = (requests.tier == ATTACKER) & (into_period_s >= duty.share * duty.period_s)
    return jnp.where(idle, duty.idle_offload_probability, probability)


def _starts(sizes: Array) -> Array:
    return jnp.stack([0 * sizes[TRUSTED], sizes[TRUSTED], sizes[TRUSTED] + sizes[ANONYMOUS]])


def _tier_at(position: Array, sizes: Array) -> Array:
    """The tier at `position` on a line that they divide by `sizes`. An empty one is never hit."""
    past = [(position >= _starts(sizes)[t]) & (sizes[t] > 0) for t in (ANONYMOUS, ATTACKER)]
    return jnp.where(past[1], ATTACKER, jnp.where(past[0], ANONYMOUS, TRUSTED)).astype(jnp.int32)


def _of_tier(values: Array, tier: Array) -> Array:
    """`values[tier]`, in a form that vectorises."""
    untrusted = jnp.where(tier == ANONYMOUS, values[ANONYMOUS], values[ATTACKER])
    return jnp.where(tier == TRUSTED, values[TRUSTED], untrusted)


def _accumulate(gaps_us: Array) -> Time:
    def advance(time: Time, gap_us: Array) -> tuple[Time, Time]:
        later = time.plus(gap_us)
        return later, later

    return jax.lax.scan(advance, Time.zero(), gaps_us)[1]


def _indices(chosen: Array) -> Array:
    """Where `chosen` holds, followed by the last index. `jnp.nonzero` is far slower."""
    last = len(chosen) - 1

    def step(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, found = carry
        value = jnp.where(get(chosen, index), index, last)
        return jax.lax.dynamic_update_index_in_dim(indices, value, found, 0), found + get(
            chosen, index
        )

    return jax.lax.fori_loop(0, last, step, (jnp.full(last + 1, last), jnp.array(0)))[0]
