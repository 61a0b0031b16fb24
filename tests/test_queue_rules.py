import ciw
import jax
import numpy as np
import pytest
import reference_queue
from hypothesis import given, settings
from hypothesis import strategies as st

import queueing

SERVED, REFUSED, EXPIRED = range(3)


def requests_of(arrival_us, source, tier, service_us):
    seconds, us = np.divmod(np.asarray(arrival_us, np.int64), 10**6)
    columns = [
        np.broadcast_to(x, seconds.shape).astype(np.int32)
        for x in (seconds, us, source, tier, service_us)
    ]
    return queueing.Requests(queueing.Time(*columns[:2]), *columns[2:])


def random_trace(seed, count=300):
    """On a coarse grid, so that arrivals, departures, deadlines and tokens often coincide."""
    rng = np.random.default_rng(seed)
    source = rng.integers(0, 7, count)
    arrival_us = np.cumsum(rng.poisson(rng.uniform(1, 3), count)) * 10_000
    return arrival_us, source, source % 3, rng.integers(1, 6, count) * 10_000


POLICIES = st.builds(
    queueing.Policy,
    capacity=st.integers(1, 20),
    per_source=st.booleans(),
    source_rate_per_s=st.sampled_from([0.0, 2.0, 5.0, 12.5]),
    source_depth=st.sampled_from([1.0, 3.0]),
    protected=st.booleans(),
    protected_occupancy=st.integers(0, 12),
    global_bucket=st.booleans(),
    global_rate_per_s=st.sampled_from([10.0, 25.0]),
    global_depth=st.sampled_from([1.0, 4.0]),
    priority=st.booleans(),
    deadline=st.booleans(),
    deadline_ms=st.sampled_from([0.0, 30.0, 200.0]),
)


@settings(max_examples=300)
@given(POLICIES, st.integers(0, 10**6))
def test_every_request_fares_as_in_the_plain_simulator(policy, seed):
    trace = random_trace(seed)
    records = queueing.simulate(policy, requests_of(*trace), 7)
    expected = reference_queue.simulate(policy, *(column.tolist() for column in trace))
    assert list(zip(records.outcome.tolist(), records.wait_us.tolist(), strict=True)) == expected


def test_policies_can_be_mapped():
    requests, policies = (
        requests_of(*random_trace(1)),
        list(map(queueing.policy, queueing.POLICIES)),
    )
    stacked = jax.tree.map(lambda *leaves: np.array(leaves), *policies)
    together = jax.vmap(lambda policy: queueing.simulate(policy, requests, 7))(stacked)
    for index, policy in enumerate(policies):
        np.testing.assert_array_equal(
            together.wait_us[index], queueing.simulate(policy, requests, 7).wait_us
        )


def test_fifo_agrees_with_ciw_request_for_request():
    rng = np.random.default_rng(0)
    gaps_us, service_us = rng.integers(1, 50_000, 2000), rng.integers(1, 55_000, 2000)
    arrival_us = np.cumsum(gaps_us)

    class ByRequest(ciw.dists.Distribution):
        def sample(self, t=None, ind=None):
            return int(service_us[ind.id_number - 1])

    simulation = ciw.Simulation(
        ciw.create_network(
            arrival_distributions=[ciw.dists.Sequential([*gaps_us.tolist(), float("inf")])],
            service_distributions=[ByRequest()],
            number_of_servers=[1],
            queue_capacities=[7],
        )
    )
    simulation.simulate_until_max_time(1e9)
    theirs = {r.id_number - 1: r.waiting_time for r in simulation.get_all_records(only=["service"])}
    outcome, wait_us = queueing.simulate(
        queueing.Policy(8), requests_of(arrival_us, 0, 1, service_us), 1
    )
    assert len(theirs) < 2000
    assert {i: wait_us[i] for i in np.flatnonzero(outcome == SERVED)} == theirs


def test_a_buckets_rate_is_exact_however_often_it_is_asked():
    requests = requests_of(np.arange(1_000_001) * 1000, 0, 1, 1)
    outcome = queueing.simulate(queueing.policy("per_source"), requests, 1).outcome
    assert (outcome == SERVED).sum() == 5 + 690


@pytest.mark.parametrize("idle_us", [2**31, 2**32, 86_400 * 10**6, 400 * 86_400 * 10**6])
def test_long_silences_lose_neither_tokens_nor_microseconds(idle_us):
    requests = requests_of([0, 1, idle_us, idle_us + 1], 0, 1, 1000)
    records = queueing.simulate(queueing.policy("per_source", source_depth=2.0), requests, 1)
    assert records.outcome.tolist() == [SERVED] * 4
    assert records.wait_us.tolist() == [0, 999, 0, 999]
