"""The gateway over real sockets. Each test waits for events, and none for a length of time."""

import csv
import dataclasses
import re
import signal
import sys

import fastapi
import numpy as np
import processes
import pytest
import uvloop
from gateways import (
    KEY,
    TRUSTED,
    Client,
    Upstream,
    is_closed_by_the_server,
    running,
    serving,
    wait_until,
)

from experiments import serve, simulate
from experiments.gateway import server
from experiments.gateway.middleware import Gateway

PATIENT = {"policy": "deadline", "deadline_ms": 600_000.0}


@pytest.fixture
def upstream():
    with Upstream() as each:
        yield each


def device(name):
    return {"X-Device-Id": name}


def logged(folder):
    with (folder / "state" / "requests.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_request_and_its_answer_pass_through_whole(tmp_path, upstream):
    body = np.random.default_rng(0).bytes(300_000)
    headers = {"X-Mine": "1", "Connection": "X-Hop", "X-Hop": "1", "Offgate-Trusted": "1"}
    with running(tmp_path, upstream.url, policy="earned") as client:
        answer = client.send(body, headers, "POST /v2/a%2Fb/infer?q=a%20b").answer()
        chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
        assert client.send(b"2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", chunked).answer().body == b"abc"
    assert (answer.status, answer.headers["X-Model"], answer.body) == (201, "echo", body)
    seen = upstream.requests[0]
    assert seen.path == "/v2/a%2Fb/infer?q=a%20b"
    assert set(map(str.lower, seen.headers)) == {
        *("host", "content-length", "x-mine", "x-forwarded-for")
    }


def test_a_refusal_comes_before_the_body(tmp_path, upstream):
    with running(tmp_path, upstream.url, policy="none", capacity=1) as client:
        held = client.placed(b"hold")
        refusal = client.send(b"", length=10**6).answer()
        upstream.release.set()
        assert held.answer().status == 201
    assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
    assert (refusal.headers["Offgate-Outcome"], upstream.bodies) == ("refused", [b"hold"])


def test_an_expiry_comes_while_the_server_is_still_busy(tmp_path, upstream):
    with running(tmp_path, upstream.url, policy="deadline", deadline_ms=20.0) as client:
        held, trusted = client.placed(b"hold"), client.placed(b"trusted", TRUSTED)
        expiry = client.send(b"late").answer()
        upstream.release.set()
        assert held.answer().status == trusted.answer().status == 201
    assert (expiry.status, expiry.headers["Retry-After"], expiry.body) == (503, "1", b"expired\n")
    assert upstream.bodies == [b"hold", b"trusted"]


def test_the_trusted_go_first_then_sources_in_turn_and_the_flagged_last(tmp_path, upstream):
    senders = {
        b"hold": {},
        b"flagged": TRUSTED | {"Offgate-Flagged": "1"},
        **{name: device(name[:1].decode()) for name in (b"a1", b"a2", b"b1")},
        b"trusted": TRUSTED,
    }
    with running(tmp_path, upstream.url, **PATIENT) as client:
        calls = [client.placed(body, headers) for body, headers in senders.items()]
        upstream.release.set()
        assert [each.answer().body for each in calls] == list(senders)
    assert upstream.bodies == [b"hold", b"trusted", b"a1", b"b1", b"a2", b"flagged"]


def test_no_client_can_claim_trust(tmp_path, upstream):
    forgeries = [
        {"Offgate-Trusted": "1"},
        {"Offgate-Trusted": "1", "X-Forwarded-For": "10.0.0.1", "Forwarded": "for=10.0.0.1"},
        {"Authorization": f"Bearer {KEY[:-1]}"},
        {"Authorization": f"Bearer {KEY.upper()}"},
        {"Authorization": f"Basic {KEY}"},
        {"Authorization": "Bearer "},
        device(KEY),
        device(f"key {KEY}"),
    ]
    flags = {"policy": "protected", "protected_occupancy": 0}  # Only the trusted get in.
    for proxies in (None, "10.0.0.0/8"):
        with running(tmp_path, upstream.url, trusted_proxies=proxies, **flags) as client:
            assert [client.status(b"x", each) for each in forgeries] == [429] * len(forgeries)
            assert client.status(b"x", TRUSTED) == 201
    with running(tmp_path, upstream.url, trusted_proxies="127.0.0.1", **flags) as client:
        assert [client.status(b"x", each) for each in ({}, forgeries[0])] == [429, 201]


def test_a_client_that_vanishes_gives_up_its_place_but_not_a_busy_server(tmp_path, upstream):
    with running(tmp_path, upstream.url, **PATIENT) as client:
        held, waiting = client.placed(b"hold"), client.placed(b"gone")
        for call in (held, waiting, client.send(b"half", length=8)):
            call.socket.close()
        wait_until(lambda: client.metric("requests_total", outcome="abandoned") == 2)
        assert client.metric("occupancy") == client.metric("in_service") == 1
        upstream.release.set()
        assert client.status(b"next") == 201
    assert upstream.bodies == [b"hold", b"next"]


def test_a_client_that_stalls_holds_no_server_and_is_cut_off(tmp_path, upstream):
    with running(tmp_path, upstream.url, policy="none", capacity=1, client_timeout_s=1.0) as client:
        silent, in_headers = client.connect(), client.connect()
        in_headers.sendall(b"POST / HTTP/1.1\r\nHost")
        in_body = client.send(b"half", length=8)
        deaf = client.send(bytes(9_000_000))  # Its answer is too large for the socket's buffers.
        wait_until(lambda: client.metric("requests_total", outcome="served") == 1)
        wait_until(lambda: client.metric("occupancy") == 0)
        assert client.status() == 201
        assert in_body.answer().status == 408
        assert is_closed_by_the_server(silent) and is_closed_by_the_server(in_headers)
        deaf.socket.close()


def test_idle_connections_keep_nobody_out(tmp_path, upstream):
    with running(tmp_path, upstream.url, max_connections=4, **PATIENT) as client:
        held = client.placed(b"hold")
        idle = [client.connect() for _ in range(20)]
        waiting = client.placed(b"next")
        upstream.release.set()
        assert held.answer().status == waiting.answer().status == 201
        assert all(map(is_closed_by_the_server, idle[:17]))
        for each in idle:
            each.close()


def test_bodies_and_headers_have_limits(tmp_path, upstream):
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    with running(tmp_path, upstream.url, policy="none", max_body_mb=0.001) as client:
        assert client.status(b"", length=1001) == 413
        assert client.status(b"3e9\r\n" + bytes(1001) + b"\r\n", chunked) == 413
        assert client.status(b"x", {f"X-{n}": n for n in range(101)}) == 400
        endless = client.connect()
        endless.sendall(b"POST / HTTP/1.1\r\nX: " + b"x" * 40_000)
        assert is_closed_by_the_server(endless)
        assert client.status(bytes(1000)) == 201
    assert upstream.bodies == [bytes(1000)]


def test_it_survives_a_killed_upstream_and_uses_its_successor(tmp_path):
    program = (
        "import socket; s = socket.create_server(('127.0.0.1', 0));"
        "print(s.getsockname()[1], flush=True); c = s.accept(); c[0].recv(1);"
        "print('busy', flush=True); s.accept()"
    )
    with processes.started([sys.executable, "-c", program]) as doomed:
        doomed.wait_until(lambda: doomed.stdout.endswith("\n"))
        port = int(doomed.stdout)
        with running(tmp_path, f"http://127.0.0.1:{port}", **PATIENT) as client:
            calls = [client.placed(), client.placed()]
            doomed.wait_until(lambda: "busy" in doomed.stdout)
            doomed.send_signal(signal.SIGKILL)
            doomed.finish()
            answers = [each.answer() for each in (*calls, client.send())]
            assert [(x.status, x.headers["Retry-After"]) for x in answers] == [(502, "1")] * 3
            with Upstream(port):
                assert client.status() == 201
            assert client.metric("requests_total", outcome="failed") == 3


def test_a_dead_upstream_of_two_takes_one_request_and_no_more(tmp_path, upstream):
    with Upstream() as dead:
        pass
    with running(tmp_path, f"{dead.url},{upstream.url}", **PATIENT) as client:
        assert [client.status() for _ in range(6)] == [502] + [201] * 5
        with Upstream(dead.server_port) as revived:
            wait_until(lambda: client.status() == 201 and revived.bodies)


def test_an_upstream_that_hangs_is_given_up(tmp_path, upstream):
    with running(tmp_path, upstream.url, upstream_timeout_s=0.05, **PATIENT) as client:
        assert client.status(b"hold") == 504
        wait_until(lambda: client.metric("occupancy") == 0)


def test_a_batching_upstream_gets_a_batch_at_once(tmp_path, upstream):
    batching = {"max_batch": 3, "batch_wait_ms": 600_000.0, "batch_marginal_cost": 0.1}
    with running(tmp_path, upstream.url, **PATIENT, **batching) as client:
        calls = [client.placed(b"hold") for _ in range(2)]
        assert client.metric("in_service") == 0
        calls += [client.placed(b"hold") for _ in range(4)]
        wait_until(lambda: len(upstream.bodies) == 3)
        assert (client.metric("in_service"), client.metric("occupancy")) == (3, 6)
        upstream.release.set()
        assert [each.answer().status for each in calls] == [201] * 6


def test_an_exempt_path_skips_admission_only_for_a_get(tmp_path, upstream):
    flags = {"policy": "protected", "protected_occupancy": 0, "exempt_paths": "/health"}
    with running(tmp_path, upstream.url, **flags) as client:
        lines = ("GET /health", "POST /health", "GET /health/more")
        assert [client.status(b"", line=each) for each in lines] == [201, 429, 429]


def test_metrics_are_not_for_those_whom_a_local_proxy_forwards(tmp_path, upstream):
    outsider = {"X-Forwarded-For": "192.0.2.1"}
    with running(tmp_path, upstream.url, policy="none") as client:
        statuses = [
            client.status(b"", x, "GET /metrics") for x in (outsider, outsider | TRUSTED, {})
        ]
    assert statuses == [403, 200, 200]


def test_the_simulator_replays_its_log_to_the_same_outcomes(tmp_path, upstream):
    flags = {"policy": "per_source", "source_rate_per_s": 0.001, "source_depth": 2.0}
    senders = [device("a")] * 4 + [device("=b")] * 3 + [TRUSTED | {"Offgate-Flagged": "1"}]
    with running(tmp_path, upstream.url, **flags) as client:
        statuses = [client.status(b"x", each) for each in senders]
        assert client.metric("requests_total", tier="anonymous", outcome="refused") == 3
        assert client.metric("latency_seconds_count", tier="trusted") == 1
    assert statuses == [201, 201, 429, 429, 201, 201, 429, 201]
    rows, log = logged(tmp_path), tmp_path / "state" / "requests.csv"
    assert [row["outcome"] == "served" for row in rows] == [each == 201 for each in statuses]
    assert [row["lowest_tier"] for row in rows] == ["0"] * 7 + ["1"]
    assert "=b" not in log.read_text() and KEY not in log.read_text()
    simulate.run(simulate.Config(trace=log, out=tmp_path / "replay", **flags))
    with (tmp_path / "replay" / "requests.csv").open() as file:
        assert [row["outcome"] for row in csv.DictReader(file)] == [row["outcome"] for row in rows]


def test_an_identity_keeps_what_it_earned_across_a_restart(tmp_path, upstream):
    """Only those with a token get in. A slot lasts a second, and after the restart 25 min."""
    flags = {"policy": "earned+protected", "protected_occupancy": 0}
    quick = {"earned_calm_per_s": 10_000.0, "earned_memory_s": 10.0}
    slow = {"earned_calm_per_s": 0.1, "earned_memory_s": 3600.0}
    with running(tmp_path, upstream.url, **quick, **flags) as client:
        wait_until(lambda: client.status(b"x", device("regular")) == 201)
    with running(tmp_path, upstream.url, **slow, **flags) as client:
        assert client.status(b"x", device("stranger")) == 429
        wait_until(lambda: client.status(b"x", device("regular")) == 201)
    assert (tmp_path / "state" / "accounts.safetensors").stat().st_mode & 0o077 == 0


def test_the_command_answers_what_it_admitted_before_it_ends(tmp_path, upstream):
    arguments = ["serve", f"--upstream={upstream.url}", "--policy=none", "--port=0"]
    with processes.started([*processes.OFFGATE, *arguments], cwd=tmp_path) as child:
        child.wait_until(lambda: re.search(r"Listening on http://127.0.0.1:\d+\n", child.stderr))
        client = Client(int(child.stderr.rpartition(":")[2]))
        calls, idle = [client.placed(b"hold"), client.placed(b"next")], client.connect()
        assert client.metric("occupancy") == 2  # So the idle connection has been accepted.
        child.send_signal(signal.SIGTERM)
        assert is_closed_by_the_server(idle)
        upstream.release.set()
        assert [each.answer().body for each in calls] == [b"hold", b"next"]
        done = child.finish()
    assert done.returncode == 0 and "nobody is trusted" in done.stderr
    assert (tmp_path / f"gateway-{client.port}" / "requests.csv").read_text().count("served") == 2


def test_as_middleware_it_guards_a_fastapi_application(tmp_path):
    app = fastapi.FastAPI()

    @app.post("/add")
    def add(numbers: list[int]):
        return {"sum": sum(numbers), "inverse": 1 / sum(numbers)}

    options = {"policy": "per_source", "source_rate_per_s": 0.001, "source_depth": 3.0}
    app.add_middleware(Gateway, state_dir=tmp_path / "state", **options)
    with server.listening("127.0.0.1", 0) as listener:
        http, port = server.http_server(app), listener.getsockname()[1]
        with serving(http, lambda: uvloop.run(http.serve([listener])), port) as client:
            json = {"Content-Type": "application/json"}
            bodies = (b"[1, 3]", b"[0]", b"no", b"[1]")
            answers = [client.send(body, json, "POST /add").answer() for body in bodies]
    assert [each.status for each in answers] == [200, 500, 422, 429]
    assert answers[0].body == b'{"sum":4,"inverse":0.25}'
    assert [row["outcome"] for row in logged(tmp_path)] == ["served", "failed", "served", "refused"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"policy": None}, "pass --plan"),
        ({"policy": "mine:Policy"}, "one built-in policy"),
        ({"policy": "best"}, "unknown policy"),
        ({"earned_calm_per_s": 0.01}, "must span a slot, which lasts 15,000 s"),
        ({"max_servers": 4}, "autoscaling"),
        ({"upstream": "127.0.0.1:1"}, "must look like"),
        ({"upstream": "http://127.0.0.1:1/predict"}, "has a path"),
        ({"upstream": "http://127.0.0.1:1,http://127.0.0.1:2", "servers": 3}, "shared by 2"),
        ({"source_header": "Device Id"}, "--source_header"),
        ({"trusted_proxies": "balancer"}, "--trusted_proxies"),
        ({"trusted_keys": "missing"}, "--trusted_keys"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(tmp_path, flags, cause):
    config = serve.Config(
        upstream="http://127.0.0.1:1", policy="earned", port=0, state_dir=tmp_path / "state"
    )
    with pytest.raises(ValueError, match=cause):
        serve.run(dataclasses.replace(config, **flags))
    assert not (tmp_path / "state").exists()


def test_two_gateways_never_share_a_folder(tmp_path, upstream):
    refusal = pytest.raises(ValueError, match="another gateway is using")
    with running(tmp_path, upstream.url, policy="earned"), refusal:
        Gateway(None, policy="earned", state_dir=tmp_path / "state")
