"""Two real Ray nodes. They have a network with only loopback, and cannot see the sweep's files."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import processes
import pytest
from sweeping import SWEEP, assert_same_rows, needs_namespaces, stored

from experiments import detect, sweep
from experiments.sweeps.cluster import _connect

pytestmark = pytest.mark.slow
ADDRESS = "127.0.0.1:6379"
# On the second node it hangs, so that node surely holds a task when it is killed.
POLICY = """import os, pathlib, time
import queueing

class OnlyTrusted(queueing.Policy):
    def admits(self, state, arrival):
        if os.environ.get("NODE") == "second":
            (pathlib.Path.home() / "hanging").touch()
            time.sleep(600)
        return super().admits(state, arrival) & arrival.trusted
"""


class Cluster(NamedTuple):
    folder: Path  # The nodes see an empty one in its place.
    second_node: processes.Child
    enter: list[str]
    environment: dict[str, str]

    def sweep(self, *arguments):
        environment = self.environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [*self.enter, *SWEEP, *arguments]
        return processes.started(command, cwd=self.folder, env=environment)

    def rows(self, name):
        return json.loads((self.folder / name / "results.json").read_text())["rows"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    needs_namespaces()
    folder, home = tmp_path_factory.mktemp("private"), Path(tempfile.mkdtemp())  # Sockets: short.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = os.environ | {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_health_check_period_ms": "500",
        "RAY_health_check_initial_delay_ms": "0",
        "JAX_PLATFORMS": "cpu",
    }
    ray = Path(sys.executable).with_name("ray")
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, home, ignore_errors=True)

        def launch(command, ready):
            unbuffered = environment | {"PYTHONUNBUFFERED": "1"}
            child = stack.enter_context(processes.started(command, env=unbuffered))
            child.wait_until(lambda: ready in child.stdout + child.stderr)
            return child

        script = "ip link set lo up && echo up && sleep infinity"
        network = launch(["unshare", "--map-root-user", "--net", "sh", "-c", script], "up")
        enter = ["nsenter", f"--target={network.pid}", "--user", "--net", "--preserve-credentials"]
        # Ray may join a sweep to any node at the last address written in Ray's folder. That must
        # not be the node that is killed, so it has its own of both, as another machine would.
        head = "--head --include-dashboard=false --ray-client-server-port=10001"
        for name, host, hidden, flags in (
            ("head", "127.0.0.1", [folder], head),
            ("second", "127.0.0.2", [folder, home / "ray"], f"--address={ADDRESS} --num-gpus=1"),
        ):
            script = "".join(f"mount -t tmpfs none {each} && " for each in hidden) + (
                f"NODE={name} exec {ray} start --block --num-cpus=1 --node-ip-address={host} "
                f"--object-store-memory=100000000 {flags}"
            )
            node = launch([*enter, "unshare", "--mount", "sh", "-c", script], "block forever")
        yield Cluster(folder, node, enter, environment)


def test_a_connection_that_rays_proxy_aborts_is_tried_again_but_not_for_ever(monkeypatch):
    import ray

    def init(*_, **__):
        if aborts:
            raise aborts.pop()

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"ray://127.0.0.1:{proxy.getsockname()[1]}"
        aborts = [ConnectionAbortedError("its server died")] * 3
        assert _connect(address, ()) is ray and not aborts
        aborts = [ConnectionAbortedError("its server died")] * 100
        with pytest.raises(ConnectionError, match=r"cannot join .* its server died"):
            _connect(address, ())
        assert aborts


def test_workers_are_sent_the_inputs_and_send_back_their_files(cluster, photo_folder):
    images = shutil.copytree(photo_folder / "rocket", cluster.folder / "images")
    (cluster.folder / "cifar100-lite").write_text("The shipped detector of this name wins.")
    flags = ("detect", "--images=images,./images,gone", "--detector=cifar100-lite", "--out=scored")
    with cluster.sweep(*flags, "--address=ray://127.0.0.1:10001") as child:
        done = child.finish()
    assert done.returncode == 3 and "1 of 3 points failed" in done.stderr, done.stderr
    alone = detect.run(detect.Config(images=images, detector="cifar100-lite"))
    scores = [path.read_bytes() for path in cluster.folder.glob("scored/points/*/scores.csv")]
    assert scores == [alone.files["scores.csv"]] * 2
    found, _, missing = cluster.rows("scored")
    assert found["flagged"] == alone.rows[0]["flagged"] and "gone" in missing["error"]


def test_no_row_is_lost_or_doubled_when_a_node_dies(cluster, monkeypatch):
    (cluster.folder / "my_policies.py").write_text(POLICY)
    (cluster.folder / "times.csv").write_text("service_ms\n20\n27\n35\n")
    monkeypatch.syspath_prepend(cluster.folder)
    monkeypatch.chdir(cluster.folder)
    flags = {
        "policy": "my_policies:OnlyTrusted",
        "attacker_identities": "1:240:3",
        "service_times": "times.csv",
        "duration_s": "300",
    }
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    arguments += ["--seeds=8", "--out=q", f"--address={ADDRESS}"]
    hanging, points = Path(cluster.environment["HOME"], "hanging"), 80 * 8  # Identities and seeds.
    with cluster.sweep("simulate", *arguments) as child:
        child.wait_until(lambda: hanging.exists() and stored(cluster.folder / "q") > 0)
        cluster.second_node.send_signal(signal.SIGKILL)
        assert stored(cluster.folder / "q") < points
        done = child.finish()
    assert done.returncode == 0, done.stderr
    assert stored(cluster.folder / "q") == points
    here = sweep.run(sweep.Config(command="simulate", flags=flags, seeds=8))
    assert_same_rows(cluster.rows("q"), here.rows)


def test_an_address_without_a_cluster_is_refused_at_once(cluster):
    for address, cause in (("127.0.0.1:9", "refused"), ("localhost", "HOST:PORT")):
        with cluster.sweep("energy", f"--address={address}") as child:
            done = child.finish()
        last_line = done.stderr.splitlines()[-1]
        assert done.returncode == 1 and "no Ray cluster" in last_line and cause in last_line
