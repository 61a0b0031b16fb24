"""The demo, CIFAR-100 and users' folders, each as training, validation and test splits."""

from experiments.datasets.dataset import Dataset, Split
from experiments.datasets.sources import DataConfig, load

__all__ = ["DataConfig", "Dataset", "Split", "load"]
