"""Price a detector on the accelerator and, given its exit and pass rates, the whole system.

Example: offgate energy --detector=d1 --bits=8 --image_size=32
"""

import dataclasses
import math

import jax.numpy as jnp

import hwmodel
from experiments import command
from experiments.checks import bounded
from experiments.reports.tables import Column, Table, listing, table
from experiments.stages.pricing import Accelerator, HardwareConfig
from experiments.storage.results import Result

_PJ_PER_UJ = 1e6
_LEVELS = {
    "mac_pj": "MACs",
    "accumulate_pj": "Score",
    "scratchpad_pj": "Scratchpads",
    "cache_pj": "Caches",
    "dram_pj": "DRAM",
    "total_pj": "All",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(HardwareConfig, command.Config):
    """Flags of offgate energy."""

    image_size: int = 32
    """Side of the image, in pixels."""
    natural_exits: str | None = None
    """Shares of natural images that leave at each layer, such as 0.67,0.05,0.28."""
    adversarial_exits: str | None = None
    """The same for adversarial images."""
    natural_pass_rate: float | None = bounded(None, 0, 1)
    """Share of natural images that are sent on. With the next flag, adds the system's energy."""
    adversarial_pass_rate: float | None = bounded(None, 0, 1)
    """The same for adversarial images."""
    adversarial_share: float = bounded(0.5, 0, 1)
    """Share of the traffic that is adversarial."""


@command.command
def run(config: Config) -> Result:
    accelerator = Accelerator(config, config.image_size)
    figures = accelerator.detection_row()
    summary: list[str | Table] = [
        f"{config.detector} at {config.bits} bits: {figures['macs']:,} MACs. "
        f"Microjoules for one {config.image_size}x{config.image_size} image:",
        _breakdown(accelerator.energy),
    ]
    natural = (config.natural_exits, config.natural_pass_rate)
    adversarial = (config.adversarial_exits, config.adversarial_pass_rate)
    if any(flag is not None for flag in natural + adversarial):
        depth = len(accelerator.architecture.layers)
        flows = _flow("natural", *natural, depth), _flow("adversarial", *adversarial, depth)
        figures |= accelerator.system_row(*flows, config.adversarial_share)
        in_uj = {key: value / _PJ_PER_UJ for key, value in figures.items() if key.endswith("_pj")}
        summary += [
            "Microjoules for the average request:",
            listing(
                in_uj,
                Column("Detection", "early_exit_energy_pj", ",.1f"),
                Column("Sending natural images", "natural_transmission_pj", ",.1f"),
                Column("Sending adversarial images", "adversarial_transmission_pj", ",.1f"),
                Column("All", "system_energy_pj", ",.1f"),
                Column("All, with no detector", "send_energy_pj", ",.1f"),
            ),
        ]
    return Result([figures], summary)


def _flow(kind: str, exits: str | None, pass_rate: float | None, depth: int) -> hwmodel.Flow:
    """Without `exits`, every image runs through every layer."""
    if pass_rate is None:
        raise ValueError(f"the system's energy needs --{kind}_pass_rate too")
    try:
        shares = [float(x) for x in exits.split(",")] if exits else [0.0] * (depth - 1) + [1.0]
    except ValueError:
        shares = []
    if len(shares) != depth or min(shares) < 0 or not math.isclose(sum(shares), 1, abs_tol=0.011):
        raise ValueError(f"--{kind}_exits must be {depth} shares that sum to 1, but is {exits!r}")
    return hwmodel.Flow(jnp.array(shares) / sum(shares), pass_rate)


def _breakdown(energy: hwmodel.Energy) -> Table:
    by_layer = {level: getattr(energy, level) / _PJ_PER_UJ for level in _LEVELS}
    rows = [
        {"layer": index + 1} | {level: uj[index] for level, uj in by_layer.items()}
        for index in range(len(energy.mac_pj))
    ]
    rows.append({"layer": "All"} | {level: uj.sum() for level, uj in by_layer.items()})
    columns = [Column(heading, level, ",.3f") for level, heading in _LEVELS.items()]
    return table(rows, Column("Layer", "layer"), *columns)


if __name__ == "__main__":
    command.launch(Config, run)
