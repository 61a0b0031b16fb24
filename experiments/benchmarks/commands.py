"""Whole commands in new processes, on small and large inputs, cold and warm."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub.constants import HF_HUB_CACHE
from PIL import Image
from skimage import data

from experiments import classifiers
from experiments.benchmarks.flags import Config
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.datasets.demo import load_demo
from experiments.storage.results import Result

PEERS = ()
_EDGE, _CLOUD = "timm/mobilenetv3_small_100.lamb_in1k", "timm/resnet18.a1_in1k"
# The inputs are named by their sizes.
_COMMANDS = (
    "attack --model=cifar100-edge --gate=margin --images=100",
    "attack --model=cifar100-edge --gate=margin --images=10000",
    "--help",
    "attack --help",
    "calibrate --scores=1000x10.npy --labels=1000.npy",
    "calibrate --scores=50000x1000.npy --labels=50000.npy",
    "detect --images=100",
    "detect --images=10000",
    "detect --images=100_unequal",
    "train_detector --detector=lite --images=100",
    "train_detector --detector=lite --images=10000",
    "train_classifier --model=convnet-s --epochs=1",
    "export",
    "measure --model=cifar100-edge",
    "energy",
    "energy --grid=processing_elements=1:1000000:1",
    "simulate --policy=deadline",
    "simulate --policy=deadline --duration_s=100000",
    "plan --p99_ms=87",
    "plan --p99_ms=87 --principals=5000 --servers=128",
    "sweep attack --model=cifar100-edge --gate=margin --images=20 --epsilon=1/255,2/255,4/255,8/255"
    " --seeds=8",
    "sweep train_detector --detector=lite --images=100 --seeds=8",
    "sweep energy --processing_elements=1:1000:1",
    "audit --scores=1000x10.npy --labels=1000.npy",
    "audit",
    f"audit --edge_model={_EDGE} --cloud_model={_CLOUD} --images=40_at_224",
)
_COLUMNS = (
    Column("offgate", "racer"),
    Column("Cold, s", "cold_wall_s", ".2f"),
    Column("CPU s", "cold_cpu_s", ".1f"),
    Column("Warm, s", "warm_wall_s", ".2f"),
    Column("CPU s", "warm_cpu_s", ".1f"),
    Column("Peak MB, cold", "cold_mb", ",.0f"),
    Column("Warm", "warm_mb", ",.0f"),
)
# A child's peak counts its parent's memory, so a small process stands between.
_MEASURE = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)"""


def race(config: Config) -> Result:
    if sys.platform != "linux":
        raise ValueError("the commands suite needs Linux, to read a process's peak memory")
    lines = config.cases(_COMMANDS)
    for model in (_EDGE, _CLOUD):
        if any(model in line for line in lines):
            classifiers.load(model)  # So that no download is timed.
    with tempfile.TemporaryDirectory() as name:
        _write_inputs(Path(name), np.random.default_rng(config.seed))
        rows = [_race(line, Path(name)) for line in lines]
    return Result(rows, [table(rows, *_COLUMNS)])


def _write_inputs(folder: Path, rng: np.random.Generator) -> None:
    for count, classes in ((1000, 10), (50_000, 1000)):
        scores = 3 * rng.standard_normal((count, classes), np.float32)
        np.save(folder / f"{count}x{classes}.npy", scores)
        np.save(folder / f"{count}.npy", (scores + rng.gumbel(size=scores.shape)).argmax(axis=1))
    crops = np.asarray(load_demo().train.images)
    crops = rng.permutation(np.concatenate([crops, crops[:, ::-1], crops[:, :, ::-1]]))
    for name, count in (("20", 20), ("100", 100), ("10000", 10_000), ("100_unequal", 100)):
        (folder / name).mkdir()
        for index, image in enumerate(map(Image.fromarray, crops[:count])):
            size = rng.integers(300, 600, 2).tolist() if "unequal" in name else image.size
            image.resize(size).save(folder / name / f"{index}.png", compress_level=1)
    (folder / "40_at_224").mkdir()
    photographs = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket()]
    for index, photograph in enumerate(10 * photographs):
        top, left = rng.integers(np.subtract(photograph.shape[:2], 224))
        crop = Image.fromarray(photograph[top : top + 224, left : left + 224])
        crop.save(folder / "40_at_224" / f"{index}.png", compress_level=1)


def _race(line: str, folder: Path) -> Row:
    terminal.say(f"Timing offgate {line}")
    offgate = [sys.executable, "-c", "from experiments.cli import main; main()", *line.split()]
    caches = {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder), "HF_HUB_CACHE": HF_HUB_CACHE}
    environment = os.environ | caches
    figures = row(racer=line)
    for state in ("cold", "warm"):
        shutil.rmtree(folder / "results", ignore_errors=True)  # A sweep would find its points done.
        began, command = time.perf_counter(), [sys.executable, "-c", _MEASURE, *offgate]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise ValueError(f"offgate {line} failed: {done.stderr}")
        cpu_s, peak_kb = map(float, done.stdout.split())
        measured = {"wall_s": time.perf_counter() - began, "cpu_s": cpu_s, "mb": peak_kb / 1024}
        figures |= {f"{state}_{key}": value for key, value in measured.items()}
    return figures
