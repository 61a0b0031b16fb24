"""Runs in lockstep give the figures of runs that are taken in turn."""

import jax
import numpy as np
import pytest

import queueing
from experiments import cloud
from queueing import batches


def flood(seeds, **flags):
    config = cloud.FloodConfig(**{"duration_s": 40, "warmup_s": 2} | flags)
    service = cloud.Service(config, 0)
    scenario = service.flood(config, cloud.RatesConfig())
    return queueing.Case(service.key, service.policy(config.policy, config), scenario, seeds)


def assert_the_forms_agree(cases):
    with jax.default_device(jax.devices("cpu")[0]):  # A GPU rounds the random draws otherwise.
        apart, together = (queueing.run_cases(cases, lockstep=each) for each in (False, True))
    assert len(set(apart.offloads.tolist())) > 2  # So some runs idle while others go on.
    np.testing.assert_array_equal(together.offloads, apart.offloads)
    np.testing.assert_array_equal(together.p99_ms, apart.p99_ms)
    for ours, theirs in zip(together, apart, strict=True):  # Sums are taken in another order.
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-3)


@pytest.mark.usefixtures("quick_compilation")
def test_runs_in_lockstep_are_those_taken_in_turn(monkeypatch):
    policies = [name for name in queueing.POLICIES if name != "earned"]
    cases = [flood(3, policy=name, duration_s=30 + n) for n, name in enumerate(policies)]
    program = queueing.programs(cases)[0]
    monkeypatch.setattr(batches, "_ARRIVALS_IN_MEMORY", 5 * (program.arrivals + program.sources))
    assert_the_forms_agree(cases)


@pytest.mark.slow
def test_so_are_those_with_accounts_batches_and_scaling():
    cluster = {"max_servers": 3, "max_batch": 4, "batch_wait_ms": 10, "batch_marginal_cost": 0.5}
    timing = {"scale_interval_s": 5, "startup_s": 3}
    assert_the_forms_agree([flood(4, policy="earned", **cluster, **timing)])


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_so_are_those_with_a_ration_and_changing_traffic():
    traffic = {"arrivals": "in_phase", "user_lifetime_s": 60, "attack_start_s": 10, "ration": 0.5}
    assert_the_forms_agree([flood(4, policy="deadline", **traffic)])
