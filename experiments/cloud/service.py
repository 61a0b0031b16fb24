"""A cloud service as its flags describe it, checked and ready to be simulated."""

import functools
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np

import queueing
from experiments.cloud.figures import Samples, samples_of
from experiments.cloud.flags import ARRIVALS, FloodConfig, PolicyConfig, RatesConfig, ServiceConfig
from experiments.cloud.service_times import read_service_times
from experiments.common import plugins
from experiments.common.checks import check_choice
from experiments.common.flags import check_bounds
from experiments.storage.files import stamps

_gamma_service = functools.lru_cache(queueing.gamma_service)
key_of = functools.lru_cache(4096)(jax.random.key)


class Service:
    """The cloud's servers and service times, and the makers of its policies and scenarios."""

    def __init__(self, config: ServiceConfig, seed: int) -> None:
        check_bounds(config)
        check_choice("--arrivals", config.arrivals, ARRIVALS)
        self.config, self.key = config, key_of(seed)
        warmup_s = config.duration_s / 10 if config.warmup_s is None else config.warmup_s
        delays_ms = (config.edge_ms, config.network_ms, config.latency_limit_ms)
        self.accounting = queueing.Accounting(
            *map(float, (warmup_s, config.duration_s, *delays_ms))
        )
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
    def mean_service_ms(self) -> float:
        return float(self.service_us.mean()) / 1000

    @property
    def throughput_per_s(self) -> float:
        """Requests served in a second, with every server on and every batch full."""
        servers = self.config.max_servers or self.config.servers
        return 1000 * servers * len(self.batch_cost) / (self.batch_cost[-1] * self.mean_service_ms)

    def policy(self, name: str, settings: PolicyConfig) -> queueing.Policy:
        """The built-in policy or `module:name`, with `settings` and this service's capacity."""
        fields = {
            field: type(default)(getattr(self.config if field == "capacity" else settings, field))
            for field, default in queueing.Policy._field_defaults.items()
            if not isinstance(default, bool)
        }
        if ":" not in name:
            return queueing.policy(name, **fields)
        return plugins.imported("--policy", name)(**fields)

    def policies(self, settings: PolicyConfig) -> dict[str, queueing.Policy]:
        """Each policy that --policy lists, by its name."""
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
        """This service and its benign users, under an attacker with these identities and rate."""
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
        traffic = jax.device_get(traffic)  # What follows is arithmetic on three numbers.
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
        """The scenario's offered load as a share of the throughput."""
        return float(scenario.traffic.offloads_per_s.sum()) / self.throughput_per_s

    def case(
        self, policy: queueing.Policy, scenario: queueing.Scenario, rates: RatesConfig
    ) -> queueing.Case:
        """One policy in one scenario, with the seeds and the rates that `samples_of` needs."""
        accuracies = (rates.local_accuracy, rates.cloud_accuracy, rates.fallback_accuracy)
        extra = np.array([*accuracies, rates.transmit_mj], np.float64)
        return queueing.Case(self.key, policy, scenario, self.config.seeds, extra)

    def samples_of(
        self,
        settings: Iterable[tuple[queueing.Policy, queueing.Scenario, RatesConfig]],
        room: queueing.Scenario | None = None,
    ) -> list[Samples]:
        """Simulates all of `settings` in one batch, and gives each one's figures for every seed.

        Runs are padded to the size of `room`, so that batches with the same share a compilation.
        """
        cases = [self.case(*each) for each in settings]
        spare = [] if room is None else [cases[0]._replace(scenario=room, seeds=0)]
        return samples_of(cases, queueing.programs(cases + spare)[: len(cases)])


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
