"""Traffic that changes during a run, and what our policies make of large floods."""

import jax
import numpy as np
import pytest

import queueing
from experiments import simulate

SERVICE_US = queueing.gamma_service(27.4, 0.02)


def drawn(until_s, flood_per_s=200.0, count=300_000, **parts):
    """12 trusted and 13 anonymous users offload 0.5 a second each."""
    traffic = queueing.population(0.5, 1.0, attacker_requests_per_s=flood_per_s)._replace(**parts)
    requests = jax.device_get(
        queueing.draw_requests(jax.random.key(0), traffic, SERVICE_US, count, 4096)
    )
    time_s = requests.arrival.s + requests.arrival.us / 1e6
    assert time_s[-1] > until_s and np.all(np.diff(time_s) >= 0)
    return jax.tree.map(lambda column: column[time_s < until_s], (requests, time_s))


@pytest.mark.parametrize("periodic", [None, queueing.Periodic(1.0, 4, True)])
def test_a_flood_starts_ramps_and_uses_every_kind_of_identity(periodic):
    flood = queueing.Flood(500.0, 500.0, prior_per_s=10.0, stolen_identities=5)
    requests, time_s = drawn(1500, flood=flood, periodic=periodic)
    hostile, spell = requests.tier == 2, (time_s // 250).astype(int)
    np.testing.assert_allclose(
        np.bincount(spell[hostile]) / 250, [10, 10, 60, 160, 210, 210], rtol=0.05
    )
    np.testing.assert_allclose(np.bincount(spell[~hostile]) / 250, 12.5, rtol=0.06)
    kind = np.digitize(
        requests.source, [25, 25 + 250, 25 + 250 + 20]
    )  # Users, own, earlier, stolen.
    np.testing.assert_array_equal(kind > 0, hostile)
    np.testing.assert_array_equal(kind == 3, requests.stolen)
    assert set(kind[hostile & (time_s < 500)]) == {2} and len(set(requests.source)) == 300
    shares = np.bincount(kind[time_s >= 1000])[1:] / 500
    np.testing.assert_allclose(shares, [200 / 3, 200 / 3 + 10, 200 / 3], rtol=0.02)


def test_gaps_under_a_microsecond_keep_their_rate():
    _, time_s = drawn(0.05, flood_per_s=4e6, flood=queueing.Flood())
    assert len(time_s) == pytest.approx(200_000, rel=0.01)


def test_users_come_and_go_and_send_unequally():
    users, flood = queueing.Users(lifetime_s=1000.0, busiest_fifth=0.8), queueing.Flood(2500.0)
    requests, time_s = drawn(10_000, flood_per_s=0.0, users=users, flood=flood)
    times = {source: time_s[requests.source == source] for source in set(requests.source)}
    assert 250 <= len(times) <= 275 and 990 < max(map(np.ptp, times.values())) <= 1000
    for source in set(requests.source[requests.tier == 1]):
        (newcomer,) = set(requests.newcomer[requests.source == source])
        assert times[source].min() > 2500 if newcomer else times[source].max() <= 3500
    seats = np.sort(np.bincount(requests.source[requests.tier == 0] % 25))
    assert seats[-3:].sum() / seats.sum() == pytest.approx(
        0.25 ** (np.log(0.8) / np.log(0.2)), abs=0.01
    )


def figures(**flags):
    (row,) = simulate.run(simulate.Config(**{"seeds": 4} | flags)).rows
    return row


@pytest.mark.slow
@pytest.mark.parametrize(("times", "duration_s"), [(1, 3000), (10, 1600), (100, 900)])
def test_earned_keeps_established_users_served_in_any_flood(times, duration_s):
    flood = {"attacker_requests_per_s": 25.0 * times, "attacker_identities": 2500}
    history = {"attack_start_s": 600.0, "attacker_prior_per_s": 3.0, "duration_s": duration_s}
    row = figures(policy="earned", **flood, **history)
    assert row["p99_benign_ms"] <= 87 and row["refused_trusted"] == 0
    assert 0.05 < row["refused_established"] <= 0.10 < row["refused_attacker"]


@pytest.mark.slow
def test_newcomers_fare_as_the_flood_does():
    flags = {"attack_start_s": 600.0, "attacker_requests_per_s": 250.0, "duration_s": 1600.0}
    row = figures(policy="earned", user_lifetime_s=3000.0, **flags)
    assert row["refused_established"] < 0.15
    assert row["refused_newcomer"] == pytest.approx(row["refused_attacker"], abs=0.03)
    assert row["sent_established"] + row["sent_newcomer"] == row["sent_anonymous"]


@pytest.mark.slow
def test_earned_fits_itself_to_a_slow_service():
    """The paper's setting, a hundred times slower."""
    slow = {"service_ms": 2740.0, "requests_per_s": 0.01, "attacker_requests_per_s": 2.5}
    row = figures(policy="earned", attack_start_s=60_000.0, duration_s=160_000.0, **slow)
    assert row["p99_benign_ms"] <= 8700 and 0.04 < row["refused_established"] < 0.08


def test_a_hundredfold_flood_costs_trusted_users_nothing_under_deadline_alone():
    flood = {"attacker_requests_per_s": 2500.0, "attacker_identities": 2500, "duration_s": 100.0}
    ours, papers = (figures(policy=name, **flood) for name in ("deadline", "priority"))
    assert ours["refused_trusted"] == 0 and ours["p99_trusted_ms"] < 87
    assert papers["refused_trusted"] > 0.9


@pytest.mark.slow
def test_all_of_many_servers_work():
    flags = {"principals": 5000, "attacker_requests_per_s": 3000.0, "duration_s": 10.0, "seeds": 1}
    row = figures(policy="none", servers=128, **flags)
    assert row["utilisation"] == pytest.approx(
        (0.4599 * 2500 + 0.999 * 3000) * 0.0274 / 128, rel=1e-3
    )
    assert row["refused_benign"] == 0
    assert figures(policy="none", servers=128, capacity=64, **flags)["utilisation"] > 1.7


def test_a_queue_that_is_still_filling_gets_a_warning():
    flags = {"policy": "none,deadline", "capacity": 10**6, "attacker_requests_per_s": 29.0}
    summary = simulate.run(simulate.Config(**flags)).summary
    (warning,) = [line for line in summary if "still growing" in line]
    assert "under none" in warning


@pytest.mark.slow
def test_a_log_teaches_earned_its_own_rates_and_shows_fingerprints(tmp_path):
    """Five users offload 0.4 a second each for 3,000 s. A flood of one image takes the last 20."""
    rng = np.random.default_rng(0)
    users = [f"{t},u{n % 5},anonymous,i{n}" for n, t in enumerate(rng.uniform(0, 3000, 6000))]
    flood = [f"{t},a{n},attacker,same" for n, t in enumerate(rng.uniform(2980, 3000, 6000))]
    (tmp_path / "log.csv").write_text("\n".join(["time_s,source,tier,fingerprint", *users, *flood]))
    flags = {"trace": tmp_path / "log.csv", "warmup_s": 2980.0, "seeds": 1}
    config = simulate.Config(policy=f"deadline,earned,{__name__}:NoRepeats", **flags)
    deadline, earned, own = simulate.run(config).rows
    assert deadline["refused_anonymous"] > 0.7 and earned["refused_anonymous"] < 0.1
    assert (own["refused_anonymous"], own["refused_attacker"]) == (0, pytest.approx(1, abs=0.001))
    with pytest.raises(ValueError, match="only the offloads"):
        figures(ration=0.5, **flags)


class NoRepeats(queueing.Policy):
    def start(self, sources):
        return super().start(sources), queueing.Store.filled(2**16, -1)

    def admits(self, state, arrival):
        is_new = state[1].read(arrival.fingerprint % 2**16) != arrival.fingerprint
        return super().admits(state[0], arrival) & is_new

    def update(self, state, arrival, admitted):
        seen = state[1].write(arrival.fingerprint % 2**16, arrival.fingerprint)
        return super().update(state[0], arrival, admitted), seen


@pytest.mark.slow
def test_a_policy_sees_which_images_repeat():
    flags = {"policy": f"{__name__}:NoRepeats", "duration_s": 300.0, "capacity": 10**6}
    replayed = figures(attacker_images=10, **flags)
    assert replayed["refused_attacker"] > 0.99 and replayed["refused_benign"] == 0
    assert figures(attack_start_s=1.0, **flags)["refused_attacker"] == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"attack_start_s": 3000.0}, "below --duration_s"),
        ({"off_duty": "idle"}, "--off_duty"),
        ({"busiest_fifth": 0.5, "arrivals": "batched"}, "needs --arrivals=poisson"),
        ({"user_lifetime_s": 1.0, "principals": 1000}, "identities exceed"),
        ({"policy": f"{__name__}:NoRepeats", "own_settings": "x=1"}, "has not in `tuned`"),
    ],
)
def test_traffic_that_cannot_be_simulated_is_refused(flags, cause):
    with pytest.raises(ValueError, match=cause):
        figures(**flags)
