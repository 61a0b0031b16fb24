import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import queueing
from experiments import simulate
from queueing.percentiles import percentiles

KEY = jax.random.key(0)
# GateDrain's setting: EdgeBoost's offload rate, the attack's, and the cloud model's service time.
FLOOD = queueing.Scenario(queueing.population(0.4599, 0.999), queueing.gamma_service(27.4, 0.02))
RATE_PER_S = 25 * (0.4599 + 0.999)


@pytest.mark.parametrize(
    ("flags", "p99_ms", "refused", "attacker_share"),
    [
        ({"policy": "none"}, (1736, 1736, 1736), (0.008, 0.008), 0.685),
        ({"policy": "per_source"}, (1730, 1730, 1730), (0.018, 0.018), 0.687),
        ({"policy": "protected"}, (887, 869, 878), (0, 0.018), 0.683),
        ({"policy": "priority"}, (78, 6079, 5241), (0.008, 0.008), 0.685),
        ({"policy": "be"}, (78, 1817, 1607), (0.0125, 0.027), 0.686),
        ({"policy": "be_g"}, (74, 107, 87), (0.0125, 0.519), 0.592),
        ({"policy": "deadline"}, (77, 85, 84), (0, 0.212), 0.658),
        ({"policy": "be", "attacker_fraction": 0}, (92, 257, 217), (0.0125, 0.0125), 0),
    ],
)
def test_the_flood_matches_an_independent_simulator(flags, p99_ms, refused, attacker_share):
    """Recorded from a separate program for the rules in docs/queue.md, at the default flags.

    GateDrain's own figures, which docs/queue.md lists, are within a few percent of these.
    """
    (row,) = simulate.run(simulate.Config(**flags)).rows
    groups = ("trusted", "anonymous", "benign")
    assert [row[f"p99_{group}_ms"] for group in groups] == pytest.approx(p99_ms, rel=0.08)
    assert [row[f"refused_{group}"] for group in groups[:2]] == pytest.approx(
        refused, rel=0.01, abs=0.003
    )
    assert row["attacker_share"] == pytest.approx(attacker_share, abs=0.004)


def figures(**flags):
    (row,) = simulate.run(simulate.Config(**{"policy": "none"} | flags)).rows
    return row


def test_the_deadline_policy_beats_the_papers():
    """The bounds are be_g's p99 and this policy's refusals, rounded up, from the table above."""
    row = figures(policy="deadline")
    assert row["p99_benign_ms"] <= 87 and row["refused_anonymous"] <= 0.22
    assert row["expired_anonymous"] == row["refused_anonymous"]
    # Every fallback comes after the deadline, and so misses a limit below it.
    strict = figures(policy="deadline", latency_limit_ms=58)
    served_late = (1 - strict["refused_anonymous"]) * strict["missed_served_anonymous"]
    expected = 0.4599 * (strict["refused_anonymous"] + served_late)
    assert strict["missed_requests_anonymous"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("policy", "published"), [("none", 0.897), ("be", 0.895), ("be_g", 0.855)])
def test_modelled_accuracy_matches_the_paper(policy, published):
    """GateDrain gives these in its text, as the modelled accuracy with fallback."""
    assert figures(policy=policy)["accuracy_benign"] == pytest.approx(published, abs=0.001)


@pytest.mark.parametrize(("servers", "capacity"), [(1, 5), (3, 6)])
def test_exponential_service_matches_the_mmck_formulas(servers, capacity):
    row = figures(
        servers=servers, capacity=capacity, service_ms=25.0 * servers, service_cv=1, edge_ms=0
    )
    load = RATE_PER_S * 0.025 * servers
    weights = np.cumprod([1, *(load / min(n, servers) for n in range(1, capacity + 1))])
    states = weights / weights.sum()
    assert row["refused_benign"] == pytest.approx(states[-1], rel=0.02)
    by_littles_law_s = states @ np.arange(capacity + 1) / (RATE_PER_S * (1 - states[-1]))
    assert row["mean_benign_ms"] == pytest.approx(1000 * by_littles_law_s, rel=0.01)


