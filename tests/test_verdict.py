"""Plans and audits from scores, against attackers who are not polite."""

import math
import tomllib

import numpy as np
import pytest

import queueing
from experiments import audit, cloud, plan, simulate
from experiments.auditing.findings import Findings
from experiments.cloud.matchups import NO_ATTACK, Candidate, DeviceRates, Matchup, worst_of
from experiments.cloud.search import DefenceSearch, Limits, assess
from experiments.cloud.trials import QueueTrials
from experiments.gateway.middleware import Gateway

RATES = DeviceRates(0.46), DeviceRates(1.0)


def queue_of(**flags):
    return QueueTrials(QueueTrials.flags_in(cloud.SearchConfig(**flags)), 0, 0.46, 1.0)


def matchups(queue, policy, **settings):
    candidate = Candidate(policy, settings)
    return [Matchup(candidate, None, *RATES, each) for each in queue.threat.strategies()]


def recommended(**flags):
    (best,) = [row for row in plan.run(plan.Config(**flags)).rows if row["recommended"]]
    return best


def settings_of(row):
    names = ("policy", "deadline_ms", "earned_calm_per_s", "earned_memory_s", "own_settings")
    return {name: row[name] for name in names if name in row}


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    """Flags for 2,000 rows of two classes, whose margins are spread evenly from 0 to 1."""
    folder, rng = tmp_path_factory.mktemp("scores"), np.random.default_rng(0)
    top = 0.5 + 0.5 * (np.arange(2000) + 0.5) / 2000
    labels = (rng.random(2000) > top).astype(int)
    arrays = {
        "scores": np.stack([top, 1 - top], 1),
        "cloud_scores": np.eye(2)[labels],
        "labels": labels,
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return {name: folder / f"{name}.npy" for name in arrays}


def audited(files, **flags):
    result = audit.run(audit.Config(**files | {"threshold": 0.46} | flags))
    return result, Findings(result.rows)


def test_the_attackers_span_every_choice_and_keep_to_the_cap():
    tried = queue_of(stolen_identities=2).threat.strategies()
    assert max(each.requests_per_s for each in tried) == pytest.approx(100 / 0.0274, rel=0.001)
    assert {1, 250} <= {each.attacker_identities for each in tried} and NO_ATTACK in tried
    assert {each.attacker_prior_per_s for each in tried} == {0, 3}  # Half of 13 users' 0.46.
    for choice in ("fresh_identities", "ramp_s", "stolen_identities"):
        assert any(getattr(each, choice) for each in tried)
    assert {5, 60} == {each.duty_period_s for each in tried if each.duty < 1}
    capped = queue_of(attacker_requests_per_s=60.0).threat.strategies()
    assert max(each.requests_per_s for each in capped) == 60


@pytest.mark.slow
def test_a_plan_holds_in_a_flood_that_it_never_saw_and_a_gateway_enforces_it(tmp_path):
    best = recommended(p99_ms=87, out=tmp_path)
    assert (best["phase"], best["policy"], best["holds_up_to_per_s"]) == ("confirm", "earned", 3650)
    flood = {"attacker_requests_per_s": 700.0, "attacker_identities": 15_000, "seed": 9, "seeds": 4}
    flood |= {"attack_start_s": 900.0, "attacker_prior_per_s": 3.0, "duration_s": 1500.0}
    (row,) = simulate.run(simulate.Config(**settings_of(best), **flood)).rows
    assert 80 < row["p99_benign_ms"] <= 87 and row["refused_established"] < 0.1

    written = tomllib.loads((file := tmp_path / "plan.toml").read_text())
    assert (written["format"], written["predicted"]["p99_benign_ms"]) == (1, best["p99_benign_ms"])
    enforced = Gateway(None, plan=file, state_dir=tmp_path / "state").enforced
    assert settings_of(best).items() <= enforced.flags.items()


@pytest.mark.slow
def test_the_search_finds_what_trying_every_pair_would():
    queue, limits = queue_of(), Limits(100.0)
    options = [matchups(queue, "per_source"), matchups(queue, "deadline")]
    options += [matchups(queue, "earned", deadline_ms=ms) for ms in (120.0, 40.0, 65.0, 55.0)]
    search = DefenceSearch(queue, options, limits, lambda _, worst: worst.refused_benign)
    best = search.next_best()
    assert sum(map(len, search.trials)) < sum(map(len, options)) / 2
    worst = [worst_of(queue.rehearsal.run(each)) for each in options]
    holding = [n for n, each in enumerate(worst) if each.benign_p99_ms <= 100]
    assert best == min(holding, key=lambda n: worst[n].refused_benign) == 4


def test_an_impossible_target_gets_no_recommendation():
    result = plan.run(plan.Config(p99_ms=20))
    assert "No setting meets" in str(result.summary) and b"<svg" in result.files["plan.svg"]
    assert not any(row["recommended"] or row["meets_target"] for row in result.rows)
    assert tomllib.loads(result.files["plan.toml"].decode())["predicted"]["holds"] is False


@pytest.mark.slow
def test_a_low_p99_does_not_excuse_refusals(scores):
    result, found = audited(scores, deployed_policy="deadline", max_p99_ms=100.0)
    broken = {row["figure"]: row["broken"] for row in found.select("limit")}
    assert broken == {"p99_benign_ms": False, "refused_trusted": False, "refused_established": True}
    assert "--max_refused=0.15 is broken" in result.broken_limits[0]
    assert found.one("choice", recommended=True)["policy"] == "earned"

    # The gate is the user's: a margin of at most 0.46 is 46% of these rows.
    clean = found.one("calibrate")
    assert (clean["threshold"], clean["temperature"], clean["offload_rate"]) == (0.46, 1, 0.46)
    planned = tomllib.loads(result.files["plan.toml"].decode())
    assert planned["admission"]["policy"] == "earned"
    assert planned["device"] == {"gate": "margin", "threshold": 0.46, "temperature": 1}
    calm = found.one("joint", defence="none", attack="none")
    assert calm["accuracy_benign"] == pytest.approx(0.46 + 0.54 * (1 + 0.73) / 2, abs=0.015)
    first_screen = result.files["report.html"].decode().split("</header>")[0]
    for fact in ("margin at 0.46 (as given)", "up to 3,650 requests", "Newcomers", "image/svg+xml"):
        assert fact in first_screen
    curve = found.select("curve", defence="deployed")
    assert curve[-1]["refused_established"] > 0.95 > 0.1 > curve[0]["refused_established"]


@pytest.mark.slow
def test_the_limit_on_refusals_can_be_lifted(scores):
    result, _ = audited(scores, deployed_policy="deadline", max_p99_ms=100.0, max_refused="0.01,1")
    assert not result.broken_limits


@pytest.mark.slow
def test_a_fleet_with_room_to_spare_still_needs_a_defence(scores):
    fleet = {"principals": 2000, "requests_per_s": 0.15, "servers": 4, "service_ms": 10.0}
    result, found = audited(scores, **fleet)
    assert any(str(line).startswith("Exposed") for line in result.summary)
    assert found.one("joint", defence="none", attack="aware_same_volume")["holds"]
    assert found.one("choice", recommended=True)["policy"] == "earned"
    assert found.one("joint", defence="admission", attack="aware")["holds_up_to_per_s"] == 40_000


@pytest.mark.slow
@pytest.mark.parametrize(("capacity", "p99_ms"), [(1130, 1130 * 27.4), (10**9, math.inf)])
def test_a_growing_queue_is_followed_until_it_is_full(capacity, p99_ms):
    """The load is 111%. A full queue makes each request wait for all the others."""
    queue = queue_of(capacity=capacity, attacker_requests_per_s=29.0, duration_s=60.0, seeds=3)
    steady = Matchup(Candidate("none", {}), None, *RATES, queue.threat.nominal)
    outcome = assess(queue, [steady], Limits(10_000.0, 1, 1))
    assert outcome.worst.benign_p99_ms == pytest.approx(p99_ms, rel=0.01) and not outcome.holds


@pytest.mark.slow
def test_a_slow_service_is_judged_on_enough_requests():
    service = {"service_ms": 5000.0, "requests_per_s": 0.005}
    best = recommended(p99_ms=30_000, **service)
    flood = {"attacker_requests_per_s": 1.0, "attack_start_s": 120_000.0, "duration_s": 500_000.0}
    flood |= {"attacker_prior_per_s": 0.015}
    (row,) = simulate.run(simulate.Config(**settings_of(best), **service, **flood, seed=9)).rows
    assert row["p99_benign_ms"] <= 30_000 and row["refused_established"] <= 0.15


@pytest.mark.slow
def test_stolen_identities_call_for_a_bucket_for_each():
    assert recommended(p99_ms=150, stolen_identities=2)["policy"] == "earned+per_source"


class Shorter(queueing.Policy):
    """Of the untrusted, admits only those with a token, and only below an occupancy of its own."""

    tuned = {"places": (64, 1, 3), "deadline_ms": (500.0,)}  # noqa: RUF012

    def admits(self, state, arrival):
        has_place = arrival.earned & (arrival.occupancy < self.own["places"])
        return super().admits(state, arrival) & (arrival.trusted | has_place)


@pytest.mark.slow
def test_a_plan_tunes_the_users_own_policy(monkeypatch):
    name = f"{__name__}:Shorter+earned"
    real = plan.candidates
    monkeypatch.setattr(plan, "candidates", lambda *x: [c for c in real(*x) if c.policy == name])
    rows = plan.run(plan.Config(p99_ms=140, max_refused=0.25, own_policy=name)).rows
    assert {row["own_settings"] for row in rows} == {"places=64", "places=1", "places=3"}
    (best,) = [row for row in rows if row["recommended"]]
    assert best["own_settings"] == "places=3"
    (tuned,), (untuned,) = (
        simulate.run(simulate.Config(**settings_of(best) | change, attacker_fraction=0.0)).rows
        for change in ({}, {"own_settings": None})
    )
    assert tuned["p99_benign_ms"] < 140 < untuned["p99_benign_ms"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"max_refused": "5"}, "shares from 0 to 1"),
        ({"dataset": "demo"}, "--dataset does not go with --scores"),
        ({"scores": None}, "--cloud_scores needs --scores"),
        ({"threshold": 0.0}, "offloads no clean input"),
        ({"threshold": 7.0}, "--threshold of the margin gate"),
        ({"own_policy": "deadline"}, "needs module:name"),
        ({"requests_per_s": 1e-4, "service_ms": 1e5}, "the least that can be simulated"),
        ({"attacker_requests_per_s": 1e6}, "floods of up to 147,200 requests"),
        ({"attacker_fraction": 1.0}, "no benign user"),
    ],
)
def test_a_mistake_is_named(scores, flags, cause):
    with pytest.raises(ValueError, match=cause):
        audited(scores, **flags)
