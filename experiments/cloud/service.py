"""A cloud service as its flags describe it, checked and ready to be simulated."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import queueing
from experiments.cloud.flags import ARRIVALS, FloodConfig, PolicyConfig, RatesConfig, ServiceConfig
from experiments.cloud.policies import build_policy, rules_in
from experiments.cloud.service_times import read_service_times, service_notes
from experiments.cloud.traffic import traffic_of
from experiments.common.checks import check_choice
from experiments.common.flags import check_bounds
from experiments.storage.files import stamps

_CALM_MARGIN = 1.1
_gamma_service = functools.lru_cache(queueing.gamma_service)
key_of = functools.lru_cache(4096)(jax.random.key)


class Service:
    """The cloud's servers and service times, and the makers of its policies and scenarios."""

    def __init__(self, config: ServiceConfig, seed: int) -> None:
        check_bounds(config)
        check_choice("--arrivals", config.arrivals, ARRIVALS)
        self.config, self._seed = config, seed
        measured: dict[int, np.ndarray] = {}
        if config.service_times is None:
            self.service_us = _gamma_service(config.service_ms, config.service_cv)
        else:
            path = Path(config.service_times)
            measured, self.service_us = _measured_service(path, stamps(path))
        self.batch_cost = _batch_cost(config, measured)
        if max(self.batch_cost) * self.service_us.max() > queueing.MAX_STEP_US:
            raise ValueError(f"a batch must take at most {queueing.MAX_STEP_US // 1000:,} ms")
        self.cluster = None
        if (config.servers, config.max_servers or 1, config.max_batch) != (1, 1, 1):
            names = (
                "batch_wait_ms",
                "max_servers",
                "target_utilisation",
                "scale_interval_s",
                "startup_s",
            )
            settings = {name: getattr(config, name) for name in names}
            self.cluster = queueing.cluster(config.servers, batch_cost=self.batch_cost, **settings)

    @property
    def key(self) -> jax.Array:
        return key_of(self._seed)

    @functools.cached_property
    def mean_service_ms(self) -> float:
        return float(self.service_us.mean()) / 1000

    @property
    def most_servers(self) -> int:
        return self.config.max_servers or self.config.servers

    @property
    def capacity(self) -> int:
        """The most requests in the cloud: --capacity, or what suits its servers."""
        usual = queueing.usual_capacity(self.most_servers, self.config.max_batch)
        return self.config.capacity or usual

    @functools.cached_property
    def throughput_per_s(self) -> float:
        """Requests served in a second, with as many servers busy as the capacity allows."""
        sizes = np.arange(1, min(self.config.max_batch, self.capacity) + 1)
        at_once = np.minimum(self.most_servers * sizes, self.capacity)
        batches_ms = np.array(self.batch_cost[: len(sizes)]) * self.mean_service_ms
        return float(1000 * np.max(at_once / batches_ms))

    @property
    def accounting(self) -> queueing.Accounting:
        return accounting_of(self.config)

    @property
    def benign_users(self) -> int:
        config = self.config
        return config.principals - round(config.principals * config.attacker_fraction)

    def earning(self, benign_offload: float) -> queueing.Earning:
        """The settings of `earned` that suit this service, whose users offload this share."""
        user_per_s = self.config.requests_per_s * max(benign_offload, 1e-3)
        usual_per_s = max(self.benign_users, 1) * user_per_s
        earning = queueing.Earning.for_service(self.throughput_per_s, usual_per_s, user_per_s)
        # The cloud must also count as calm while no principal attacks.
        peaceful_per_s = min(
            _CALM_MARGIN * self.config.principals * user_per_s, self.throughput_per_s
        )
        return earning._replace(calm_per_s=max(float(earning.calm_per_s), peaceful_per_s))

    def completed(
        self, name: str, settings: PolicyConfig, earning: queueing.Earning | None = None
    ) -> PolicyConfig:
        """`settings` for the policy `name`, with every default that follows from the service.

        Those of `earned` are from `earning`, or else for users who offload as the paper's do.
        """
        earning, paper = earning or self.earning(RatesConfig.benign_offload), queueing.Policy()
        deadline_ms = float(paper.deadline_ms)
        if "earning" in rules_in(name):
            services = deadline_ms / ServiceConfig.service_ms
            batch_ms = self.mean_service_ms * self.batch_cost[-1]
            deadline_ms = round(services * batch_ms + self.config.batch_wait_ms, 3)
        defaults: dict[str, Any] = {
            "protected_occupancy": paper.protected_occupancy * self.most_servers,
            "deadline_ms": deadline_ms,
            "earned_calm_per_s": earning.calm_per_s,
            "earned_memory_s": earning.memory_s,
        }
        given = {f.name: getattr(settings, f.name) for f in dataclasses.fields(PolicyConfig)}
        return PolicyConfig(**given | {n: x for n, x in defaults.items() if given[n] is None})

    def policy(
        self, name: str, settings: PolicyConfig, earning: queueing.Earning | None = None
    ) -> queueing.Policy:
        """The built-in policy or `module:name`, or several joined by `+`, for this service."""
        completed = self.completed(name, settings, earning)
        return build_policy(name, completed, self.capacity, self.throughput_per_s)

    def policies(
        self, settings: PolicyConfig, earning: queueing.Earning | None = None
    ) -> dict[str, queueing.Policy]:
        """Each policy that --policy lists, by its name."""
        names = [name.strip() for name in settings.policy.split(",")]
        return {
            name if ":" in name else name.lower(): self.policy(name, settings, earning)
            for name in names
        }

    def flood(self, config: FloodConfig, rates: RatesConfig) -> queueing.Scenario:
        """This service under the users and the one attacker that the flags describe."""
        accounting = accounting_of(config, (config.attack_start_s or 0) + config.ramp_s)
        if (config.attack_start_s or 0) + config.ramp_s >= config.duration_s:
            raise ValueError("--attack_start_s and --ramp_s together must be below --duration_s")
        if accounting.warmup_s >= config.duration_s:
            raise ValueError(f"--warmup_s must be below --duration_s, but is {config.warmup_s}")
        return queueing.Scenario(
            traffic_of(config, rates), self.service_us, accounting, self.cluster
        )

    @property
    def notes(self) -> list[str]:
        """Sentences on where its service times come from, and on servers that can never work."""
        notes = service_notes(self.config.service_times, self.config.service_ms)
        if self.capacity < self.most_servers:
            notes.append(f"Warning: --capacity={self.capacity} leaves some servers always idle.")
        return notes

    def utilisation(self, scenario: queueing.Scenario) -> float:
        """The scenario's offered load as a share of the throughput."""
        return float(scenario.traffic.offloads_per_s.sum()) / self.throughput_per_s

    def case(
        self, policy: queueing.Policy, scenario: queueing.Scenario, rates: RatesConfig
    ) -> queueing.Case:
        """One policy in one scenario, with the seeds and the rates that `samples_of` needs."""
        accuracies = (rates.local_accuracy, rates.cloud_accuracy, rates.fallback_accuracy)
        extra = np.array([*accuracies, rates.transmit_mj], np.float64)
        return queueing.Case(self.key, policy, scenario, self.config.seeds, extra)


