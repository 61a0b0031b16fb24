"""One run of the queue, from a key to a summary."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from queueing.arrivals import candidates_per_s, draw
from queueing.clock import MAX_STEP_US, US_PER_S, Time
from queueing.metrics import Accounting, Summary, rationed_share, summarise
from queueing.policies import Policy
from queueing.processes import periodic_senders
from queueing.servers import Cluster
from queueing.simulator import simulate
from queueing.timeline import identities_in
from queueing.traffic import Flood, Traffic

MAX_ARRIVALS_PER_RUN = 20_000_000
MAX_SOURCES = 1_000_000
MIN_ARRIVALS_PER_S = 0.01  # Below this, gaps could outgrow the clock's longest step.
_OVERRUN = 0.01  # Of the flood's length, so that the last arrivals that count are overtaken too.


class Scenario(NamedTuple):
    """Everything about a run but its policy and its key.

    Attributes:
      traffic: who sends how much.
      service_us: a table of service times, from `gamma_service` or `service_from_samples`.
      accounting: the run's length and warm-up, and the delays outside the cloud.
      cluster: the servers, or None for one that takes requests one by one.
    """

    traffic: Traffic
    service_us: Any
    accounting: Accounting = Accounting()
    cluster: Cluster | None = None


@jax.jit(static_argnames=("arrivals", "sources"))
def run(key: Array, policy: Policy, scenario: Scenario, arrivals: int, sources: int) -> Summary:
    """Draws a scenario's requests, simulates the queue under `policy`, and summarises the run.

    `arrivals` and `sources` are the static sizes of its arrays, which `sizes` gives. If either is
    too small, every figure is NaN. Larger ones draw the same requests, so scenarios can share a
    compilation.
    """
    drawn = draw(key, scenario.traffic, scenario.service_us, arrivals, sources)
    requests = drawn.offloads
    demand = _demand(scenario.traffic, scenario.accounting.duration_s)
    count = jnp.sum(~requests.arrival.reached(Time.at(demand.end_s)))
    records = simulate(policy, requests, sources, scenario.cluster, count)
    summary = summarise(requests, records, scenario.accounting)
    if scenario.traffic.ration is not None and drawn.wanted is not None and drawn.sent is not None:
        summary = summary._replace(
            rationed=rationed_share(drawn.candidates, drawn.wanted, drawn.sent, scenario.accounting)
        )
    fits = (count < arrivals) & (demand.sources <= sources)
    return jax.tree.map(lambda figure: jnp.where(fits, figure, jnp.nan), summary)


def sizes(scenario: Scenario) -> tuple[int, int]:
    """The `arrivals` and `sources` that `run` needs for a scenario. Call it outside `jit`.

    The arrivals run out once in a billion runs. Both are rounded up, so that similar loads share
    a compilation.

    Raises:
      ValueError: if the scenario has too much traffic, too little, or too many identities.
    """
    periodic, duration_s = scenario.traffic.periodic, float(scenario.accounting.duration_s)
    demand = _Demand(*map(float, jax.device_get(_demand(scenario.traffic, duration_s))))
    cycle_s = 0 if periodic is None else float(periodic.period_s * periodic.batch)
    if (expected := demand.candidates_in(duration_s + cycle_s)) > MAX_ARRIVALS_PER_RUN:
        raise ValueError(
            f"a run of {expected:,.0f} offloads exceeds the limit of {MAX_ARRIVALS_PER_RUN:,}; "
            "shorten it and add seeds"
        )
    if demand.sources > MAX_SOURCES:
        raise ValueError(f"{demand.sources:,.0f} identities exceed the limit of {MAX_SOURCES:,}")
    if (
        demand.lasting_per_s + demand.flood_per_s < MIN_ARRIVALS_PER_S
        or cycle_s * US_PER_S > MAX_STEP_US
    ):
        raise ValueError(
            f"too little traffic to simulate: the limits are {MIN_ARRIVALS_PER_S} offloads a "
            f"second in all, and a period of {MAX_STEP_US // US_PER_S} s"
        )
    mean = demand.candidates_in(demand.end_s + cycle_s)
    arrivals = math.ceil(mean + 6 * math.sqrt(mean) + 32)
    step = 2 ** (arrivals.bit_length() - 4)
    return -(-arrivals // step) * step, max(4096, 2 ** int(demand.sources).bit_length())


class _Demand(NamedTuple):
    lasting_per_s: Any  # Candidates from time 0,
    flood_per_s: Any  # and further ones
    start_s: Any  # from this time on.
    end_s: Any  # When arrivals stop.
    sources: Any  # Identities, or periodic principals.

    def candidates_in(self, duration_s: float) -> float:
        return self.lasting_per_s * duration_s + self.flood_per_s * max(
            duration_s - self.start_s, 0
        )


@jax.jit
def _demand(traffic: Traffic, duration_s: Array | float) -> _Demand:
    periodic, rates = traffic.periodic, candidates_per_s(traffic)
    start_s = (traffic.flood or Flood()).start_s
    end_s = duration_s + _OVERRUN * jnp.maximum(duration_s - start_s, 0)
    sources = identities_in(traffic, end_s)
    if periodic is not None and not traffic.changes:
        sources = jnp.maximum(sources, periodic_senders(traffic, periodic).sum())
    return _Demand(rates[:-1].sum(), rates[-1], start_s, end_s, sources)
