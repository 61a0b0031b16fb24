"""Drills. Their counts are checked here, and their times only in the benchmarks."""

import shutil
import threading

import numpy as np
import pytest
from gateways import KEY, Upstream, running

from experiments import bench, drill
from experiments.benchmarks import proxy_peers
from experiments.gateway import load
from experiments.gateway.practice import endpoint_at

SHORT = {"duration_s": 1.5, "attack_start_s": 0.5, "seeds": 2}


def test_a_drill_of_a_users_gateway_counts_what_the_simulator_does(tmp_path):
    """Each identity gets two requests in all, so the outcomes do not depend on the clock."""
    (plan := tmp_path / "plan.toml").write_text(
        '[admission]\npolicy = "per_source"\nsource_rate_per_s = 0.001\nsource_depth = 2.0\n'
        "[service]\nservice_ms = 1.0\n[traffic]\nprincipals = 8\nrequests_per_s = 10.0\n"
        "trusted_fraction = 0.25"
    )
    (body := tmp_path / "body").write_bytes(b"mine")
    flags = {"attacker_requests_per_s": 60.0, "attacker_identities": 10, "body": body, "plan": plan}
    flags |= SHORT | {"attack_start_s": 0.0, "warmup_s": 0.0, "trusted_keys": tmp_path / "keys"}
    with Upstream() as upstream, running(tmp_path, upstream.url, plan=plan) as client:
        url = f"http://127.0.0.1:{client.port}/"
        (row,) = drill.run(drill.Config(url=url, **flags)).rows
        assert client.metric("requests_total") == row["requests"] + 1  # One is sent alone first.
    assert row["errors"] == 0 and set(upstream.bodies) == {b"mine"}
    for group in ("trusted", "established", "attacker"):
        assert 0.5 < row[f"refused_{group}"] == pytest.approx(row[f"predicted_refused_{group}"])
    assert sum(each.headers["Authorization"] == f"Bearer {KEY}" for each in upstream.requests) == 2


def test_no_answer_slows_the_schedule():
    """The server answers nothing until it has all five requests."""
    with Upstream() as upstream:
        upstream.release.wait = threading.Barrier(5).wait
        endpoint = endpoint_at(upstream.url)._replace(body=b"hold")
        answers = load.send_on_schedule(endpoint, np.arange(5) / 100, np.arange(5), np.full(5, -1))
    assert answers.status.tolist() == [201] * 5


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"url": "http://cloud.invalid/"}, "add --confirm_host=cloud.invalid"),
        ({"url": "http://127.0.0.1.invalid/"}, "--confirm_host"),
        ({"url": "http://localhost.invalid/", "confirm_host": "localhost"}, "--confirm_host"),
        ({"url": "http://127.0.0.1@cloud.invalid/"}, "no user or password"),
        ({"url": "http://127.0.0.1:1/", "policy": None}, "what your gateway enforces"),
        ({"confirm_host": "localhost"}, "name that as --url"),
        ({"attacker_requests_per_s": 6000.0}, "up to 5,000 requests a second"),
        ({"attacker_requests_per_s": 4000.0, "duration_s": 300.0}, "1 to 1,000,000 requests"),
        ({"duration_s": 4000.0}, "--duration_s"),
    ],
)
def test_a_drill_is_refused_before_it_sends_anything(flags, cause, monkeypatch):
    monkeypatch.setattr(load, "_session", lambda: pytest.fail("it was about to send"))
    with pytest.raises(ValueError, match=cause):
        drill.run(drill.Config(**{"policy": "none"} | flags))


@pytest.mark.slow
def test_without_a_url_it_shows_the_attack_and_the_defence():
    flags = {"duration_s": 4.0, "attack_start_s": 0.5, "warmup_s": 1.5, "seeds": 2}
    undefended, defended = drill.run(drill.Config(policy="deadline", **flags)).rows
    assert undefended["errors"] == defended["errors"] == 0
    for source in ("", "predicted_", "hindsight_"):
        assert undefended[f"{source}refused_trusted"] > 0.5
        assert defended[f"{source}refused_trusted"] == 0 < defended[f"{source}refused_attacker"]


@pytest.mark.slow
def test_the_gateways_suite_runs():
    *_, fastest, memory = bench.run(bench.Config(suite="gateway", drill_s=1.5)).rows
    assert fastest["errors"] == 0 and memory["answered"] > 16_000


@pytest.mark.slow
@pytest.mark.parametrize("peer", proxy_peers.peers(10), ids=lambda peer: peer.setting)
def test_each_peer_serves_the_trusted_and_the_others(peer):
    if not shutil.which(peer.program, path="/usr/sbin"):
        pytest.skip(f"{peer.program} is not installed")
    with Upstream() as upstream, proxy_peers.started(peer, upstream.url, [KEY]) as url:
        load.round_trips_ms([endpoint_at(url, [KEY]), endpoint_at(url)], 1)
    assert [each.headers["Authorization"] for each in upstream.requests] == [f"Bearer {KEY}", None]
