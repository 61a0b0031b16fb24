"""The flags that choose images, and what they load."""

import dataclasses
from pathlib import Path

from experiments.checks import check_choice, check_range
from experiments.datasets.cifar import load_cifar100
from experiments.datasets.dataset import Dataset
from experiments.datasets.demo import load_demo
from experiments.datasets.folder import load_folder

MIN_IMAGES_IN_A_SPLIT = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    dataset: str | None = None
    """demo or cifar100. The demo is used when no data is named."""
    data_dir: Path | None = None
    """Folder that holds the data set's official files."""
    images: Path | None = None
    """Your own images instead: a sub-folder for each class, or no labels."""
    image_size: int | None = None
    """Side to which --images are cropped and resized. By default the model's, or 32."""


def load(config: DataConfig, model_image_size: int | None = None) -> Dataset:
    dataset = _read(config, model_image_size or 32)
    for name in ("train", "validation", "test"):
        count = len(getattr(dataset, name).images)
        if count < MIN_IMAGES_IN_A_SPLIT:
            raise ValueError(
                f"too few distinct images: the {name} split gets {count} and needs "
                f"{MIN_IMAGES_IN_A_SPLIT}; bring about {10 * MIN_IMAGES_IN_A_SPLIT} or more in all"
            )
    return dataset


def _read(config: DataConfig, default_size: int) -> Dataset:
    if config.images is not None:
        if config.dataset or config.data_dir:
            raise ValueError("pass either --images, or --dataset with --data_dir, not both")
        size = default_size if config.image_size is None else config.image_size
        check_range("--image_size", size, 16, 512)
        return load_folder(Path(config.images), size)
    if config.image_size is not None:
        raise ValueError("--image_size applies to --images only")
    name = config.dataset or "demo"
    check_choice("--dataset", name, ("demo", "cifar100"))
    if name == "cifar100":
        return load_cifar100(None if config.data_dir is None else Path(config.data_dir))
    if config.data_dir is not None:
        raise ValueError("--data_dir needs the name of what it holds, such as --dataset=cifar100")
    return load_demo()
