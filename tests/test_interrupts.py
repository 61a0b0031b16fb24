"""However a command ends early, it says so in one line and leaves no files."""

import os
import signal
import time

import numpy as np
import processes
import pytest

ENDLESS_IMPORT = "import time\nprint('running', flush=True)\ntime.sleep(600)"
GATES = """
import jax, numpy as np

def endless(logits):
    print("running", flush=True)
    return jax.lax.while_loop(lambda x: x.max() < 2, jax.numpy.sin, logits[:, 0])

def greedy(logits):
    return np.ones(2**55)
"""


def calibrate(folder, gate):
    np.save(folder / "scores.npy", np.eye(3))
    (folder / "gates.py").write_text(GATES)
    flags = ["--scores=scores.npy", "--temperature=1", "--threshold=0", f"--gate=gates:{gate}"]
    command = [*processes.OFFGATE, "calibrate", *flags]
    return processes.started(command, cwd=folder, env=os.environ | {"JAX_PLATFORMS": "cpu"})


@pytest.mark.parametrize("during", ["an import", "a compiled loop"])
def test_ctrl_c_ends_a_command(during, tmp_path):
    if during == "an import":
        (tmp_path / "jax.py").write_text(ENDLESS_IMPORT)
    with calibrate(tmp_path, "endless") as child:
        child.wait_until(lambda: child.stdout == "running\n")
        time.sleep(0.5)  # For the loop to compile and begin.
        assert child.running
        child.send_signal(signal.SIGINT)
        done = child.finish()
    assert (done.stdout, done.stderr) == ("running\n", "offgate calibrate: interrupted\n")
    assert done.returncode == 128 + signal.SIGINT and not (tmp_path / "results").exists()


def test_running_out_of_memory_gets_one_line(tmp_path):
    with calibrate(tmp_path, "greedy") as child:
        (line,) = child.finish().stderr.splitlines()
    assert line.startswith("offgate calibrate: out of memory")