def accounting_of(config: ServiceConfig, full_flood_s: float = 0.0) -> queueing.Accounting:
    """Which requests count, if the flood is at its full rate from `full_flood_s`."""
    usual_s = full_flood_s + (config.duration_s - full_flood_s) / 10
    warmup_s = usual_s if config.warmup_s is None else config.warmup_s
    delays_ms = (config.edge_ms, config.network_ms, config.latency_limit_ms)
    return queueing.Accounting(*map(float, (warmup_s, config.duration_s, *delays_ms)))


@functools.lru_cache(8)
def _measured_service(path: Path, state: str) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """A file's times by batch size, and their table. It is read again if `state` changes."""
    measured = read_service_times(path)
    return measured, queueing.service_from_samples(measured[1])


def _batch_cost(config: ServiceConfig, measured: dict[int, np.ndarray]) -> tuple[float, ...]:
    """The time of each batch size over that of one request, interpolated between those measured."""
    sizes = np.arange(1, config.max_batch + 1)
    if config.batch_marginal_cost is not None or config.max_batch == 1:
        return tuple(1 + (config.batch_marginal_cost or 0) * (sizes - 1))
    if config.max_batch > max(measured, default=1):
        raise ValueError(
            f"--max_batch={config.max_batch} needs --batch_marginal_cost, or --service_times "
            "with a batch_size that large"
        )
    means_ms = [times.mean() for times in measured.values()]
    return tuple(np.interp(sizes, list(measured), means_ms) / means_ms[0])
