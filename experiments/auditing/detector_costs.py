"""The hardware on which an audit prices its detector."""

import dataclasses
import functools

import numpy as np

from experiments.common.rows import Row
from experiments.detectors.any_kind import is_function
from experiments.hardware.pricing import Accelerator, HardwareConfig


class _RadioOnly(Accelerator):
    """For the user's detector function, whose layers are unknown: only sending costs energy."""

    @functools.cached_property
    def by_layer(self) -> dict[str, np.ndarray]:
        return {"detection_energy_pj": np.zeros(1)}

    def detection_row(self) -> Row:
        unknown = ("bits", "detection_energy_pj", "layer_1_energy_pj")
        return super().detection_row() | dict.fromkeys(unknown)


def accelerator_for(config: HardwareConfig, image_size: int) -> Accelerator:
    """`Accelerator.of`, which also takes a detector function, and leaves that unpriced."""
    if not is_function(config.detector):
        return Accelerator.of(config, image_size)
    if config.bits is not None:
        raise ValueError(f"--bits does not apply to the function --detector={config.detector}")
    hardware = HardwareConfig(dataflow=config.dataflow, platform=config.platform)
    usual = dataclasses.replace(Accelerator.of(hardware, image_size), detector=config.detector)
    return _RadioOnly(**vars(usual))
