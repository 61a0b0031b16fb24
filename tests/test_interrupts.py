"""However a command ends early, it says so in one line and leaves no files."""

import os
import signal
import subprocess
import sys

import numpy as np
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
    return subprocess.Popen(
        [sys.executable, "-c", "from experiments.cli import main; main()", "calibrate", *flags],
        cwd=folder,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.parametrize("during", ["an import", "a compiled loop"])
def test_ctrl_c_ends_a_command(during, tmp_path):
    if during == "an import":
        (tmp_path / "jax.py").write_text(ENDLESS_IMPORT)
    process = calibrate(tmp_path, "endless")
    try:
        assert process.stdout.readline() == "running\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60) == ("", "offgate calibrate: interrupted\n")
    finally:
        process.kill()
    assert process.returncode == 130 and not (tmp_path / "results").exists()


def test_running_out_of_memory_gets_one_line(tmp_path):
    (line,) = calibrate(tmp_path, "greedy").communicate()[1].splitlines()
    assert line.startswith("offgate calibrate: out of memory")
