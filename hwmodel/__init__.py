"""An Eyeriss-like accelerator in closed form: access counts and energy, for arrays of designs."""

from hwmodel.counts import Counts, Transfers, count, transfers
from hwmodel.dataflows import DATAFLOWS, Tiling
from hwmodel.energy import (
    PJ_PER_MJ,
    Energy,
    Flow,
    SystemEnergy,
    price,
    system_energy,
    transmission_pj,
    with_early_exit_pj,
)
from hwmodel.platforms import BIT_WIDTHS, PLATFORMS, Platform, check_platform
from hwmodel.workload import Convolution, convolution_stack

__all__ = [
    "BIT_WIDTHS",
    "DATAFLOWS",
    "PJ_PER_MJ",
    "PLATFORMS",
    "Convolution",
    "Counts",
    "Energy",
    "Flow",
    "Platform",
    "SystemEnergy",
    "Tiling",
    "Transfers",
    "check_platform",
    "convolution_stack",
    "count",
    "price",
    "system_energy",
    "transfers",
    "transmission_pj",
    "with_early_exit_pj",
]
