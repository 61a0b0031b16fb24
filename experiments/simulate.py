"""Simulate the cloud's queue under a flood of forced offloads. The defaults are GateDrain's.

Example: offgate simulate --policy=be_g --attacker_identities=250
"""

import dataclasses

from experiments import command
from experiments.checks import check_range
from experiments.reports.tables import table
from experiments.stages.flood import COLUMNS, QueueConfig, Service
from experiments.storage.results import Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(QueueConfig, command.Config):
    """Flags of offgate simulate."""

    benign_offload: float = 0.4599
    """Chance that a benign request is offloaded."""
    attacker_offload: float = 0.999
    """Chance that an attacker's request is offloaded."""


@command.command
def run(config: Config) -> Result:
    check_range("--benign_offload", config.benign_offload, 0, 1)
    check_range("--attacker_offload", config.attacker_offload, 0, 1)
    service = Service(config, config.seed)
    scenario = service.scenario(config.benign_offload, config.attacker_offload)
    rows = service.rows(service.policies, scenario)
    heading = (
        f"Offered load is {rows[0]['utilisation']:.0%} of the cloud's capacity. "
        f"Means over {config.seeds} runs of {config.duration_s:,.10g} s:"
    )
    return Result(rows, [heading, table(rows, *COLUMNS)])


if __name__ == "__main__":
    command.launch(Config, run)
