"""An Eyeriss-like accelerator in closed form: counts, energy and latency, for arrays of designs."""

from hwmodel.counts import MEMORIES, Counts, count, mapping_for
from hwmodel.dataflows import DATAFLOWS, Dataflow, Mapping, Tile, loops
from hwmodel.energy import (
    PJ_PER_MJ,
    PJ_PER_UJ,
    Cost,
    Energy,
    cost,
    latency_ms,
    price,
    with_early_exit,
)
from hwmodel.pareto import pareto_front
from hwmodel.platforms import (
    BIT_WIDTHS,
    LISTS,
    PLATFORMS,
    Board,
    Platform,
    check_platform,
    price_at,
)
from hwmodel.system import (
    PLACEMENTS,
    Flow,
    Radio,
    SystemEnergy,
    battery_hours,
    bearable_frames_per_s,
    break_even_share,
    mixed,
    radio,
    system_energy,
)
from hwmodel.tracing import trace
from hwmodel.workload import Convolution, convolution_stack

__all__ = [
    "BIT_WIDTHS",
    "DATAFLOWS",
    "LISTS",
    "MEMORIES",
    "PJ_PER_MJ",
    "PJ_PER_UJ",
    "PLACEMENTS",
    "PLATFORMS",
    "Board",
    "Convolution",
    "Cost",
    "Counts",
    "Dataflow",
    "Energy",
    "Flow",
    "Mapping",
    "Platform",
    "Radio",
    "SystemEnergy",
    "Tile",
    "battery_hours",
    "bearable_frames_per_s",
    "break_even_share",
    "check_platform",
    "convolution_stack",
    "cost",
    "count",
    "latency_ms",
    "loops",
    "mapping_for",
    "mixed",
    "pareto_front",
    "price",
    "price_at",
    "radio",
    "system_energy",
    "trace",
    "with_early_exit",
]
