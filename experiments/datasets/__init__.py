"""The demo, public data sets and users' folders, each as training, validation and test splits."""

from experiments.datasets.dataset import Batch, Dataset, Images, Split, partition
from experiments.datasets.folder import Folder, read_folder
from experiments.datasets.framing import INTERPOLATIONS, Framing
from experiments.datasets.sources import DataConfig, check_one_source, load

__all__ = [
    "INTERPOLATIONS",
    "Batch",
    "DataConfig",
    "Dataset",
    "Folder",
    "Framing",
    "Images",
    "Split",
    "check_one_source",
    "load",
    "partition",
    "read_folder",
]
