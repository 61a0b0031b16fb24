"""The other tests' deadlines hold."""

import fcntl
import sys

import processes
import pytest

# Its own child holds a lock, which only that process's end gives up.
PARENT = """import fcntl, os, time
if os.fork() == 0:
    file = open("lock", "w")
    fcntl.flock(file, fcntl.LOCK_EX)
    print("locked", flush=True)
time.sleep(900)
"""


def test_a_hang_fails_with_its_output_and_leaves_no_process(tmp_path, monkeypatch):
    with processes.started([sys.executable, "-c", PARENT], cwd=tmp_path) as child:
        child.wait_until(lambda: child.stdout == "locked\n")
        with monkeypatch.context() as patch:
            patch.setattr(processes, "DEADLINE_S", 0)
            with pytest.raises(pytest.fail.Exception, match="still awaited after 0 s:\nlocked"):
                child.finish()
        with (tmp_path / "lock").open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    take_the_lock = "import fcntl; fcntl.flock(open('lock'), fcntl.LOCK_EX)"
    assert processes.run([sys.executable, "-c", take_the_lock], cwd=tmp_path).returncode == 0


def test_an_early_end_fails_the_wait():
    with (
        processes.started([sys.executable, "-c", "raise SystemExit('broken')"]) as child,
        pytest.raises(pytest.fail.Exception, match="too early, with status 1:\nbroken"),
    ):
        child.wait_until(lambda: "ready" in child.stdout)
