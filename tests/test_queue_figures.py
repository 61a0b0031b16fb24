import jax
import numpy as np
import pytest

import queueing
from experiments import simulate

KEY = jax.random.key(0)
FLOOD = queueing.Scenario(queueing.population(0.4599, 0.999), queueing.gamma_service(27.4, 0.02))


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
    (row,) = simulate.run(simulate.Config(**flags)).rows
    groups = ("trusted", "anonymous", "benign")
    assert [row[f"p99_{group}_ms"] for group in groups] == pytest.approx(p99_ms, rel=0.08)
    assert [row[f"refused_{group}"] for group in groups[:2]] == pytest.approx(refused, abs=0.003)
    assert row["attacker_share"] == pytest.approx(attacker_share, abs=0.004)


def test_modelled_accuracy_matches_the_paper():
    for name, published in (("none", 0.897), ("be", 0.895), ("be_g", 0.855)):
        runs = queueing.run_seeds(KEY, queueing.policy(name), FLOOD, 4)
        accuracy = queueing.modelled_accuracy(FLOOD.traffic, runs, 0.94747, 0.84045, 0.50177)
        assert accuracy.mean() == pytest.approx(published, abs=0.001)


def test_blocking_matches_the_mm1k_formula():
    scenario = FLOOD._replace(service_us=queueing.gamma_service(25, cv=1))
    load, capacity = float(FLOOD.traffic.offloads_per_s.sum()) * 0.025, 5
    runs = queueing.run_seeds(KEY, queueing.Policy(capacity), scenario, 8)
    blocking = (1 - load) * load**capacity / (1 - load ** (capacity + 1))
    assert runs.refused_attacker.mean() == pytest.approx(blocking, rel=0.02)


def test_traffic_has_its_rates_and_sources():
    requests = queueing.draw_requests(KEY, FLOOD.traffic, FLOOD.service_us, 400_000)
    rates = np.bincount(requests.source) / requests.arrival.s[-1]
    np.testing.assert_allclose(rates[:25], 0.4599, rtol=0.06)
    np.testing.assert_allclose(rates[25:], np.full(250, 0.0999), rtol=0.15)
    np.testing.assert_array_equal(requests.tier, np.digitize(requests.source, [12, 25]))
    assert np.std(requests.service_us) == pytest.approx(0.02 * 27_400, rel=0.01)


def test_the_summary_is_what_numpy_makes_of_the_records():
    requests = jax.device_get(queueing.draw_requests(KEY, FLOOD.traffic, FLOOD.service_us, 5000))
    records = jax.device_get(queueing.simulate(queueing.policy("deadline"), requests, 275))
    summary = queueing.summarise(requests, records, 10.5, 120.0, 1.3)
    time_s = requests.arrival.s + requests.arrival.us / 1e6
    counted, served = (time_s >= 10.5) & (time_s < 120), records.outcome == 0
    latency_ms = 1.3 + (records.wait_us + requests.service_us) / 1000
    for p99, tiers in zip(summary[:3], ([0], [1], [0, 1]), strict=True):
        chosen = counted & served & np.isin(requests.tier, tiers)
        assert p99 == pytest.approx(np.percentile(latency_ms[chosen], 99), rel=1e-6)
    assert summary.refused_anonymous == pytest.approx(
        1 - served[counted & (requests.tier == 1)].mean()
    )
    assert summary.offloads == (time_s < 120).sum()


def test_a_tier_with_nothing_served_has_no_p99():
    flags = {"policy": "protected", "protected_occupancy": 0, "duration_s": 50, "seeds": 2}
    (row,) = simulate.run(simulate.Config(**flags)).rows
    assert (row["p99_anonymous_ms"], row["refused_anonymous"]) == (None, 1)
    assert row["p99_benign_ms"] == row["p99_trusted_ms"] > 27


def test_too_few_arrivals_give_no_figures():
    assert np.isnan(queueing.run(KEY, queueing.Policy(), FLOOD, 1000, 512)).all()


def test_threads_do_not_change_the_result():
    one, two = (queueing.run_seeds(KEY, queueing.Policy(), FLOOD, 3, threads) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
