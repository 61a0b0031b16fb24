"""The cloud's queue: traffic, service times, admission policies, the simulator and its metrics."""

from queueing.arrivals import draw_requests
from queueing.batches import Case, Program, cores, programs, run_cases, run_seeds
from queueing.clock import MAX_STEP_US, Time
from queueing.closed_forms import compute_ms, mm1_latency_ms, saturating_fraction
from queueing.earning import Earning
from queueing.kernel import Store
from queueing.metrics import (
    GROUPS,
    Accounting,
    Summary,
    latency_ms,
    missed_requests,
    modelled_accuracy,
    summarise,
)
from queueing.policies import POLICIES, Arrival, Policy, policy, rules_of, usual_capacity
from queueing.ration import Ration
from queueing.records import OUTCOMES, TIERS, Records, Requests
from queueing.runs import Scenario, run, sizes
from queueing.servers import Cluster, cluster
from queueing.service import draw_service_us, gamma_service, service_from_samples
from queueing.simulator import simulate
from queueing.traffic import DutyCycle, Flood, Periodic, Traffic, Users, population

__all__ = [
    "GROUPS",
    "MAX_STEP_US",
    "OUTCOMES",
    "POLICIES",
    "TIERS",
    "Accounting",
    "Arrival",
    "Case",
    "Cluster",
    "DutyCycle",
    "Earning",
    "Flood",
    "Periodic",
    "Policy",
    "Program",
    "Ration",
    "Records",
    "Requests",
    "Scenario",
    "Store",
    "Summary",
    "Time",
    "Traffic",
    "Users",
    "cluster",
    "compute_ms",
    "cores",
    "draw_requests",
    "draw_service_us",
    "gamma_service",
    "latency_ms",
    "missed_requests",
    "mm1_latency_ms",
    "modelled_accuracy",
    "policy",
    "population",
    "programs",
    "rules_of",
    "run",
    "run_cases",
    "run_seeds",
    "saturating_fraction",
    "service_from_samples",
    "simulate",
    "sizes",
    "summarise",
    "usual_capacity",
]
