"""`offgate NAME`: hands over to `python -m experiments.NAME`, importing nothing else."""

import gc
import runpy
import sys

from experiments import __version__
from experiments.common import interrupts

COMMANDS = {
    "audit": "Attack an edge-cloud pipeline, try the defences and write a report",
    "calibrate": "Temperature, calibration error, gate threshold and routing accuracy",
    "attack": "Attack a model's label or gate, and write the images",
    "train_detector": "Train a detector of adversarial images, and set its boundaries",
    "detect": "Score a folder of images with a detector",
    "export": "A detector, the gate and its ration as ONNX, for an edge runtime",
    "simulate": "The cloud's queue under a flood or your own log, for each admission policy",
    "plan": "Admission settings that meet a latency target under the worst attacker",
    "serve": "Enforce a plan or a policy, as an HTTP gateway before a model server",
    "drill": "Rehearse a flood on a real server, beside the simulator's prediction",
    "measure": "A model's service times on this machine",
    "energy": "Energy and latency of a detector, a model or a grid of designs",
    "train_classifier": "Train a classifier from scratch, or fine-tune a stored one",
    "sweep": "Any of these over a grid and seeds, here or on a Ray cluster",
    "reproduce": "A paper's tables and figures, beside ours",
    "bench": "Speed and strength beside the peers",
}


def main() -> None:
    """Runs the command that the first argument names, or prints the list of them."""
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name in ("-h", "--help", "help"):
        print("usage: offgate COMMAND [flags]    (offgate COMMAND --help lists the flags)\n")
        for command, summary in COMMANDS.items():
            print(f"  {command:<18}{summary}")
    elif name == "--version":
        print(f"offgate {__version__}")
    elif name in COMMANDS:
        del sys.argv[1]
        interrupts.end_at_once(name)
        gc.disable()  # It would take a quarter of the imports' time. `launch` turns it on again.
        runpy.run_module(f"experiments.{name}", run_name="__main__", alter_sys=True)
    else:
        sys.exit(f"offgate: unknown command {name!r}; choose from {', '.join(COMMANDS)}")
