"""The flags that describe a service, its policies and its attackers. Defaults are GateDrain's."""

import dataclasses
from pathlib import Path

import queueing
from experiments.common.checks import bounded

_POLICY = queueing.Policy._field_defaults
ARRIVALS = ("poisson", "in_phase", "random_phase", "batched")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServiceConfig:
    seeds: int = bounded(12, 1, 100_000)
    """Independent runs of the queue."""
    duration_s: float = bounded(3000.0, 0.001, 1e9)
    """Simulated length of a run."""
    warmup_s: float | None = bounded(None, 0, 1e9)
    """The start of a run that is left out of its figures. By default a tenth, or none of a log."""
    principals: int = bounded(50, 1, 100_000)
    """Users, benign or not."""
    requests_per_s: float = bounded(1.0, 1e-6, 1e6)
    """Requests from each principal."""
    attacker_fraction: float = bounded(0.5, 0, 1)
    """Share of the principals that attack. The rest are half trusted and half anonymous."""
    attacker_requests_per_s: float | None = bounded(None, 0, 1e7)
    """Requests from all attackers together, if not those of their principals."""
    arrivals: str = "poisson"
    """poisson; periodic, as in_phase or random_phase; or batched, with random phases."""
    arrival_batch: int = bounded(4, 1, 10_000)
    """With batched arrivals, the requests that a principal sends at once."""
    service_times: Path | None = None
    """Measured times of your cloud model: a CSV file with service_ms, as offgate measure writes."""
    service_ms: float = bounded(27.4, 0.001, 100_000)
    """Mean service time, without --service_times."""
    service_cv: float = bounded(0.02, 0, 4)
    """Its coefficient of variation, in a gamma law: 0 is deterministic, 1 is exponential."""
    capacity: int = bounded(_POLICY["capacity"], 1, 10**9)
    """Requests that the cloud can hold, counting those in service."""
    servers: int = bounded(1, 1, 1024)
    """Servers behind the queue. With --max_servers, the fewest."""
    max_batch: int = bounded(1, 1, 1024)
    """The largest batch that a server takes."""
    batch_wait_ms: float = bounded(0.0, 0, 1e6)
    """The longest that a request waits for a batch to fill."""
    batch_marginal_cost: float | None = bounded(None, 0, 10)
    """Each further request adds this share to a batch's time. Or measure it: --service_times."""
    max_servers: int | None = bounded(None, 1, 1024)
    """Turns on autoscaling, up to this many servers."""
    target_utilisation: float = bounded(0.7, 0.01, 1)
    """How busy autoscaling aims to keep them."""
    scale_interval_s: float = bounded(15.0, 0.1, 2000)
    """Time between its decisions."""
    startup_s: float = bounded(30.0, 0, 2000)
    """Time before an added server works."""
    edge_ms: float = bounded(1.3, 0, 100_000)
    """Time on the edge before an offload."""
    network_ms: float = bounded(0.0, 0, 100_000)
    """Network delay of an offload, there and back."""
    latency_limit_ms: float = bounded(100.0, 0, 1e9)
    """An answer that takes longer is a deadline miss."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    policy: str = "none,per_source,protected,priority,be,be_g,global_only"
    """Policies to compare, between commas. Also deadline, a+b to combine, or your module:name."""
    protected_occupancy: int = bounded(_POLICY["protected_occupancy"], 0, 10**9)
    """With protected capacity, untrusted requests are admitted only below this occupancy."""
    source_rate_per_s: float = bounded(_POLICY["source_rate_per_s"], 0, 1e9)
    """Refill of each identity's bucket."""
    source_depth: float = bounded(_POLICY["source_depth"], 1, 1e6)
    """Tokens that it holds."""
    global_rate_per_s: float = bounded(_POLICY["global_rate_per_s"], 0, 1e9)
    """Refill of the bucket that all untrusted requests share."""
    global_depth: float = bounded(_POLICY["global_depth"], 1, 1e6)
    """Tokens that it holds."""
    deadline_ms: float = bounded(_POLICY["deadline_ms"], 0, 1e9)
    """With the deadline policy, the wait after which an untrusted request is dropped."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FloodConfig(PolicyConfig, ServiceConfig):
    attacker_identities: int = bounded(250, 0, 500_000)
    """Identities over which the attackers spread their requests. With 0 they send nothing."""
    rate_shaping: float | None = bounded(None, 0, 1000)
    """Each of them offloads at this multiple of --source_rate_per_s instead."""
    duty: float = bounded(1.0, 0, 1)
    """Share of each period in which they attack. For the rest they send clean images."""
    duty_period_s: int = bounded(5, 1, 100_000)
    """Length of that period."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RatesConfig:
    """What an audit measures by itself. The defaults are EdgeBoost's and RobustEdge's."""

    benign_offload: float = bounded(0.4599, 0, 1)
    """Chance that a benign request is offloaded."""
    attacker_offload: float = bounded(0.999, 0, 1)
    """Chance that an attacker's request is offloaded."""
    local_accuracy: float = bounded(0.94747, 0, 1)
    """The edge model's accuracy on the images that it keeps."""
    cloud_accuracy: float = bounded(0.84045, 0, 1)
    """The cloud model's accuracy on offloaded images."""
    fallback_accuracy: float = bounded(0.50177, 0, 1)
    """The edge model's accuracy on offloaded images."""
    transmit_mj: float = bounded(6.8, 0, 1e9)
    """Energy to send one image."""
