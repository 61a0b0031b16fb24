"""One run of the queue, from a key to a summary."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from queueing.arrivals import candidates_per_s, draw_requests, senders
from queueing.clock import MAX_STEP_US, US_PER_S, Time
from queueing.metrics import Accounting, Summary, summarise
from queueing.policies import Policy
from queueing.servers import Cluster
from queueing.simulator import simulate
from queueing.traffic import Traffic

MAX_ARRIVALS_PER_RUN = 20_000_000
MAX_SOURCES = 1_000_000
MIN_ARRIVALS_PER_S = 0.01  # Below this, gaps could outgrow the clock's longest step.
_OVERRUN = 1.01  # Arrivals go on this long, so that the last ones that count are overtaken too.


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
    requests = draw_requests(key, scenario.traffic, scenario.service_us, arrivals, sources)
    count = jnp.sum(~requests.arrival.reached(Time.at(_OVERRUN * scenario.accounting.duration_s)))
    records = simulate(policy, requests, sources, scenario.cluster, count)
    summary = summarise(requests, records, scenario.accounting)
    fits = (count < arrivals) & (_demand(scenario.traffic)[1] <= sources)
    return jax.tree.map(lambda figure: jnp.where(fits, figure, jnp.nan), summary)


def sizes(scenario: Scenario) -> tuple[int, int]:
    """The `arrivals` and `sources` that `run` needs for a scenario. Call it outside `jit`.

    The arrivals run out once in a billion runs. Both are rounded up, so that similar loads share
    a compilation.

    Raises:
      ValueError: if the scenario has too much traffic, too little, or too many identities.
    """
    rate_per_s, sources = (each.item() for each in _demand(scenario.traffic))
    periodic, duration_s = scenario.traffic.periodic, float(scenario.accounting.duration_s)
    cycle_s = 0 if periodic is None else float(periodic.period_s * periodic.batch)
    if rate_per_s * (duration_s + cycle_s) > MAX_ARRIVALS_PER_RUN:
        raise ValueError(
            f"a run of {rate_per_s * (duration_s + cycle_s):,.0f} offloads exceeds the limit of "
            f"{MAX_ARRIVALS_PER_RUN:,}; shorten it and add seeds"
        )
    if sources > MAX_SOURCES:
        raise ValueError(f"{sources:,} identities exceed the limit of {MAX_SOURCES:,}")
    if rate_per_s < MIN_ARRIVALS_PER_S or cycle_s * US_PER_S > MAX_STEP_US:
        raise ValueError(
            f"too little traffic to simulate: the limits are {MIN_ARRIVALS_PER_S} offloads a "
            f"second in all, and a period of {MAX_STEP_US // US_PER_S} s"
        )
    mean = rate_per_s * (_OVERRUN * duration_s + cycle_s)
    arrivals = math.ceil(mean + 6 * math.sqrt(mean) + 32)
    step = 2 ** (arrivals.bit_length() - 4)
    return -(-arrivals // step) * step, max(4096, 2 ** sources.bit_length())


@jax.jit
def _demand(traffic: Traffic) -> tuple[Array, Array]:
    """Candidates a second, and how many sources or periodic principals there are."""
    principals = 0 if traffic.periodic is None else senders(traffic, traffic.periodic).sum()
    return candidates_per_s(traffic).sum(), jnp.maximum(traffic.identities.sum(), principals)
