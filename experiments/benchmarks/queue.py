"""The queue under GateDrain's flood, from seed to summary, beside Ciw's plain FIFO queue."""

import functools

import jax
import numpy as np

import queueing
from experiments import terminal
from experiments.benchmarks.timing import timed
from experiments.reports.tables import Column, Table, table
from experiments.storage.results import Row, row

_SERVICE_MS, _SERVICE_CV, _SEEDS = 27.4, 0.02, 12
_AGREEMENT = 0.05  # Between the p99s of different random runs.


def race(seed: int, duration_s: float, repeats: int) -> tuple[list[Row], list[str | Table]]:
    service_us = queueing.gamma_service(_SERVICE_MS, _SERVICE_CV)
    traffic = queueing.population(0.4599, 0.999)
    scenario = queueing.Scenario(traffic, service_us, duration_s, duration_s / 10)
    terminal.say("Timing Ciw")
    peer = timed(functools.partial(_ciw, seed, scenario), min(repeats, 3))
    peer_offloads, peer_p99_ms = peer.output
    peer_rate = peer_offloads / peer.cpu_s
    rows = [row(racer="Ciw, none", offloads_per_cpu_s=peer_rate, p99_benign_ms=peer_p99_ms)]
    for name in terminal.track(list(queueing.POLICIES), "Timing offgate"):
        arguments = (jax.random.key(seed), queueing.policy(name), scenario, _SEEDS)
        ours = timed(functools.partial(queueing.run_seeds, *arguments), repeats)
        rate, p99_ms = ours.output.offloads.sum() / ours.cpu_s, ours.output.p99_benign_ms.mean()
        if name == "none" and not abs(p99_ms / peer_p99_ms - 1) < _AGREEMENT:
            raise ValueError(f"the racers disagree: p99 {p99_ms:.0f} ms, Ciw's {peer_p99_ms:.0f}")
        rows.append(
            row(
                racer=f"offgate, {name}",
                offloads_per_cpu_s=rate,
                p99_benign_ms=p99_ms,
                speedup=rate / peer_rate,
                first_s=ours.first_s,
                wall_s=ours.wall_s,
            )
        )
    columns = (
        Column("Queue", "racer"),
        Column("Offloads a CPU second", "offloads_per_cpu_s", ",.0f"),
        Column("Times Ciw", "speedup", ".0f"),
        Column("p99, ms", "p99_benign_ms", ",.0f"),
        Column(f"{_SEEDS} runs, s", "wall_s", ".3f"),
        Column("First call, s", "first_s", ".2f"),
    )
    return rows, [table(rows, *columns)]


def _ciw(seed: int, scenario: queueing.Scenario) -> tuple[int, float]:
    """The offloads offered, and the p99 latency in milliseconds."""
    import ciw

    ciw.seed(seed)
    shape = _SERVICE_CV**-2
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(float(scenario.traffic.offloads_per_s.sum()))],
        service_distributions=[ciw.dists.Gamma(shape, _SERVICE_MS / 1000 / shape)],
        number_of_servers=[1],
        queue_capacities=[queueing.Policy().capacity - 1],  # Ciw counts only waiting places.
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_time(scenario.duration_s)
    latencies_s = [
        record.exit_date - record.arrival_date
        for record in simulation.get_all_records(only=["service"])
        if record.arrival_date >= scenario.warmup_s
    ]
    p99_ms = 1000 * np.percentile(latencies_s, 99) + scenario.edge_ms
    return simulation.nodes[0].number_of_individuals, float(p99_ms)
