"""Draws the offloads of some traffic.

A process yields candidates, and each is kept with the chance that it is an offload. Steady Poisson
traffic skips that step, since thinning a Poisson process only lowers its rate.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

import threefry
from queueing import processes, timeline
from queueing.clock import US_PER_S
from queueing.kernel import get, repeat, unbatched
from queueing.processes import of_tier, starts
from queueing.records import ANONYMOUS, ATTACKER, TRUSTED, Requests
from queueing.service import draw_service_us
from queueing.traffic import Traffic


class Drawn(NamedTuple):
    """N candidates, and which of them are offloads.

    Attributes:
      candidates: each as the request that it would be.
      wanted: [N], whether a gate would offload it. None if all are offloads.
      sent: [N], whether a ration then lets it go. None likewise.
    """

    candidates: Requests
    wanted: Array | None = None
    sent: Array | None = None

    @property
    def offloads(self) -> Requests:
        """Those that are sent in order, and then copies of the last candidate as padding."""
        if self.sent is None:
            return self.candidates
        kept = unbatched(_indices, self.sent)
        return jax.tree.map(lambda column: column[kept], self.candidates)


@jax.jit(static_argnames=("count", "sources"))
def draw_requests(
    key: Array, traffic: Traffic, service_us: Array, count: int, sources: int
) -> Requests:
    """Draws a stream of offloads from `traffic`, starting at time 0.

    Args:
      key: for the arrivals and the service times.
      traffic: who sends how much.
      service_us: a table of equally likely service times.
      count: how many candidates to draw. Under steady Poisson traffic each is an offload, and
        otherwise only some are.
      sources: a bound on the identities and the periodic principals. `sizes` gives it, and `count`.

    Returns:
      Requests [count]: the offloads in order, then copies of the last candidate as padding.
    """
    return draw(key, traffic, service_us, count, sources).offloads


def draw(key: Array, traffic: Traffic, service_us: Array, count: int, sources: int) -> Drawn:
    """The candidates from which `draw_requests` takes its offloads."""
    process_key, service_key, offload_key = threefry.split(key, 3)
    rates, times_us = candidates_per_s(traffic), draw_service_us(service_key, service_us, count)
    if traffic.changes:
        line = timeline.draw_timeline(process_key, traffic, rates, count, sources)
        senders = timeline.senders_of(line, traffic)._asdict()
        requests = Requests(line.arrival, tier=line.tier, service_us=times_us, **senders)
        flooding, chance = line.flooding, line.chance
    else:
        by_tier = rates[jnp.array([TRUSTED, ANONYMOUS, -1])]
        if traffic.periodic is None:
            arrival, tier, member = processes.steady_poisson(process_key, traffic, by_tier, count)
        else:
            turns = processes.in_turns(process_key, traffic, traffic.periodic, count, sources)
            arrival, tier, member = turns
        source = (of_tier(starts(traffic.identities), tier) + member).astype(jnp.int32)
        requests = Requests(arrival, source, tier, times_us)
        flooding, chance = tier == ATTACKER, jnp.ones(count)
    if traffic.flagged_share is not None:
        draws = threefry.uniform(threefry.fold_in(service_key, 1), (count,))
        requests = requests._replace(flagged=draws < of_tier(traffic.flagged_share, requests.tier))
    if not traffic.changes and traffic.periodic is None and traffic.duty is None:
        return Drawn(requests)

    # The requests that one candidate stands for: over 1 where only likely offloads were drawn.
    stands_for = _requests_per_s(traffic) / rates
    chance *= jnp.where(flooding, stands_for[-1], of_tier(stands_for, requests.tier))
    draws = threefry.uniform(offload_key, (count,))
    wanted = draws < _offload_probability(traffic, requests, flooding) * chance
    if (ration := traffic.ration) is None:
        return Drawn(requests, wanted, wanted)

    def rationed() -> Array:
        credits = ration.open(threefry.fold_in(offload_key, 1), (sources + 1,))
        source = jnp.where(draws < chance, requests.source, sources)  # The last is nobody's.
        return ration.decide_all(credits, source, wanted)[1]

    return Drawn(requests, wanted, jax.lax.cond(ration.rate < 1, rationed, lambda: wanted))


def candidates_per_s(traffic: Traffic) -> Array:
    """The rates at which candidates are drawn, each at least that of its offloads.

    They are [4]: for trusted users, anonymous users, the attacker's earlier traffic and its flood.
    """
    highest = traffic.offload_probability[jnp.array([TRUSTED, ANONYMOUS, ATTACKER, ATTACKER])]
    if traffic.duty is not None:
        highest = highest.at[-1].max(traffic.duty.idle_offload_probability)
    if traffic.ration is not None:  # Requests that stay local earn credit too.
        highest = jnp.where(traffic.ration.rate < 1, 1, highest)
    rates = _requests_per_s(traffic) * highest
    if traffic.periodic is None:
        return rates
    regular = processes.periodic_senders(traffic, traffic.periodic) / traffic.periodic.period_s
    rates = rates.at[:ATTACKER].set(regular[:ATTACKER])
    return rates if traffic.changes else rates.at[-1].set(regular[ATTACKER])


def _requests_per_s(traffic: Traffic) -> Array:
    prior_per_s = 0.0 if traffic.flood is None else traffic.flood.prior_per_s
    return jnp.insert(traffic.requests_per_s, ATTACKER, prior_per_s)


def _offload_probability(traffic: Traffic, requests: Requests, flooding: Array) -> Array:
    probability, duty = of_tier(traffic.offload_probability, requests.tier), traffic.duty
    if duty is None:
        return probability
    into_period_s = requests.arrival.s % duty.period_s + requests.arrival.us / US_PER_S
    idle = flooding & (into_period_s >= duty.share * duty.period_s)
    return jnp.where(idle, duty.idle_offload_probability, probability)


def _indices(chosen: Array) -> Array:
    """Where `chosen` holds, followed by the last index. `jnp.nonzero` is far slower."""
    last = len(chosen) - 1

    def step(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, found = carry
        is_chosen = get(chosen, index)
        value = jnp.where(is_chosen, index, last)
        return jax.lax.dynamic_update_index_in_dim(indices, value, found, 0), found + is_chosen

    return repeat(last, step, (jnp.full(last + 1, last), jnp.array(0)))[0]
