import ciw
import gateway_replay
import jax
import numpy as np
import pytest
import reference_queue
from hypothesis import given, settings
from hypothesis import strategies as st

import queueing

SERVED, REFUSED, EXPIRED = range(3)


@pytest.fixture(autouse=True, scope="module")
def on_the_cpu():
    """Where the commands run the queue. A GPU gives the same, a thousand times slower."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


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
    push_out=st.booleans(),
    earning=st.none(),
    own=st.none(),
)


CLUSTERS = st.fixed_dictionaries(
    {
        "batch_cost": st.sampled_from([(1,), (1, 2, 2)]),
        "batch_wait_ms": st.sampled_from([0, 20, 100]),
        "servers": st.integers(1, 3),
        "max_servers": st.just(3),
        "target_utilisation": st.sampled_from([0.5, 1.0]),
        "scale_interval_s": st.sampled_from([0.25, 0.5]),
        "startup_s": st.sampled_from([0, 0.1, 0.75]),
    }
)


@settings(max_examples=600)
@given(POLICIES, st.none() | CLUSTERS, st.integers(0, 10**6), st.booleans())
def test_every_request_fares_as_in_the_plain_simulator(policy, cluster, seed, lowest_tier):
    trace = random_trace(seed)
    requests = requests_of(*trace)
    if lowest_tier:
        flagged = np.random.default_rng([seed, 1]).random(len(trace[0])) < 0.3
        requests, trace = requests._replace(flagged=flagged), (*trace, flagged)
    records = queueing.simulate(policy, requests, 7, cluster and queueing.cluster(**cluster))
    columns = (column.tolist() for column in trace)
    expected = reference_queue.simulate(policy, *columns, tick_us=10_000, **cluster or {})
    assert list(zip(records.outcome.tolist(), records.wait_us.tolist(), strict=True)) == expected


def trace_with_floods(seed, count=1500):
    """Seven unequal sources, through spells that are idle, calm, busy and flooded."""
    rng = np.random.default_rng(seed)
    ticks = np.repeat(rng.choice([0.5, 1.1, 2, 4], 10), count // 10)
    gaps = rng.poisson(ticks) + 400 * (rng.random(count) < 0.001)
    source = rng.choice(7, count, p=rng.dirichlet(np.ones(7)))
    return np.cumsum(gaps) * 10_000, source, source % 3, rng.integers(1, 5, count) * 10_000


EARNINGS = st.builds(
    queueing.Earning,
    throughput_per_s=st.sampled_from([110.0, 150.0]),
    calm_per_s=st.sampled_from([70.0, 105.0]),
    memory_s=st.sampled_from([7.0, 30.0]),
    headroom=st.sampled_from([0.7, 1.25]),
)


@settings(max_examples=80)
@given(POLICIES, EARNINGS, st.booleans(), st.integers(0, 10**6))
def test_earned_tokens_are_spent_as_in_the_plain_simulator(policy, earning, clustered, seed):
    policy, trace = policy._replace(earning=earning, priority=True), trace_with_floods(seed)
    flagged = np.random.default_rng([seed, 1]).random(len(trace[0])) < 0.1
    cluster = {"servers": 2, "batch_cost": (1, 2)} if clustered else {}
    requests = requests_of(*trace)._replace(flagged=flagged)
    records = queueing.simulate(
        policy, requests, 7, queueing.cluster(**cluster) if cluster else None
    )
    columns = (column.tolist() for column in (*trace, flagged))
    expected = reference_queue.simulate(policy, *columns, tick_us=10_000, **cluster)
    assert list(zip(records.outcome.tolist(), records.wait_us.tolist(), strict=True)) == expected


def assert_that_the_gateway_agrees(policy, trace, cluster, seed):
    """It tells of an expiry sooner than the simulator, so only served requests' waits compare."""
    flagged = np.random.default_rng([seed, 1]).random(len(trace[0])) < 0.1
    requests = requests_of(*trace)._replace(flagged=flagged)
    records = queueing.simulate(policy, requests, 7, cluster and queueing.cluster(**cluster))
    tickets = gateway_replay.replay(policy, *trace, flagged, **cluster or {})
    assert [x.outcome for x in tickets] == [queueing.OUTCOMES[x] for x in records.outcome.tolist()]
    waits_us = np.array([x.decided_us - x.arrival_us for x in tickets])
    served = records.outcome == SERVED
    assert waits_us[served].tolist() == np.asarray(records.wait_us)[served].tolist()
    if policy.deadline:
        assert (waits_us[records.outcome == EXPIRED] <= 1000 * policy.deadline_ms + 1).all()


