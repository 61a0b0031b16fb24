"""The joint study's queue, with device rates that are given rather than measured."""

import itertools

import pytest

from experiments import cloud, joint
from experiments.cloud.matchups import NO_ATTACK, Candidate, DeviceRates, FloodStrategy
from experiments.cloud.search import Limits
from experiments.cloud.trials import QueueTrials
from experiments.joint import DefenceStack
from experiments.joint.defences import SCREENS

BENIGN = DeviceRates(0.46, local_accuracy=0.9, cloud_accuracy=0.8, fallback_accuracy=0.4)


def trials(**flags):
    """The attacker keeps GateDrain's volume, unless the flags say otherwise."""
    flags = {"seeds": 8, "duration_s": None, "attacker_requests_per_s": 25.0} | flags
    return QueueTrials(cloud.FloodConfig(**flags), 0, BENIGN.sent, send_mj=2.0, lowest_tier=True)


def rates(benign=BENIGN, **hostile):
    by_attack = {"none": benign} | (hostile or {"aware_selection": DeviceRates(1.0)})
    return {attack: dict.fromkeys(SCREENS, each) for attack, each in by_attack.items()}


def unscreened():
    return {attack: {"none": each["none"]} for attack, each in rates().items()}


def contest(queue, seen, defence):
    standings = joint.contest(queue, seen, {"only": defence}, Limits(1000.0))
    return {row["attack"]: row for row in joint.standing_rows(standings)}


@pytest.mark.slow
def test_a_lowest_tier_waits_as_in_cobhams_formula():
    """By default 25 benign and 25 hostile users send once a second, and a service takes 27.4 ms."""
    queue = trials(service_cv=0.0, capacity=10_000, edge_ms=0.0, seeds=40)
    hostile = DeviceRates(0.6, sent_flagged=0.6)
    ((_, samples),) = queue.simulate(
        [DefenceStack().against(DeviceRates(0.4), hostile, queue.threat.nominal)]
    )
    upper, both = 25 * 0.4 * 0.0274, 25 * 0.0274
    residual_ms = both * 27.4 / 2
    waits = [samples[f"mean_{group}_ms"].mean() - 27.4 for group in ("benign", "attacker")]
    expected = [residual_ms / (1 - upper), residual_ms / (1 - upper) / (1 - both)]
    assert waits == pytest.approx(expected, rel=0.04)


@pytest.mark.slow
def test_the_aware_attacker_is_as_strong_as_a_search_on_the_reported_seeds():
    """The flags' attacker has one identity, which a bucket for each source stops."""
    queue, defence = (
        trials(attacker_identities=1),
        DefenceStack("none", Candidate("per_source", {})),
    )
    seen = rates(weak=DeviceRates(0.6), natural_selection=DeviceRates(0.99))
    rows = contest(queue, seen, defence)
    grid = itertools.product((0.6, 0.99), (1, 10, 100, 1000), (10.0, 25.0), (0.5, 1.0))
    tried = queue.run(
        [defence.against(BENIGN, DeviceRates(sent), FloodStrategy(*rest)) for sent, *rest in grid]
    )
    assert rows["natural_selection"]["p99_benign_ms"] < 150
    assert rows["aware"]["p99_benign_ms"] >= 0.97 * max(r.benign_p99_ms for r in tried) > 1000
    assert rows["aware"]["accuracy_benign"] <= min(r.row["accuracy_benign"] for r in tried) + 1e-3


@pytest.mark.slow
def test_energy_and_accuracy_follow_from_the_traffic():
    queue = trials(attacker_fraction=0.2, attacker_requests_per_s=10.0, capacity=2)
    seen = rates(BENIGN._replace(detection_mj=0.1), flood=DeviceRates(1.0, detection_mj=0.3))
    row = contest(queue, seen, DefenceStack())["flood"]
    assert queue.hostile_share == row["hostile_share"] == pytest.approx(10 / 50)
    assert row["energy_mj"] == pytest.approx(0.8 * (0.1 + 0.46 * 2) + 0.2 * (0.3 + 2))
    assert row["refused_benign"] > 0.1
    assert row["accuracy_lost"] == pytest.approx(0.46 * row["refused_benign"] * 0.4, rel=0.02)


@pytest.mark.parametrize(("service_ms", "share"), [(27.4, 0.49987), (5.0, None), (50.0, 0.0)])
def test_the_saturating_share_fills_the_cloud(service_ms, share):
    found = joint.saturation(trials(service_ms=service_ms), rates())
    assert found.saturating_share == pytest.approx(share, abs=1e-3)
    if share != 0:
        offloads_per_s = 50 * 0.46 + found.saturating_requests_per_s
        assert offloads_per_s * service_ms / 1000 == pytest.approx(1)


@pytest.mark.slow
def test_the_chosen_settings_fit_the_service_and_hold_on_other_seeds():
    """Ten times the service time and a tenth of the traffic, for which no default is right."""
    slow = trials(service_ms=274.0, requests_per_s=0.1, attacker_requests_per_s=10.0)
    calm = [DefenceStack().against(BENIGN, BENIGN, NO_ATTACK)]
    reported, rehearsed = (
        each.simulate(calm)[0][1]["mean_benign_ms"] for each in (slow, slow.rehearsal)
    )
    assert rehearsed[0] not in reported
    choice = joint.choose(slow, unscreened(), target_p99_ms=1000.0)
    assert choice.recommended == "admission"
    assert choice.defences["admission"].admission.policy == "earned"
    aware = contest(slow, rates(), choice.defences["admission"])["aware"]
    assert 850 < aware["p99_benign_ms"] <= 1000 and aware["holds_up_to_per_s"] == 10


@pytest.mark.slow
def test_a_fast_cloud_needs_no_defence_against_a_small_flood():
    choice = joint.choose(trials(service_ms=5.0), unscreened())
    assert (choice.recommended, choice.limits) == ("none", (100, 0.01, 0.15))
    assert choice.defences["admission"] == DefenceStack()


def test_a_ration_undoes_the_attack_on_the_gate_but_not_saved_credit():
    rows = contest(trials(), rates(pgd=DeviceRates(1.0)), DefenceStack(ration=0.5))
    assert rows["pgd"]["attacker_offload"] == pytest.approx(0.5, abs=0.01)
    assert rows["pgd"]["p99_benign_ms"] < 1.2 * rows["none"]["p99_benign_ms"]
    assert rows["aware"]["p99_benign_ms"] > 2 * rows["pgd"]["p99_benign_ms"]
    assert rows["aware"]["off_duty"] == "easy"


def test_a_detector_that_flags_everything_leaves_nothing_to_simulate():
    nothing = DeviceRates(0.0, 0.0, 1.0, 0.0, 0.7, 0.0, 0.0)
    rows = contest(trials(), rates(nothing, pgd=nothing), DefenceStack("detector_local"))
    assert {(r["p99_benign_ms"], r["accuracy_benign"]) for r in rows.values()} == {(None, 0.7)}