def test_deterministic_service_matches_the_md1_formulas():
    row = figures(
        capacity=10**6, service_ms=20.0, service_cv=0, edge_ms=2, network_ms=8, latency_limit_ms=60
    )
    load = RATE_PER_S * 0.02
    assert row["mean_benign_ms"] == pytest.approx(10 + 20 + 20 * load / (2 * (1 - load)), rel=0.01)
    # Erlang's distribution of the wait, at one and a half services.
    in_time = (1 - load) * sum((load * (k - 1.5)) ** k * math.exp(load * (1.5 - k)) for k in (0, 1))
    assert row["missed_served_benign"] == pytest.approx(1 - in_time, rel=0.02)


def test_priority_matches_cobhams_formula():
    row = figures(
        policy="priority",
        capacity=10**6,
        service_ms=20.0,
        service_cv=1,
        edge_ms=0,
        attacker_fraction=0,
        benign_offload=0.73,
    )
    residual_ms, load = 20 * 0.73, 0.73
    assert row["mean_trusted_ms"] == pytest.approx(20 + residual_ms / (1 - load / 2), rel=0.01)
    assert row["mean_anonymous_ms"] == pytest.approx(
        20 + residual_ms / (1 - load / 2) / (1 - load), rel=0.03
    )


def drawn(count=400_000, **changes):
    requests = jax.device_get(
        queueing.draw_requests(KEY, FLOOD.traffic._replace(**changes), FLOOD.service_us, count, 512)
    )
    time_s = requests.arrival.s + requests.arrival.us / 1e6
    return jax.tree.map(lambda column: column[time_s < time_s[-1]], (requests, time_s))


@pytest.mark.parametrize("periodic", [None, queueing.Periodic(), queueing.Periodic(1.0, 4, True)])
def test_traffic_has_its_rates_and_sources(periodic):
    requests, time_s = drawn(periodic=periodic)
    rates = np.bincount(requests.source) / time_s[-1]
    np.testing.assert_allclose(rates[:25], 0.4599, rtol=0.06)
    np.testing.assert_allclose(rates[25:], np.full(250, 0.0999), rtol=0.15)
    np.testing.assert_array_equal(requests.tier, np.digitize(requests.source, [12, 25]))
    assert np.std(requests.service_us) == pytest.approx(0.02 * 27_400, rel=0.01)


@pytest.mark.parametrize(
    ("batch", "in_phase", "phases"), [(1, True, 1), (1, False, 50), (4, False, 50)]
)
def test_periodic_principals_keep_their_phases(batch, in_phase, phases):
    requests, _ = drawn(periodic=queueing.Periodic(1.0, batch, in_phase))
    into_cycle_us = requests.arrival.s % batch * 10**6 + requests.arrival.us
    assert len(np.unique(into_cycle_us)) == phases
    assert len(np.unique(into_cycle_us[requests.source == 3])) == 1


def test_a_duty_cycle_alternates_the_attackers_offload_rate():
    requests, time_s = drawn(duty=queueing.DutyCycle(0.4, 0.25))
    by_second = np.bincount(requests.arrival.s[requests.tier == 2] % 5) / (time_s[-1] / 5)
    np.testing.assert_allclose(
        by_second, 25 * np.array([0.999, 0.999, 0.25, 0.25, 0.25]), rtol=0.03
    )


def test_shaped_attackers_and_the_energy_of_sending():
    row = figures(attacker_identities=40, rate_shaping=0.9, transmit_mj=2.0)
    refill_per_s, measured_s = 0.69, 3000 - 300  # The defaults: a run less its warm-up.
    assert row["sent_attacker"] == pytest.approx(40 * 0.9 * refill_per_s * measured_s, rel=0.005)
    assert row["transport_attacker_mj"] == pytest.approx(2 * row["sent_attacker"])


def test_autoscaling_settles_on_the_servers_that_its_target_needs():
    assert figures(max_servers=8, target_utilisation=0.4)["servers"] == pytest.approx(3, abs=0.01)


