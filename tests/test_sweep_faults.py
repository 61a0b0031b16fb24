"""A sweep that is killed, fills its disk or meets another."""

import json
import random
import signal
import subprocess
import time

import pytest
from sweeping import SWEEP, assert_same_rows, needs_namespaces, start, stored, wait_for

from experiments import sweep

FLAGS = {"policy": "be_g,deadline", "deadline_ms": "20:95:5", "duration_s": "600"}
COMMAND = [*SWEEP, "simulate", "--seeds=32", *(f"--{name}={x}" for name, x in FLAGS.items())]
POINTS = 1024


@pytest.fixture(scope="module")
def undisturbed():
    """From Python there is one JAX device, where the command shards over the cores."""
    return sweep.run(sweep.Config(command="simulate", flags=FLAGS, seeds=32)).rows


def rows_in(folder):
    return json.loads((folder / "results.json").read_text())["rows"]


def test_kills_at_random_moments_lose_only_what_was_running(tmp_path, undisturbed):
    rng, counts = random.Random(0), [0]
    for ending in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        process = start([*COMMAND, f"--out={tmp_path}"])
        wait_for(lambda: stored(tmp_path) > counts[-1], process)
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(ending)
        output, _ = process.communicate()
        assert "Traceback" not in output and not (tmp_path / "results.json").exists()
        counts.append(stored(tmp_path))
    assert 0 < counts[1] < counts[2] < counts[3] < POINTS
    done = subprocess.run([*COMMAND, f"--out={tmp_path}"], capture_output=True, text=True)
    assert f"{counts[3]:,} stored, and {POINTS - counts[3]:,} to run" in done.stderr
    assert_same_rows(rows_in(tmp_path), undisturbed)


def test_a_full_disk_stops_it_and_damages_nothing(tmp_path, undisturbed):
    """The disk fills among the points, and then among the tables."""
    needs_namespaces()
    disk, command = tmp_path / "disk", " ".join([*COMMAND, "--out=disk"])
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none disk
        {command} 2> first; cp -r disk after_first
        mount -o remount,size=2500k disk
        {command} 2> second; cp -r disk after_second
        mount -o remount,size=20m disk
        {command} && cp -r disk after_third
    """
    namespace = ["unshare", "--map-root-user", "--mount"]
    subprocess.run([*namespace, "sh", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    assert "disk is full" in (tmp_path / "first").read_text().splitlines()[-1]
    assert "No space left" in (tmp_path / "second").read_text().splitlines()[-1]
    assert 0 < stored(tmp_path / "after_first") < stored(tmp_path / "after_second") == POINTS
    assert {path.name for path in (tmp_path / "after_second").iterdir()} == {
        ".lock",
        "points.sqlite",
    }
    assert_same_rows(rows_in(tmp_path / "after_third"), undisturbed)


def test_a_second_sweep_waits_and_then_reuses_or_refuses(tmp_path, undisturbed):
    first = start([*COMMAND, f"--out={tmp_path}"])
    wait_for(lambda: stored(tmp_path) > 0, first)
    first.send_signal(signal.SIGSTOP)
    others = [start([*COMMAND, f"--out={tmp_path}", *more]) for more in ([], ["--capacity=8"])]
    waited = [any("Waiting" in line for line in other.stdout) for other in others]
    first.send_signal(signal.SIGCONT)
    _, same, different = (process.communicate()[0] for process in (first, *others))
    assert all(waited) and [process.returncode for process in (first, *others)] == [0, 0, 1]
    assert "0 to run" in same and "pass another --out" in different
    assert_same_rows(rows_in(tmp_path), undisturbed)


def test_a_compilation_that_was_cut_short_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def run(name):
        command = [*SWEEP, "energy", f"--out={tmp_path / name}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    run("first")
    (entry,) = tmp_path.glob("offgate/jax/jit__price-*")
    entry.write_bytes(entry.read_bytes()[:100])
    assert "Warning" not in run("second") and entry.stat().st_size > 100
