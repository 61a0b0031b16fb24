"""Time a model on this machine, and write the service times that simulate, plan and audit read.

Example: offgate measure --model=cifar100-cloud --batch_sizes=1,4,16    (under 10 s on two cores)
"""

import dataclasses
import math
import time
from collections.abc import Callable

import jax
import numpy as np

from experiments import classifiers, command
from experiments.common import terminal
from experiments.common.batching import to_float
from experiments.common.flags import flag
from experiments.common.rows import row
from experiments.common.tables import Column, table
from experiments.datasets import Framing
from experiments.storage.results import Result, columns_to_csv

FILE_NAME = "service_times.csv"
_WARM_UP_CALLS = 5
_LARGEST_BATCH = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate measure."""

    model: str = flag("cifar100-cloud", path=True)
    """A shipped name, OWNER/NAME on the hub, FILE.onnx, FILE.tflite or a trained model's path."""
    image_size: int | None = flag(None, 16, 1024)
    """Side of the images. By default the model's own."""
    batch_sizes: str = flag("1,2,4,8,16", is_list=True)
    """Batch sizes to time, between commas. 1 is always among them."""
    samples: int = flag(200, 2, 1_000_000)
    """Timed calls at each batch size."""


@command.command
def run(config: Config) -> Result:
    """Times a model. There is a row for each batch size, and service_times.csv has each call."""
    sizes = _batch_sizes(config.batch_sizes)
    # What the scores mean does not change how long they take.
    hints = classifiers.Hints(framing=Framing(config.image_size or 0), output_kind="logits")
    classifier = classifiers.load(config.model, hints)
    runtime = classifier.deployed.runtime.name if classifier.deployed else f"JAX {jax.__version__}"
    work = {size: _work(classifier, size, config) for size in sizes}
    times_ms = {size: _time_ms(*work[size], f"Batches of {size}", config.samples) for size in sizes}
    rows = [
        row(
            batch_size=size,
            mean_ms=times.mean(),
            cv=times.std(ddof=1) / times.mean(),
            p99_ms=np.percentile(times, 99),
            images_per_s=1000 * size / times.mean(),
            calls=work[size][1],
            runtime=runtime,
        )
        for size, times in times_ms.items()
    ]
    summary = table(
        rows,
        Column("Batch", "batch_size"),
        Column("Mean, ms", "mean_ms", ",.2f"),
        Column("Variation", "cv", ".3f"),
        Column("p99, ms", "p99_ms", ",.2f"),
        Column("Images a second", "images_per_s", ",.0f"),
    )
    samples = columns_to_csv(
        batch_size=np.repeat(sizes, config.samples).tolist(),
        service_ms=np.concatenate(list(times_ms.values())).tolist(),
    )
    notes = [f"Timed in {runtime}. Pass {FILE_NAME} as --service_times."]
    if split := [str(each["batch_size"]) for each in rows if each["calls"] > 1]:
        notes.insert(0, f"It takes no batch of {' or '.join(split)}, which ran as several calls.")
    return Result(rows, [summary, *notes], {FILE_NAME: samples})


def _batch_sizes(text: str) -> list[int]:
    parts = [part.strip() for part in str(text).split(",")]
    if not all(part.isdecimal() and 1 <= int(part) <= _LARGEST_BATCH for part in parts):
        raise ValueError(
            f"--batch_sizes must be like 1,4,16 and up to {_LARGEST_BATCH}, not {text!r}"
        )
    return sorted({1, *map(int, parts)})


def _work(classifier: classifiers.Classifier, size: int, config: Config) -> tuple[Callable, int]:
    """A call from images in host memory to scores in host memory, and how many a batch needs.

    A model in JAX resizes and normalises inside the call. Another runtime gets its input ready.
    """
    own = classifier.preprocessing.framing or Framing(32)
    shape = (config.image_size,) * 2 if config.image_size else own.shape
    images = to_float(
        np.random.default_rng(config.seed).integers(0, 256, (size, *shape, 3), np.uint8)
    )
    if classifier.deployed is None:
        return lambda: jax.device_get(classifier.batch_logits(images)), 1
    runtime, inputs = classifier.deployed.runtime, classifier.preprocessing.deployed_inputs(images)
    batch = runtime.largest_batch(inputs)
    fed = runtime.port.feed(np.resize(inputs, (batch, *inputs.shape[1:])))
    return lambda: runtime.call(fed), math.ceil(size / batch)


def _time_ms(call: Callable, calls: int, description: str, samples: int) -> np.ndarray:
    """The times of so many `calls` in a row, after compiling and warming up."""
    times_s = []
    for _ in terminal.track(range(_WARM_UP_CALLS + samples), description):
        began = time.perf_counter()
        for _ in range(calls):
            call()
        times_s.append(time.perf_counter() - began)
    return np.round(1000 * np.array(times_s[_WARM_UP_CALLS:]), 4)


if __name__ == "__main__":
    command.launch(Config, run)
