"""Child processes. Every wait for one has a deadline, and none outlives its test."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

OFFGATE = [sys.executable, "-c", "from experiments.cli import main; main()"]
DEADLINE_S = 300  # Only a hang comes near it, even on a busy machine.


class Child:
    """A running command. Its output goes to files, which cannot fill up or block as pipes do."""

    def __init__(self, process, folder):
        self._process, self._folder = process, folder
        self.pid = process.pid

    @property
    def stdout(self):
        """All that it has printed so far."""
        return (self._folder / "stdout").read_text(errors="replace")

    @property
    def stderr(self):
        return (self._folder / "stderr").read_text(errors="replace")

    @property
    def running(self):
        return self._process.poll() is None

    def wait_until(self, condition):
        """Fails the test if the command ends, or the deadline passes, before `condition()`."""
        deadline = time.monotonic() + DEADLINE_S
        while True:
            was_running = self.running  # Asked first, since its last act may meet the condition.
            if condition():
                return
            if not was_running:
                self._fail(f"ended too early, with status {self._process.returncode}")
            if time.monotonic() > deadline:
                self._fail(f"was still awaited after {DEADLINE_S} s")
            time.sleep(0.01)

    def finish(self):
        """Waits for its end, and returns what `subprocess.run` would."""
        self.wait_until(lambda: not self.running)
        process = self._process
        return subprocess.CompletedProcess(
            process.args, process.returncode, self.stdout, self.stderr
        )

    def send_signal(self, number):
        """To it and all that it started, as a terminal sends Ctrl-C."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _fail(self, problem):
        pytest.fail(f"{self._process.args} {problem}:\n{self.stdout}{self.stderr}")


@contextlib.contextmanager
def started(command, **options):
    """A `Child`, from `subprocess.Popen`'s options. Leaving the block kills it and its children."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "stdout").open("wb") as out, (folder / "stderr").open("wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            process = subprocess.Popen(command, process_group=0, **streams, **options)
        child = Child(process, folder)
        try:
            yield child
        finally:
            child.send_signal(signal.SIGKILL)
            process.wait(DEADLINE_S)


def run(command, check=False, **options):
    """As `subprocess.run` with captured text, but within the deadline."""
    with started(command, **options) as child:
        done = child.finish()
    if check and done.returncode:
        pytest.fail(f"{command} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done
