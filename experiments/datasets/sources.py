"""The flags that choose images, and what they load."""

import dataclasses
from pathlib import Path

from experiments.common.checks import check_choice
from experiments.common.flags import flag
from experiments.datasets.dataset import Dataset
from experiments.datasets.demo import load_demo
from experiments.datasets.folder import MAX_SIDE, load_folder
from experiments.datasets.framing import Framing
from experiments.datasets.layouts import LAYOUTS
from experiments.datasets.public import load_public

MIN_IMAGES_IN_A_SPLIT = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Images."""

    dataset: str | None = None
    """demo, cifar10, cifar100 or tiny_imagenet. The demo is used when no data is named."""
    data_dir: Path | None = None
    """Folder that holds the data set's official files. Without it they are downloaded."""
    images: Path | None = None
    """Your own images instead: a sub-folder for each class or none, maybe in train, val, test."""
    image_labels: Path | None = None
    """A CSV file of those images' names and labels, in place of sub-folders."""
    image_size: int | None = flag(None, 16, MAX_SIDE)
    """Side of a model's input, where the model does not fix it or is being trained."""
    split_seed: int = flag(0, 0, 2**31 - 1)
    """Deals the images into splits. Keep to one from a model's training to its audit."""


def load(config: DataConfig, framing: Framing | None = None) -> Dataset:
    """Loads the data set or the folder that `config` names, in three splits of 8-bit images.

    `framing` resizes a folder's images if they are too large, or not all square and of one size.
    """
    dataset = _read(config, framing)
    for name in ("train", "validation", "test"):
        count = len(getattr(dataset, name).images)
        if count < MIN_IMAGES_IN_A_SPLIT:
            raise ValueError(
                f"too few distinct images: the {name} split gets {count} and needs "
                f"{MIN_IMAGES_IN_A_SPLIT}; bring about {10 * MIN_IMAGES_IN_A_SPLIT} or more in all"
            )
    return dataset


def check_one_source(config: DataConfig) -> None:
    """Refuses flags that name both a folder of images and a data set."""
    if config.images is not None and (config.dataset or config.data_dir):
        raise ValueError("pass either --images, or --dataset with --data_dir, not both")
    if config.image_labels is not None and config.images is None:
        raise ValueError("--image_labels needs the folder that it labels, as --images")


def _read(config: DataConfig, framing: Framing | None) -> Dataset:
    check_one_source(config)
    if config.images is not None:
        return load_folder(Path(config.images), framing, config.split_seed, config.image_labels)
    name = config.dataset or "demo"
    check_choice("--dataset", name, ("demo", *LAYOUTS))
    if name != "demo":
        return load_public(name, config.data_dir and Path(config.data_dir), config.split_seed)
    if config.data_dir is not None:
        raise ValueError("--data_dir needs the name of what it holds, such as --dataset=cifar100")
    return load_demo(config.split_seed)
