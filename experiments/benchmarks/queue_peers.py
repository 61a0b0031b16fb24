"""The peers: a plain FIFO queue with gamma service, in Ciw and in SimPy."""

import random
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np


class Fifo(NamedTuple):
    offloads_per_s: float
    service_s: float
    service_cv: float
    servers: int
    capacity: int
    warmup_s: float
    duration_s: float

    @property
    def gamma(self) -> tuple[float, float]:
        """Shape and scale."""
        return self.service_cv**-2, self.service_s * self.service_cv**2


def in_ciw(seed: int, queue: Fifo) -> tuple[int, float]:
    """The offloads offered, and the p99 of wait and service in milliseconds."""
    import ciw

    ciw.seed(seed)
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(queue.offloads_per_s)],
        service_distributions=[ciw.dists.Gamma(*queue.gamma)],
        number_of_servers=[queue.servers],
        queue_capacities=[queue.capacity - queue.servers],  # Ciw counts only waiting places.
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_time(queue.duration_s)
    latencies_s = [
        record.exit_date - record.arrival_date
        for record in simulation.get_all_records(only=["service"])
        if record.arrival_date >= queue.warmup_s
    ]
    return simulation.nodes[0].number_of_individuals, float(1000 * np.percentile(latencies_s, 99))


def in_simpy(seed: int, queue: Fifo) -> tuple[int, float]:
    """As `in_ciw`, with a process for each admitted request as in SimPy's own examples."""
    import simpy

    rng, environment, gamma = random.Random(seed), simpy.Environment(), queue.gamma
    servers = simpy.Resource(environment, queue.servers)
    latencies_s: list[float] = []
    offered = 0

    def request() -> Generator[Any, Any, None]:
        arrived = environment.now
        with servers.request() as turn:
            yield turn
            yield environment.timeout(rng.gammavariate(*gamma))
        if arrived >= queue.warmup_s:
            latencies_s.append(environment.now - arrived)

    def arrivals() -> Generator[Any, Any, None]:
        nonlocal offered
        while True:
            yield environment.timeout(rng.expovariate(queue.offloads_per_s))
            offered += 1
            if servers.count + len(servers.queue) < queue.capacity:
                environment.process(request())

    environment.process(arrivals())
    environment.run(queue.duration_s)
    return offered, float(1000 * np.percentile(latencies_s, 99))
