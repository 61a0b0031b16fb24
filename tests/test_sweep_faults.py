"""A sweep that is killed, fills its disk or meets another."""

import contextlib
import json
import random
import signal
import time

import processes
import pytest
from sweeping import SWEEP, assert_same_rows, needs_namespaces, stored

from experiments import sweep

pytestmark = pytest.mark.slow
FLAGS = {"policy": "be_g,deadline", "deadline_ms": "20:95:5", "duration_s": "600"}
POINTS = 2 * 16 * 32  # Policies, deadlines and seeds.
# A sweep that reaches this policy stays there, holding its folder, until the test lets it go.
HOLDING_POLICY = f"""import pathlib, time
import queueing

class Holding(queueing.Policy):
    def admits(self, state, arrival):
        pathlib.Path("holding").touch()
        deadline = time.monotonic() + {processes.DEADLINE_S}
        while not pathlib.Path("go").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return super().admits(state, arrival)
"""


@pytest.fixture(scope="module")
def undisturbed():
    """From Python there is one JAX device, where the command shards over the cores."""
    return sweep.run(sweep.Config(command="simulate", flags=FLAGS, seeds=32)).rows


def command_for(flags):
    return [*SWEEP, "simulate", "--seeds=32", *(f"--{name}={x}" for name, x in flags.items())]


def rows_in(folder):
    return json.loads((folder / "results.json").read_text())["rows"]


def test_kills_at_random_moments_lose_only_what_was_running(tmp_path, undisturbed):
    rng, counts = random.Random(0), [0]
    for ending in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        with processes.started([*command_for(FLAGS), f"--out={tmp_path}"]) as child:
            child.wait_until(lambda: stored(tmp_path) > counts[-1])
            time.sleep(rng.uniform(0, 0.05))
            child.send_signal(ending)
            done = child.finish()
        assert "Traceback" not in done.stdout + done.stderr
        assert not (tmp_path / "results.json").exists()
        counts.append(stored(tmp_path))
    assert 0 < counts[1] < counts[2] < counts[3] < POINTS
    done = processes.run([*command_for(FLAGS), f"--out={tmp_path}"], check=True)
    assert f"{counts[3]:,} stored, and {POINTS - counts[3]:,} to run" in done.stderr
    assert_same_rows(rows_in(tmp_path), undisturbed)


def test_a_full_disk_stops_it_and_damages_nothing(tmp_path, undisturbed):
    """The disk fills among the points, and then among the tables."""
    needs_namespaces()
    disk, command = tmp_path / "disk", " ".join([*command_for(FLAGS), "--out=disk"])
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none disk
        {command} 2> first; cp -r disk after_first
        mount -o remount,size=4900k disk
        {command} 2> second; cp -r disk after_second
        mount -o remount,size=20m disk
        {command} && cp -r disk after_third
    """
    namespace = ["unshare", "--map-root-user", "--mount"]
    processes.run([*namespace, "sh", "-c", script], cwd=tmp_path, check=True)
    assert "disk is full" in (tmp_path / "first").read_text().splitlines()[-1]
    assert "No space left" in (tmp_path / "second").read_text().splitlines()[-1]
    assert 0 < stored(tmp_path / "after_first") < stored(tmp_path / "after_second") == POINTS
    assert {path.name for path in (tmp_path / "after_second").iterdir()} == {
        ".lock",
        "points.sqlite",
    }
    assert_same_rows(rows_in(tmp_path / "after_third"), undisturbed)


def test_a_second_sweep_waits_and_then_reuses_or_refuses(tmp_path, undisturbed):
    (tmp_path / "holding.py").write_text(HOLDING_POLICY)
    command = [*command_for(FLAGS | {"policy": f"{FLAGS['policy']},holding:Holding"}), "--out=out"]
    with contextlib.ExitStack() as stack:

        def start(*more):
            return stack.enter_context(processes.started([*command, *more], cwd=tmp_path))

        first = start()
        first.wait_until((tmp_path / "holding").exists)
        others = [start(), start("--capacity=8")]
        for other in others:
            other.wait_until(lambda other=other: "Waiting for another sweep" in other.stderr)
        (tmp_path / "go").touch()
        first, same, different = (child.finish() for child in (first, *others))
    assert [done.returncode for done in (first, same, different)] == [0, 0, 1]
    assert "and 0 to run" in same.stderr and "pass another --out" in different.stderr
    built_in = [row for row in rows_in(tmp_path / "out") if row["policy"] != "holding:Holding"]
    assert_same_rows(built_in, undisturbed)


def test_a_compilation_that_was_cut_short_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run(name):
        command = [*SWEEP, "energy", f"--out={tmp_path / name}"]
        return processes.run(command, check=True).stderr

    run("first")
    (entry,) = tmp_path.glob("offgate/jax/jit__price-*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert "Warning" not in run("second") and entry.stat().st_size > 100
