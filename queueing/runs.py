"""From a seed to a summary, for many seeds at once."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from queueing.metrics import Summary, summarise
from queueing.policies import Policy
from queueing.simulator import simulate
from queueing.traffic import Traffic, draw_requests, enough_arrivals

MAX_OFFLOADS_PER_RUN = 20_000_000
MAX_SOURCES = 100_000


class Scenario(NamedTuple):
    traffic: Traffic
    service_us: ArrayLike  # A table from `gamma_service` or `service_from_samples`.
    duration_s: Array | float = 3000.0
    warmup_s: Array | float = 300.0
    edge_ms: Array | float = 1.3


@jax.jit(static_argnames=("arrivals", "sources"))
def run(key: Array, policy: Policy, scenario: Scenario, arrivals: int, sources: int) -> Summary:
    """One run. If `arrivals` or `sources` is too small for the scenario, every figure is NaN."""
    requests = draw_requests(key, scenario.traffic, scenario.service_us, arrivals)
    records = simulate(policy, requests, sources)
    summary = summarise(requests, records, scenario.warmup_s, scenario.duration_s, scenario.edge_ms)
    fits = (summary.offloads < arrivals) & (scenario.traffic.identities.sum() <= sources)
    return jax.tree.map(lambda figure: jnp.where(fits, figure, jnp.nan), summary)


def sizes(scenario: Scenario) -> tuple[int, int]:
    """The `arrivals` and `sources` that `run` needs for a concrete scenario."""
    traffic = jax.device_get(scenario.traffic)
    rate_per_s, duration_s = float(traffic.offloads_per_s.sum()), np.asarray(scenario.duration_s)
    if rate_per_s * duration_s > MAX_OFFLOADS_PER_RUN:
        raise ValueError(
            f"a run of {rate_per_s * duration_s:,.0f} offloads exceeds the limit of "
            f"{MAX_OFFLOADS_PER_RUN:,}; shorten it and add seeds"
        )
    sources = int(traffic.identities.sum())
    if sources > MAX_SOURCES:
        raise ValueError(f"{sources:,} identities exceed the limit of {MAX_SOURCES:,}")
    return enough_arrivals(rate_per_s, float(duration_s)), max(512, 2 ** sources.bit_length())


def run_seeds(
    key: Array, policy: Policy, scenario: Scenario, seeds: int, threads: int | None = None
) -> Summary:
    """A Summary of arrays [seeds]. Policies given one key face the same requests.

    The runs are spread over the CPU's cores even where there is a GPU, on which a loop this
    sequential pays a launch for every operation.
    """
    arrivals, sources = sizes(scenario)
    cpu = jax.devices("cpu")[0]
    key, policy, scenario = jax.device_put((key, policy, scenario), cpu)

    def one(seed: int) -> Summary:
        with jax.default_device(cpu):
            seed_key = jax.random.fold_in(key, seed)
            return jax.device_get(run(seed_key, policy, scenario, arrivals, sources))

    with ThreadPoolExecutor(threads or os.cpu_count()) as pool:
        summary = jax.tree.map(lambda *runs: np.array(runs), *pool.map(one, range(seeds)))
    if np.isnan(summary.offloads).any():
        raise RuntimeError("a run used up its arrivals before its end; try another key")
    return summary
