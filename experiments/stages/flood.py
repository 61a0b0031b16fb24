"""The cloud's queue under given offload rates, for each admission policy."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

import queueing
from experiments import terminal
from experiments.checks import check_range
from experiments.intervals import mean_interval
from experiments.reports.tables import Column
from experiments.storage.inputs import read_service_times_ms
from experiments.storage.results import Row, row

COLUMNS = (
    Column("Policy", "policy"),
    Column("p99 trusted, ms", "p99_trusted_ms", ",.0f"),
    Column("p99 anonymous", "p99_anonymous_ms", ",.0f"),
    Column("p99 benign", "p99_benign_ms", ",.0f"),
    Column("Refused trusted", "refused_trusted", ".1%"),
    Column("Refused anonymous", "refused_anonymous", ".1%"),
    Column("Attacker share", "attacker_share", ".1%"),
)
_DEFAULT = queueing.Policy._field_defaults
_RANGES = {
    "seeds": (1, 100_000),
    "duration_s": (0.001, 1e9),
    "principals": (1, 100_000),
    "attacker_fraction": (0, 1),
    "attacker_identities": (0, 100_000),
    "requests_per_s": (1e-6, 1e6),
    "service_ms": (0.001, 100_000),
    "service_cv": (0, 4),
    "edge_ms": (0, 100_000),
    "capacity": (1, 10**9),
    "protected_occupancy": (0, 10**9),
    "source_rate_per_s": (0, 1e9),
    "source_depth": (1, 1e6),
    "global_rate_per_s": (0, 1e9),
    "global_depth": (1, 1e6),
    "deadline_ms": (0, 1e9),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class QueueConfig:
    policy: str = "none,per_source,protected,priority,be,be_g,global_only"
    """Policies to compare, between commas. There is also deadline, and a+b combines two."""
    seeds: int = 12
    """Independent runs of the queue."""
    duration_s: float = 3000.0
    """Simulated length of a run."""
    warmup_s: float | None = None
    """The start of a run that is left out of its figures. By default a tenth."""
    principals: int = 50
    """Users, benign or not."""
    requests_per_s: float = 1.0
    """Requests from each principal."""
    attacker_fraction: float = 0.5
    """Share of the principals that attack. The rest are half trusted and half anonymous."""
    attacker_identities: int = 250
    """Identities over which the attackers spread their requests. With 0 they send nothing."""
    service_times: Path | None = None
    """Measured times of your cloud model: a CSV file with a column service_ms."""
    service_ms: float = 27.4
    """Mean service time, without --service_times."""
    service_cv: float = 0.02
    """Its coefficient of variation, in a gamma law: 0 is deterministic, 1 is exponential."""
    edge_ms: float = 1.3
    """Time on the edge before an offload."""
    capacity: int = _DEFAULT["capacity"]
    """Requests that the cloud can hold, counting the one in service."""
    protected_occupancy: int = _DEFAULT["protected_occupancy"]
    """With protected capacity, untrusted requests are admitted only below this occupancy."""
    source_rate_per_s: float = _DEFAULT["source_rate_per_s"]
    """Refill of each identity's bucket."""
    source_depth: float = _DEFAULT["source_depth"]
    """Tokens that it holds."""
    global_rate_per_s: float = _DEFAULT["global_rate_per_s"]
    """Refill of the bucket that all untrusted requests share."""
    global_depth: float = _DEFAULT["global_depth"]
    """Tokens that it holds."""
    deadline_ms: float = _DEFAULT["deadline_ms"]
    """With the deadline policy, the wait after which an untrusted request is dropped."""


class Service:
    """A cloud service and its users, checked and ready to be simulated."""

    def __init__(self, config: QueueConfig, seed: int) -> None:
        for name, (low, high) in _RANGES.items():
            check_range(f"--{name}", getattr(config, name), low, high)
        self.config, self.seed = config, seed
        self.warmup_s = config.duration_s / 10 if config.warmup_s is None else config.warmup_s
        if not 0 <= self.warmup_s < config.duration_s:
            raise ValueError(
                f"--warmup_s must be from 0 to below --duration_s, not {self.warmup_s}"
            )
        names = [name.strip().lower() for name in config.policy.split(",")]
        self.policies = {name: self.policy(name) for name in names}
        if config.service_times is None:
            self.service_us = queueing.gamma_service(config.service_ms, config.service_cv)
        else:
            samples_ms = read_service_times_ms(Path(config.service_times))
            self.service_us = queueing.service_from_samples(samples_ms)

    @property
    def mean_service_ms(self) -> float:
        return float(self.service_us.mean()) / 1000

    def scenario(self, benign_offload: float, attacker_offload: float | None) -> queueing.Scenario:
        """Without `attacker_offload`, every principal is benign."""
        config = self.config
        traffic = queueing.population(
            benign_offload,
            attacker_offload or 0.0,
            principals=config.principals,
            attacker_fraction=0.0 if attacker_offload is None else config.attacker_fraction,
            attacker_identities=config.attacker_identities,
            requests_per_s=config.requests_per_s,
        )
        times = (config.duration_s, self.warmup_s, config.edge_ms)
        return queueing.Scenario(traffic, self.service_us, *map(float, times))

    def check_size(self) -> None:
        """Fails now if the service could be too large to simulate once its rates are measured."""
        queueing.sizes(self.scenario(1.0, 1.0))

    def policy(self, name: str) -> queueing.Policy:
        settings = {
            field: type(default)(getattr(self.config, field))
            for field, default in _DEFAULT.items()
            if field in _RANGES
        }
        return queueing.policy(name, **settings)

    def rows(
        self,
        policies: Mapping[str, queueing.Policy],
        scenario: queueing.Scenario,
        accuracies: Sequence[float] | None = None,
    ) -> list[Row]:
        """Means over seeds for each policy. `accuracies` are those of `modelled_accuracy`."""
        load_per_s = float(scenario.traffic.offloads_per_s.sum())
        rows = []
        for name, policy in terminal.track(list(policies.items()), "Simulating"):
            runs = queueing.run_seeds(
                jax.random.key(self.seed), policy, scenario, self.config.seeds
            )
            samples = runs._asdict()
            if accuracies is not None:
                samples["modelled_accuracy"] = queueing.modelled_accuracy(
                    scenario.traffic, runs, *accuracies
                )
            estimates = {key: mean_interval(np.asarray(each)) for key, each in samples.items()}
            rows.append(
                row(
                    {"policy": name, "utilisation": load_per_s * self.mean_service_ms / 1000},
                    {key: mean for key, (mean, _) in estimates.items()},
                    {f"{key}_ci95": half_width for key, (_, half_width) in estimates.items()},
                )
            )
        return rows
