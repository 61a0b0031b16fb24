"""CIFAR and Tiny ImageNet through tensorflow-datasets, downloaded or from a local copy."""

import contextlib
import functools
import io
import urllib.request
from pathlib import Path

import numpy as np

from experiments.common import terminal
from experiments.datasets.dataset import Batch, Dataset, Split, partition
from experiments.datasets.layouts import LAYOUTS, Layout
from experiments.storage import cache, fingerprints

_PROBE_TIMEOUT_S = 5


def load_public(name: str, data_dir: Path | None, split_seed: int) -> Dataset:
    """A public data set from `data_dir`, which is or holds its unpacked archive, or downloaded."""
    layout = LAYOUTS[name]
    folder = _downloaded(layout) if data_dir is None else _find(layout, data_dir)
    prepared = cache.Cache(_prepare, name, folder).folder
    cache.fill_once(prepared, functools.partial(_prepare, layout, folder))
    return _read(name, folder, prepared, split_seed)


def _downloaded(layout: Layout) -> Path:
    """Our code has no part in a download, so it is kept under its address and checksum alone."""

    def download(into: Path) -> None:
        from experiments.datasets.tfds_builder import download_and_unpack

        _check_reachable(layout)
        terminal.say(f"Downloading {layout.credit}, once, from {layout.url}")
        with contextlib.redirect_stdout(io.StringIO()):
            download_and_unpack(layout, into)

    place = cache.root() / "downloads" / fingerprints.of((layout.url, layout.checksum))
    return cache.fill_once(place, download) / layout.folder


def _prepare(layout: Layout, folder: Path, into: Path) -> None:
    from experiments.datasets.tfds_builder import OffgateImages

    terminal.say(f"Preparing {layout.credit}, once, from {folder}")
    # TFDS's many bars and notes are not worth showing.
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        OffgateImages(layout, folder, into).download_and_prepare()


@functools.lru_cache(maxsize=1)  # A sweep runs a command many times.
def _read(name: str, folder: Path, prepared: Path, split_seed: int) -> Dataset:
    from experiments.datasets.tfds_builder import OffgateImages

    layout = LAYOUTS[name]
    builder = OffgateImages(layout, folder, prepared)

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