@given(st.integers(0, 10**6), st.sampled_from([1e-3, 1, 1e7]), st.integers(1, 400))
def test_percentiles_are_numpys(seed, scale, distinct):
    rng = np.random.default_rng(seed)
    values = rng.choice(np.append(rng.exponential(scale, distinct), 0), 300).astype(np.float32)
    kind, members = rng.choice(3, 300, p=[0.01, 0.69, 0.3]), np.array([[1, 0, 0], [1, 1, 0]])
    groups = [values[row[kind] == 1] for row in members]
    ours = jax.jit(percentiles, static_argnums=4)(
        values, kind, members, np.array(list(map(len, groups))), (0, 50, 99, 100)
    )
    expected = [np.percentile(g, [0, 50, 99, 100]) if len(g) else [np.nan] * 4 for g in groups]
    np.testing.assert_allclose(ours, np.transpose(expected), rtol=1e-5)


def test_changes_are_paired_over_seeds():
    first, second = simulate.run(simulate.Config(policy="none,per_source")).rows
    assert second["refused_trusted_change"] == pytest.approx(
        second["refused_trusted"] - first["refused_trusted"]
    )
    assert second["refused_trusted_change_ci95"] < second["refused_trusted_ci95"]


def test_a_tier_with_nothing_served_has_no_p99():
    row = figures(policy="protected", protected_occupancy=0, duration_s=50, seeds=2)
    assert (row["p99_anonymous_ms"], row["refused_anonymous"]) == (None, 1)
    assert row["p99_benign_ms"] == row["p99_trusted_ms"] > 27


def test_too_few_arrivals_give_no_figures():
    assert np.isnan(np.hstack(queueing.run(KEY, queueing.Policy(), FLOOD, 1000, 512))).all()


@pytest.mark.slow
@pytest.mark.parametrize("periodic", [None, queueing.Periodic(1.0, 4)])
def test_a_run_is_the_same_alone_and_among_heavier_ones(periodic):
    def scenario(flood_per_s):
        traffic = queueing.population(0.46, 1.0, attacker_requests_per_s=flood_per_s)
        return FLOOD._replace(
            traffic=traffic._replace(periodic=periodic), accounting=queueing.Accounting(5.0, 60.0)
        )

    # The untrusted starve, so the last of them would feel any arrivals that padding added.
    policy, light = queueing.policy("priority", capacity=500), scenario(40.0)
    cases = [queueing.Case(KEY, policy, scenario(300.0), 3), queueing.Case(KEY, policy, light, 2)]
    (program,) = set(queueing.programs(cases))
    assert program.arrivals > 4 * queueing.sizes(light)[0]
    alone = queueing.run(jax.random.fold_in(KEY, 1), policy, light, *queueing.sizes(light))
    for cores in (1, 2):
        last = jax.tree.map(lambda x: x[4], queueing.run_cases(cases, most_cores=cores))
        np.testing.assert_allclose(last.mean_ms, alone.mean_ms, rtol=1e-5)
        jax.tree.map(np.testing.assert_array_equal, last._replace(mean_ms=alone.mean_ms), alone)


def test_many_light_runs_get_a_program_of_their_own():
    light = FLOOD._replace(accounting=queueing.Accounting(5.0, 60.0))
    cases = [queueing.Case(KEY, queueing.Policy(), each, 5000) for each in (FLOOD, light)]
    assert [each.arrivals for each in queueing.programs(cases)] == [
        queueing.sizes(each)[0] for each in (FLOOD, light)
    ]


class EveryOther(queueing.Policy):
    """The example in docs/queue.md."""

    def start(self, sources):
        return super().start(sources), queueing.Store.filled(sources, 0)

    def admits(self, state, arrival):
        odd = state[1].read(arrival.source) % 2 == 1
        return super().admits(state[0], arrival) & (arrival.trusted | odd)

    def update(self, state, arrival, admitted):
        seen = state[1].write(arrival.source, state[1].read(arrival.source) + 1)
        return super().update(state[0], arrival, admitted), seen


def test_a_researchers_policy_needs_no_change_to_the_simulator():
    row = figures(policy=f"{__name__}:EveryOther")
    assert (row["refused_trusted"], row["refused_anonymous"]) == (0, pytest.approx(0.5, abs=0.001))
