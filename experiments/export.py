"""Write a detector as ONNX, with integer weights and its early exit, for onnxruntime alone.

Example: offgate export --detector=cifar100-lite --out=edge
"""

import dataclasses
import importlib.util

from experiments import command, detectors
from experiments.common.flags import flag
from experiments.common.rows import row
from experiments.common.tables import Column, listing
from experiments.storage.results import Result

FILE_NAME = "detector.onnx"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(command.Config):
    """Flags of offgate export."""

    detector: str = flag("cifar100-d1", path=True)
    """cifar100-d1, cifar100-lite, or what train_detector wrote."""


@command.command
def run(config: Config) -> Result:
    """Converts a trained detector to detector.onnx, and returns one row of its size and cost."""
    stored = detectors.load(config.detector)
    if importlib.util.find_spec("onnx") is None:
        raise ValueError("exporting needs the onnx package: pip install onnx")
    from experiments.detectors.onnx_export import to_onnx

    content, shape = to_onnx(stored.detector).SerializeToString(), stored.detector.architecture
    figures = row(
        file=FILE_NAME,
        bytes=len(content),
        bits=stored.detector.bits,
        parameters=shape.parameters,
        exits=len(shape.layers),
        image_size=stored.image_size,
        macs=sum(shape.macs(stored.image_size)),
    )
    summary = listing(
        figures,
        Column("File", "file"),
        Column("Bytes", "bytes", ","),
        Column("Bits", "bits"),
        Column("Exits", "exits"),
        Column("Side of the images that set its boundaries", "image_size"),
        Column("Multiplications at that size, all layers", "macs", ","),
    )
    return Result([figures], [summary], {FILE_NAME: content})


if __name__ == "__main__":
    command.launch(Config, run)