FIXED_CLUSTERS = st.none() | st.fixed_dictionaries(
    {
        "servers": st.just(3),
        "batch_cost": st.sampled_from([(1,), (1, 2, 2)]),
        "batch_wait_ms": st.sampled_from([0, 20, 100]),
    }
)


@settings(max_examples=400)
@given(POLICIES, FIXED_CLUSTERS, st.integers(0, 10**6))
def test_the_gateway_decides_as_the_simulator(policy, cluster, seed):
    arrival_us, source, tier, service_us = random_trace(seed)
    trace = arrival_us, source, tier, service_us * (3 if cluster else 1)
    assert_that_the_gateway_agrees(policy, trace, cluster, seed)


@settings(max_examples=80)
@given(POLICIES, EARNINGS, st.booleans(), st.integers(0, 10**6))
def test_the_gateway_earns_as_the_simulator(policy, earning, clustered, seed):
    policy = policy._replace(earning=earning, priority=True)
    cluster = {"servers": 2, "batch_cost": (1, 2)} if clustered else None
    assert_that_the_gateway_agrees(policy, trace_with_floods(seed), cluster, seed)


@given(st.sampled_from(["deadline", "earned"]), st.integers(2, 12), st.integers(0, 10**6))
def test_a_trusted_request_is_refused_only_if_no_untrusted_one_waits(name, capacity, seed):
    arrival_us, _, tier, _ = trace = trace_with_floods(seed)
    policy = queueing.policy(name, capacity=capacity, deadline_ms=500.0)
    records = jax.device_get(queueing.simulate(policy, requests_of(*trace), 7))
    assert EXPIRED not in records.outcome[tier == 0]
    for refused in np.flatnonzero((tier == 0) & (records.outcome == REFUSED)):
        still_waits = (arrival_us + records.wait_us)[:refused] > arrival_us[refused]
        assert not np.any(still_waits & (tier[:refused] > 0))


@given(POLICIES, st.none() | CLUSTERS, st.integers(0, 10**6))
def test_requests_are_conserved_and_no_limit_is_passed(policy, cluster, seed):
    arrival_us, source, tier, _ = trace = random_trace(seed)
    requests = requests_of(*trace)
    records = jax.device_get(
        queueing.simulate(policy, requests, 7, cluster and queueing.cluster(**cluster))
    )
    summary = queueing.summarise(requests, records, queueing.Accounting(0.0, 1000.0))
    for index in range(3):
        served, refused, expired = np.bincount(records.outcome[tier == index], minlength=3)
        assert summary.sent[index] == served + refused + expired == (tier == index).sum()
        assert summary.refused[index] * summary.sent[index] == pytest.approx(refused + expired)
    admitted = records.outcome != REFUSED
    leaves_us = arrival_us + records.wait_us + records.service_us * (records.outcome == SERVED)
    inside = np.tril(admitted & (leaves_us > arrival_us[:, None])).sum(axis=1)
    assert inside.max() <= policy.capacity

    def most_tokens_used(chosen, rate_per_s):
        """Over every window, the admissions less the refill."""
        excess = np.arange(chosen.sum()) - rate_per_s * arrival_us[chosen] / 1e6
        return np.max(excess - np.minimum.accumulate(excess) + 1, initial=0) - 1e-6

    if policy.global_bucket:
        assert (
            most_tokens_used(admitted & (tier > 0), policy.global_rate_per_s) <= policy.global_depth
        )
    for runner in range(7 * policy.per_source):
        assert (
            most_tokens_used(admitted & (source == runner), policy.source_rate_per_s)
            <= policy.source_depth
        )


