"""The flags that describe a service, its policies and its attackers.

The defaults are GateDrain's, with EdgeBoost's rates and RobustEdge's price for sending an image.
"""

import dataclasses
from pathlib import Path

import queueing
from experiments.common.flags import flag

_POLICY = queueing.Policy._field_defaults
_PAPERS_POLICIES = "none,per_source,protected,priority,be,be_g,global_only"
ARRIVALS = ("poisson", "in_phase", "random_phase", "batched")
OFF_DUTY = ("clean", "easy")
MOST_IDENTITIES = 500_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunsConfig:
    """Runs of the queue."""

    seeds: int = flag(12, 1, 100_000)
    """Independent runs of the queue."""
    duration_s: float = flag(3000.0, 0.001, 1e9)
    """Simulated length of a run."""
    warmup_s: float | None = flag(None, 0, 1e9)
    """The start of a run that is left out of its figures. By default until a tenth of the attack
    is over, or none of a log."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class UsersConfig:
    """Users and their requests."""

    principals: int = flag(50, 1, 100_000)
    """Users, benign or not."""
    requests_per_s: float = flag(1.0, 1e-6, 1e6)
    """Requests from each principal."""
    attacker_fraction: float = flag(0.5, 0, 1, traced=True)
    """Share of the principals that attack."""
    trusted_fraction: float = flag(0.5, 0, 1, traced=True)
    """Share of the others that are trusted. The rest are anonymous."""
    user_lifetime_s: float | None = flag(None, 1, 1e9)
    """Time after which a user leaves, and a new one comes. By default users stay."""
    busiest_fifth: float = flag(0.2, 0.2, 0.99)
    """Share of the users' requests that the busiest fifth of them make. 0.2 makes all equal."""
    attacker_requests_per_s: float | None = flag(None, 0, 1e7)
    """Requests from all attackers together, if not those of their principals. In plan and audit,
    the most that they can send: by default 100 times what the cloud can serve."""
    arrivals: str = "poisson"
    """poisson; periodic, as in_phase or random_phase; or batched, with random phases."""
    arrival_batch: int = flag(4, 1, 10_000)
    """With batched arrivals, the requests that a principal sends at once."""
    ration: float | None = flag(None, 0, 1)
    """Rations every device's gate: an identity may offload this share of its requests."""
    ration_depth: float = flag(queueing.Ration._field_defaults["depth"], 1, 1e6)
    """The offloads that an identity can save up under it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ThreatConfig:
    """What the attacker has."""

    attack_start_s: float | None = flag(None, 0, 1e9)
    """When the flood begins. By default at once, or in plan and audit after a calm history."""
    attacker_prior_per_s: float | None = flag(None, 0, 1e7)
    """Further requests that the attacker sends all along. By default none, or in plan and audit
    enough to offload half as much as the anonymous users do."""
    attacker_prior_identities: int = flag(20, 1, MOST_IDENTITIES)
    """The identities that send those. They join the flood too."""
    stolen_identities: int = flag(0, 0, MOST_IDENTITIES)
    """Trusted identities that the attacker holds. They join the flood too."""
    attacker_images: int = flag(0, 0, 10**9)
    """How many different images it sends, as a policy sees by their fingerprints. 0 is all new."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServersConfig:
    """The cloud's servers."""

    service_times: Path | None = None
    """Measured times of your cloud model: a CSV file with service_ms, as offgate measure writes."""
    service_ms: float = flag(27.4, 0.001, 100_000, traced=True)
    """Mean service time, without --service_times."""
    service_cv: float = flag(0.02, 0, 4)
    """Its coefficient of variation, in a gamma law: 0 is deterministic, 1 is exponential."""
    capacity: int | None = flag(None, 1, 10**9, traced=True)
    """Requests that the cloud can hold, counting those in service. By default 64 for a server."""
    servers: int = flag(1, 1, 1024)
    """Servers behind the queue. With --max_servers, the fewest."""
    max_batch: int = flag(1, 1, 1024)
    """The largest batch that a server takes."""
    batch_wait_ms: float = flag(0.0, 0, 1e6)
    """The longest that a request waits for a batch to fill."""
    batch_marginal_cost: float | None = flag(None, 0, 10)
    """Each further request adds this share to a batch's time. Or measure it: --service_times."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServiceConfig(ServersConfig, UsersConfig, RunsConfig):
    """Autoscaling and delays."""

    max_servers: int | None = flag(None, 1, 1024)
    """Turns on autoscaling, up to this many servers."""
    target_utilisation: float = flag(0.7, 0.01, 1)
    """How busy autoscaling aims to keep them."""
    scale_interval_s: float = flag(15.0, 0.1, 2000)
    """Time between its decisions."""
    startup_s: float = flag(30.0, 0, 2000)
    """Time before an added server works."""
    edge_ms: float = flag(1.3, 0, 100_000)
    """Time on the edge before an offload."""
    network_ms: float = flag(0.0, 0, 100_000)
    """Network delay of an offload, there and back."""
    latency_limit_ms: float = flag(100.0, 0, 1e9)
    """An answer that takes longer is a deadline miss."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    """Admission policies."""

    policy: str = flag(_PAPERS_POLICIES, plugin=True, traced=True)
    """Policies to compare, between commas. Also deadline, earned, your module:name, and a+b."""
    protected_occupancy: int | None = flag(None, 0, 10**9)
    """With protected, the untrusted are admitted only below this occupancy: 32 for a server."""
    source_rate_per_s: float = flag(_POLICY["source_rate_per_s"], 0, 1e9, traced=True)
    """Refill of each identity's bucket."""
    source_depth: float = flag(_POLICY["source_depth"], 1, 1e6)
    """Tokens that it holds."""
    global_rate_per_s: float = flag(_POLICY["global_rate_per_s"], 0, 1e9, traced=True)
    """Refill of the bucket that all untrusted requests share."""
    global_depth: float = flag(_POLICY["global_depth"], 1, 1e6)
    """Tokens that it holds."""
    deadline_ms: float | None = flag(None, 0, 1e9, traced=True)
    """The wait after which an untrusted request is dropped: 57, or with earned 2.08 services."""
    earned_calm_per_s: float | None = flag(None, 1e-6, 1e9, traced=True)
    """With earned, the cloud is calm up to so many offloads. By default twice the benign users',
    or a tenth over what all principals would offload."""
    earned_memory_s: float | None = flag(None, 1, 1e9, traced=True)
    """The calm time over which an identity's use is averaged. By default that of 276 offloads."""
    earned_headroom: float = flag(queueing.Earning._field_defaults["headroom"], 0, 100, traced=True)
    """In a flood an identity keeps this multiple of that use."""
    own_settings: str | None = flag(None, is_list=True)
    """Values for the settings that your own policy declares, as name=1,other=2."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FloodConfig(PolicyConfig, ThreatConfig, ServiceConfig):
    """The flood."""

    attacker_identities: int = flag(250, 0, MOST_IDENTITIES)
    """Identities over which the attackers spread their requests. With 0 they send nothing."""
    fresh_identities: bool = False
    """Use a new identity for every request instead. They come round again after 500,000."""
    rate_shaping: float | None = flag(None, 0, 1000)
    """Each of them offloads at this multiple of --source_rate_per_s instead."""
    duty: float = flag(1.0, 0, 1)
    """Share of each period in which they attack."""
    duty_period_s: int = flag(5, 1, 100_000)
    """Length of that period."""
    off_duty: str = "clean"
    """What they send for the rest: clean images, or easy ones that are never offloaded."""
    ramp_s: float = flag(0.0, 0, 1e9)
    """Time in which the flood rises evenly to its full rate."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SearchConfig(ThreatConfig, ServiceConfig):
    """The search for a defence."""

    duration_s: float | None = flag(None, 0.001, 1e9)  # type: ignore[assignment]
    """How long a flood is measured at first. Runs are lengthened until their figures settle."""
    max_refused: str | float | None = flag(None, is_list=True)
    """The most offloads that may be refused, of trusted and of established anonymous users, or one
    share for both. By default 0.01,0.15."""
    own_policy: str | None = flag(None, plugin=True, is_list=True)
    """Your own policies to tune beside the built-in ones, as module:name, between commas."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RatesConfig:
    """Offload rates and accuracies, which an audit measures by itself."""

    benign_offload: float = flag(0.4599, 0, 1, traced=True)
    """Chance that a benign request is offloaded."""
    attacker_offload: float = flag(0.999, 0, 1, traced=True)
    """Chance that an attacker's request is offloaded."""
    local_accuracy: float = flag(0.94747, 0, 1)
    """The edge model's accuracy on the images that it keeps."""
    cloud_accuracy: float = flag(0.84045, 0, 1)
    """The cloud model's accuracy on offloaded images."""
    fallback_accuracy: float = flag(0.50177, 0, 1)
    """The edge model's accuracy on offloaded images."""
    transmit_mj: float = flag(6.8, 0, 1e9)
    """Energy to send one image."""
