"""A cloud service as its flags describe it, checked and ready to be simulated."""

import dataclasses
import functools
import pkgutil
from pathlib import Path

import jax
import numpy as np

import queueing
from experiments import terminal
from experiments.checks import check_bounds, check_choice
from experiments.cloud.figures import Samples, compare, flatten
from experiments.cloud.flags import ARRIVALS, FloodConfig, PolicyConfig, RatesConfig, ServiceConfig
from experiments.storage.inputs import read_service_times
from experiments.storage.results import Row

_gamma_service = functools.lru_cache(queueing.gamma_service)


class Service:
    def __init__(self, config: ServiceConfig, seed: int) -> None:
        check_bounds(config)
        check_choice("--arrivals", config.arrivals, ARRIVALS)
        self.config, self.key = config, jax.random.key(seed)
        warmup_s = config.duration_s / 10 if config.warmup_s is None else config.warmup_s
        delays_ms = (config.edge_ms, config.network_ms, config.latency_limit_ms)
        self.accounting = queueing.Accounting(
            *map(float, (warmup_s, config.duration_s, *delays_ms))
        )
        measured = {}
        if config.service_times is None:
            self.service_us = _gamma_service(config.service_ms, config.service_cv)
        else:
            measured = read_service_times(Path(config.service_times))
            self.service_us = queueing.service_from_samples(measured[1])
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
    def mean_service_ms(self) -> float:
        return float(self.service_us.mean()) / 1000

    @property
    def throughput_per_s(self) -> float:
        """With every server on, and every batch full."""
        servers = self.config.max_servers or self.config.servers
        return 1000 * servers * len(self.batch_cost) / (self.batch_cost[-1] * self.mean_service_ms)

    def policy(self, name: str, settings: PolicyConfig) -> queueing.Policy:
        fields = {
            field: type(default)(getattr(self.config if field == "capacity" else settings, field))
            for field, default in queueing.Policy._field_defaults.items()
            if not isinstance(default, bool)
        }
        if ":" not in name:
            return queueing.policy(name, **fields)
        try:
            return pkgutil.resolve_name(name)(**fields)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"cannot import the policy {name}: {error}") from None

    def policies(self, settings: PolicyConfig) -> dict[str, queueing.Policy]:
        names = [name.strip() for name in settings.policy.split(",")]
        return {
            name if ":" in name else name.lower(): self.policy(name, settings) for name in names
        }

    def scenario(
        self,
        rates: RatesConfig,
        identities: int,
        attacker_requests_per_s: float | None,
        duty: float,
        duty_period_s: int = FloodConfig.duty_period_s,
    ) -> queueing.Scenario:
        config = self.config
        if self.accounting.warmup_s >= config.duration_s:
            raise ValueError(f"--warmup_s must be below --duration_s, but is {config.warmup_s}")
        traffic = queueing.population(
            float(rates.benign_offload),
            float(rates.attacker_offload),
            principals=config.principals,
            attacker_fraction=float(config.attacker_fraction),
            attacker_identities=identities,
            requests_per_s=float(config.requests_per_s),
            attacker_requests_per_s=attacker_requests_per_s,
        )
        if duty < 1:
            cycle = queueing.DutyCycle(duty, rates.benign_offload, duty_period_s)
            traffic = traffic._replace(duty=cycle)
        if config.arrivals != "poisson":
            batch = config.arrival_batch if config.arrivals == "batched" else 1
            periodic = queueing.Periodic(
                1 / config.requests_per_s, batch, config.arrivals == "in_phase"
            )
            traffic = traffic._replace(periodic=periodic)
        return queueing.Scenario(traffic, self.service_us, self.accounting, self.cluster)

    def flood(self, config: FloodConfig, rates: RatesConfig) -> queueing.Scenario:
        """The scenario with the one attacker that the flags describe."""
        volume_per_s = config.attacker_requests_per_s
        if config.rate_shaping is not None:
            if volume_per_s is not None or rates.attacker_offload == 0:
                raise ValueError(
                    "--rate_shaping needs offloads, and replaces --attacker_requests_per_s"
                )
            each_per_s = config.rate_shaping * config.source_rate_per_s / rates.attacker_offload
            volume_per_s = config.attacker_identities * each_per_s
        return self.scenario(
            rates, config.attacker_identities, volume_per_s, config.duty, config.duty_period_s
        )

    def utilisation(self, scenario: queueing.Scenario) -> float:
        return float(scenario.traffic.offloads_per_s.sum()) / self.throughput_per_s

    def samples(
        self, policy: queueing.Policy, scenario: queueing.Scenario, rates: RatesConfig
    ) -> Samples:
        runs = queueing.run_seeds(self.key, policy, scenario, self.config.seeds)
        accuracies = (rates.local_accuracy, rates.cloud_accuracy, rates.fallback_accuracy)
        return flatten(
            runs,
            rates.transmit_mj,
            missed_requests=np.asarray(
                queueing.missed_requests(scenario.traffic, runs, self.accounting)
            ),
            accuracy=np.asarray(queueing.modelled_accuracy(scenario.traffic, runs, *accuracies)),
        )


def flood_rows(config: FloodConfig, rates: RatesConfig, seed: int) -> list[Row]:
    """A row for each of the config's policies."""
    service = Service(config, seed)
    policies, scenario = service.policies(config), service.flood(config, rates)
    by_policy = {
        name: service.samples(policy, scenario, rates)
        for name, policy in terminal.track(list(policies.items()), "Simulating")
    }
    return compare(by_policy, utilisation=service.utilisation(scenario))


def without_attack(config: FloodConfig) -> FloodConfig:
    """The same principals, all benign."""
    return dataclasses.replace(
        config, attacker_fraction=0.0, attacker_requests_per_s=None, rate_shaping=None, duty=1.0
    )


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