def test_idle_servers_drop_nobody():
    requests = requests_of([5] * 4, 0, 1, 1000)
    records = queueing.simulate(queueing.Policy(3), requests, 1, queueing.cluster(2))
    assert records.outcome.tolist() == [SERVED, SERVED, SERVED, REFUSED]


def test_every_server_has_room_by_default():
    requests = requests_of([5] * 9000, 0, 1, 1000)
    records = jax.device_get(
        queueing.simulate(queueing.Policy(), requests, 1, queueing.cluster(128))
    )
    served = records.outcome == SERVED
    assert (served.sum(), np.sum(served & (records.wait_us == 0))) == (128 * 64, 128)


def test_a_policy_may_ignore_its_settings():
    class Nobody(queueing.Policy):
        def admits(self, state, arrival):
            return arrival.occupancy < 0

        def update(self, state, arrival, admitted):
            return state

    records = queueing.simulate(Nobody(), requests_of(*random_trace(1)), 7)
    assert set(records.outcome.tolist()) == {REFUSED}


def test_policies_can_be_mapped():
    requests = requests_of(*random_trace(1))
    policies = [queueing.policy(name) for name in queueing.POLICIES if name != "earned"]
    stacked = jax.tree.map(lambda *leaves: np.array(leaves), *policies)
    together = jax.vmap(lambda policy: queueing.simulate(policy, requests, 7))(stacked)
    for index, policy in enumerate(policies):
        np.testing.assert_array_equal(
            together.wait_us[index], queueing.simulate(policy, requests, 7).wait_us
        )


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("priority", [False, True])
def test_ciw_agrees_request_for_request(servers, priority):
    rng = np.random.default_rng(0)
    arrival_us = np.cumsum(rng.integers(1, 50_000, 2000))
    service_us, tier = rng.integers(1, servers * 55_000, 2000), rng.integers(0, 2, 2000)

    class ByRequest(ciw.dists.Distribution):
        def sample(self, t=None, ind=None):
            return int(service_us[ind.id_number - 1])

    class InOrder(ciw.dists.Distribution):  # Ciw cannot copy its own Sequential.
        def __init__(self, values):
            self.values = values

        def sample(self, t=None, ind=None):
            return self.values.pop(0) if self.values else float("inf")

    gaps = [np.diff(arrival_us[tier == t], prepend=0).tolist() for t in (0, 1)]
    simulation = ciw.Simulation(
        ciw.create_network(
            arrival_distributions={f"{t}": [InOrder(gaps[t])] for t in (0, 1)},
            service_distributions={"0": [ByRequest()], "1": [ByRequest()]},
            priority_classes={"0": 0, "1": int(priority)},
            number_of_servers=[servers],
            queue_capacities=[8 - servers],
        )
    )
    simulation.simulate_until_max_time(1e9)
    theirs = {r.id_number - 1: r.waiting_time for r in simulation.get_all_records(only=["service"])}
    requests, cluster = (
        requests_of(arrival_us, tier, tier, service_us),
        queueing.cluster(servers) if servers > 1 else None,
    )
    ours = jax.device_get(
        queueing.simulate(queueing.Policy(8, priority=priority), requests, 2, cluster)
    )
    assert len(theirs) < 2000
    assert {i: ours.wait_us[i] for i in np.flatnonzero(ours.outcome == SERVED)} == theirs


def test_a_buckets_rate_is_exact_however_often_it_is_asked():
    requests = requests_of(np.arange(200_001) * 5000, 0, 1, 1)
    outcome = queueing.simulate(queueing.policy("per_source"), requests, 1).outcome
    assert (outcome == SERVED).sum() == 5 + 690  # The default depth, and 1,000 s at 0.69 a second.


@pytest.mark.parametrize("idle_us", [2**31, 2**32, 86_400 * 10**6, 400 * 86_400 * 10**6])
def test_long_silences_lose_neither_tokens_nor_microseconds(idle_us):
    requests = requests_of([0, 1, idle_us, idle_us + 1], 0, 1, 1000)
    records = queueing.simulate(queueing.policy("per_source", source_depth=2.0), requests, 1)
    assert records.outcome.tolist() == [SERVED] * 4
    assert records.wait_us.tolist() == [0, 999, 0, 999]
