"""From a seed to a summary, for many seeds at once."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from queueing.arrivals import candidates_per_s, draw_requests, senders
from queueing.clock import MAX_STEP_US, US_PER_S
from queueing.metrics import Accounting, Summary, summarise
from queueing.policies import Policy
from queueing.servers import Cluster
from queueing.simulator import simulate
from queueing.traffic import Traffic

MAX_ARRIVALS_PER_RUN = 20_000_000
MAX_SOURCES = 1_000_000
MIN_ARRIVALS_PER_S = 0.01  # Below this, gaps could outgrow the clock's longest step.
_ARRIVALS_IN_MEMORY = 40_000_000  # Over all threads, at about 80 bytes each.


class Scenario(NamedTuple):
    traffic: Traffic
    service_us: Any  # A table from `gamma_service` or `service_from_samples`.
    accounting: Accounting = Accounting()
    cluster: Cluster | None = None  # None is one server.


@jax.jit(static_argnames=("arrivals", "sources"))
def run(key: Array, policy: Policy, scenario: Scenario, arrivals: int, sources: int) -> Summary:
    """One run. If `arrivals` or `sources` is too small for the scenario, every figure is NaN."""
    requests = draw_requests(key, scenario.traffic, scenario.service_us, arrivals, sources)
    records = simulate(policy, requests, sources, scenario.cluster)
    summary = summarise(requests, records, scenario.accounting)
    fits = (summary.offloads < arrivals) & (_demand(scenario.traffic)[1] <= sources)
    return jax.tree.map(lambda figure: jnp.where(fits, figure, jnp.nan), summary)


def sizes(scenario: Scenario) -> tuple[int, int]:
    """The `arrivals` and `sources` that `run` needs for a concrete scenario.

    The arrivals run out once in a billion runs. Both are rounded up, so that similar loads share
    a compilation.
    """
    rate_per_s, sources = (each.item() for each in _demand(scenario.traffic))
    periodic = scenario.traffic.periodic
    cycle_s = 0 if periodic is None else float(periodic.period_s * periodic.batch)
    mean = rate_per_s * (float(scenario.accounting.duration_s) + cycle_s)
    if mean > MAX_ARRIVALS_PER_RUN:
        raise ValueError(
            f"a run of {mean:,.0f} offloads exceeds the limit of {MAX_ARRIVALS_PER_RUN:,}; "
            "shorten it and add seeds"
        )
    if sources > MAX_SOURCES:
        raise ValueError(f"{sources:,} identities exceed the limit of {MAX_SOURCES:,}")
    if rate_per_s < MIN_ARRIVALS_PER_S or cycle_s * US_PER_S > MAX_STEP_US:
        raise ValueError(
            f"too little traffic to simulate: the limits are {MIN_ARRIVALS_PER_S} offloads a "
            f"second in all, and a period of {MAX_STEP_US // US_PER_S} s"
        )
    arrivals = math.ceil(mean + 6 * math.sqrt(mean) + 32)
    step = 2 ** (arrivals.bit_length() - 4)
    return -(-arrivals // step) * step, max(4096, 2 ** sources.bit_length())


def run_seeds(
    key: Array, policy: Policy, scenario: Scenario, seeds: int, threads: int | None = None
) -> Summary:
    """A Summary with a leading axis of `seeds`. Policies given one key face the same requests."""
    arrivals, sources = sizes(scenario)
    summary = over_seeds(
        lambda key, arguments: run(key, *arguments, arrivals, sources),
        key,
        (policy, scenario),
        seeds,
        min(threads or os.cpu_count() or 1, _ARRIVALS_IN_MEMORY // arrivals),
    )
    if np.isnan(summary.offloads).any():
        raise RuntimeError("a run used up its arrivals before its end; try another key")
    return summary


def over_seeds(
    function: Callable[[Array, Any], Any], key: Array, arguments: Any, seeds: int, threads: int
) -> Any:
    """Stacks `function(key of a seed, arguments)`, run on the CPU's cores.

    They are used even where there is a GPU, on which a loop this sequential pays a launch for
    every operation.
    """
    cpu = jax.devices("cpu")[0]
    key, arguments = jax.device_put((key, arguments), cpu)

    def one(seed: int) -> Any:
        with jax.default_device(cpu):
            return jax.device_get(function(jax.random.fold_in(key, seed), arguments))

    with ThreadPoolExecutor(threads) as pool:
        return jax.tree.map(lambda *runs: np.array(runs), *pool.map(one, range(seeds)))


@jax.jit
def _demand(traffic: Traffic) -> tuple[Array, Array]:
    """Candidates a second, and how many sources or periodic principals there are."""
    principals = 0 if traffic.periodic is None else senders(traffic, traffic.periodic).sum()
    return candidates_per_s(traffic).sum(), jnp.maximum(traffic.identities.sum(), principals)
