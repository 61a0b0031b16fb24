"""The flags of `offgate reproduce`, which every part of a paper is given."""

import dataclasses
from pathlib import Path

from experiments import command


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate reproduce."""

    paper: str = "gatedrain"
    """gatedrain, robustedge, or joint for our study of the two together."""
    part: str | None = None
    """Between commas, or all. Of gatedrain: queue (the default) and attacks. Of robustedge:
    detection and energy (by default both)."""
    scale: str = "cpu"
    """cpu, or paper for the full settings, which want a GPU. The queue is the same under both."""
    data_dir: Path | None = None
    """Folder that holds the data sets' official files. Without it they are downloaded."""
