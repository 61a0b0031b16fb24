"""CIFAR-100 (Krizhevsky, 2009) from its official binary files."""

from pathlib import Path

import numpy as np

from experiments.datasets.dataset import Dataset, Split, partition

_FOLDER = "cifar-100-binary"
_SOURCE = "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz"
_CLASSES = 100
_RECORD = np.dtype([("coarse", np.uint8), ("fine", np.uint8), ("planes", np.uint8, (3, 32, 32))])


def load_cifar100(data_dir: Path | None) -> Dataset:
    """Reads `data_dir`, which is the unpacked archive or the folder that holds it."""
    candidates = [] if data_dir is None else [data_dir / _FOLDER, data_dir]
    folder = next((path for path in candidates if (path / "train.bin").is_file()), None)
    if folder is None:
        problem = f"{data_dir} holds no {_FOLDER}/train.bin" if data_dir else "no --data_dir given"
        raise FileNotFoundError(f"{problem}; unpack {_SOURCE} and pass its folder as --data_dir")
    names_file = folder / "fine_label_names.txt"
    names = tuple(names_file.read_text(encoding="utf-8-sig").split())
    if len(names) != _CLASSES:
        raise ValueError(f"{names_file} has {len(names)} names, not {_CLASSES}")
    train, validation = partition(_read(folder / "train.bin"), 9, 1)
    (test,) = partition(_read(folder / "test.bin"), 10)
    return Dataset("cifar100", "CIFAR-100 (Krizhevsky, 2009)", names, train, validation, test)


def _read(path: Path) -> Split:
    size = path.stat().st_size
    if size == 0 or size % _RECORD.itemsize:
        raise ValueError(f"{path} is damaged: {size} bytes is no whole number of CIFAR-100 records")
    records = np.fromfile(path, _RECORD)
    if records["fine"].max() >= _CLASSES:
        raise ValueError(f"{path} is damaged: it holds a label above {_CLASSES - 1}")
    images = np.ascontiguousarray(records["planes"].transpose(0, 2, 3, 1))
    return Split(images, records["fine"].astype(np.int32))
