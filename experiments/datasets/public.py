"""CIFAR and Tiny ImageNet through tensorflow-datasets, downloaded or from a local copy."""

import contextlib
import functools
import io
import sys
import urllib.request
from pathlib import Path

import numpy as np
import platformdirs

from experiments.common import terminal
from experiments.datasets.dataset import Batch, Dataset, Split, partition
from experiments.datasets.layouts import LAYOUTS, Layout
from experiments.storage import fingerprints

_PROBE_TIMEOUT_S = 5


def load_public(name: str, data_dir: Path | None, split_seed: int) -> Dataset:
    """`data_dir` is the unpacked archive, or the folder that holds it."""
    folder = None if data_dir is None else _find(LAYOUTS[name], data_dir)
    state = fingerprints.stamps(folder) if folder else "downloaded"  # Never a stale preparation.
    cache = platformdirs.user_cache_path("offgate") / "tfds" / f"{name}-{state}"
    return _read(name, folder, cache, split_seed)


@functools.lru_cache(maxsize=1)  # A sweep runs a command many times.
def _read(name: str, folder: Path | None, cache: Path, split_seed: int) -> Dataset:
    from filelock import FileLock

    from experiments.datasets.tfds_builder import OffgateImages

    layout = LAYOUTS[name]
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "lock"):
        builder = OffgateImages(layout, folder, cache)
        if not builder.is_prepared():
            if folder is None:
                _check_reachable(layout)
            terminal.say(f"Preparing {layout.credit}, once, from {folder or layout.url}")
            # Of TFDS's many bars and notes, only those of a download are worth showing.
            bars = contextlib.redirect_stderr(io.StringIO() if folder else sys.stderr)
            with bars, contextlib.redirect_stdout(io.StringIO()):
                builder.download_and_prepare()

    def splits(official: str, *tenths: int) -> list[Split]:
        source = builder.as_data_source(official)
        batches = [source[index] for index in range(len(source))]
        whole = Split(*(np.concatenate([batch[key] for batch in batches]) for key in Batch._fields))
        del batches
        return [
            Split(*whole.take(rows))
            for rows in partition(np.asarray(whole.images), split_seed, *tenths)
        ]

    (train, validation), (test,) = splits("train", 9, 1), splits("test", 10)
    for array in (*train, *validation, *test):
        np.asarray(array).flags.writeable = False  # Callers share them.
    return Dataset(
        name, layout.credit, tuple(builder.info.metadata["class_names"]), train, validation, test
    )


def _find(layout: Layout, data_dir: Path) -> Path:
    for folder in (data_dir / layout.folder, data_dir):
        if (folder / layout.names_file).is_file():
            return folder.resolve()
    raise FileNotFoundError(
        f"{data_dir} holds no {layout.folder}/{layout.names_file}; {_advice(layout)}"
    )


def _check_reachable(layout: Layout) -> None:
    """Offline, TFDS would keep trying for minutes."""
    try:
        urllib.request.urlopen(
            urllib.request.Request(layout.url, method="HEAD"), timeout=_PROBE_TIMEOUT_S
        ).close()
    except OSError as error:
        raise ConnectionError(
            f"cannot download {layout.credit}: {error}; {_advice(layout)}"
        ) from None


def _advice(layout: Layout) -> str:
    return f"unpack {layout.url} and pass the folder that holds {layout.folder}/ as --data_dir"
