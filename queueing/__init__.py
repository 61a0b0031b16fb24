"""The cloud's queue: traffic, service times, admission policies, the simulator and its metrics."""

from queueing.clock import Time
from queueing.metrics import Summary, modelled_accuracy, summarise
from queueing.policies import POLICIES, Arrival, Policy, policy
from queueing.records import OUTCOMES, TIERS, Records, Requests
from queueing.runs import Scenario, run, run_seeds, sizes
from queueing.service import gamma_service, service_from_samples
from queueing.simulator import simulate
from queueing.traffic import Traffic, draw_requests, population

__all__ = [
    "OUTCOMES",
    "POLICIES",
    "TIERS",
    "Arrival",
    "Policy",
    "Records",
    "Requests",
    "Scenario",
    "Summary",
    "Time",
    "Traffic",
    "draw_requests",
    "gamma_service",
    "modelled_accuracy",
    "policy",
    "population",
    "run",
    "run_seeds",
    "service_from_samples",
    "simulate",
    "sizes",
    "summarise",
]
