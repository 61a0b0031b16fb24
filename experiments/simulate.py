"""Simulate the cloud's queue under a flood of forced offloads, or replay a log of your own.

GateDrain's Sybil flood:  offgate simulate --policy=none,be_g,deadline
Your own log:             offgate simulate --policy=deadline --trace=log.csv
"""

import dataclasses
from pathlib import Path

from experiments import cloud, command
from experiments.cloud.replay import replay
from experiments.common.tables import Column, table
from experiments.storage.results import Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(cloud.RatesConfig, cloud.FloodConfig, command.Config):
    """Flags of offgate simulate."""

    trace: Path | None = None
    """A CSV log to replay instead: time_s, source, tier and, optionally, service_ms."""


@command.command
def run(config: Config) -> Result:
    """Simulates the flood or replays --trace, and returns a row of figures for each policy."""
    files: dict[str, bytes] = {}
    late = f"Benign over {config.latency_limit_ms:g} ms"
    if config.trace is None:
        rows = cloud.flood_rows(config, config, config.seed)
        missed = Column(late, "missed_requests_benign", ".1%")
        heading = (
            f"Offered load is {rows[0]['utilisation']:.0%} of the cloud's capacity. "
            f"Means over {config.seeds} runs of {config.duration_s:,.10g} s:"
        )
    else:
        service = cloud.Service(config, config.seed)
        rows, files = replay(
            service, service.policies(config), Path(config.trace), config.transmit_mj
        )
        missed = Column(late, "missed_offloads_benign", ".1%")
        heading = f"{rows[0]['offloads']:,.0f} offloads; requests.csv is under {rows[0]['policy']}."
    return Result(rows, [heading, table(rows, *cloud.COLUMNS, missed)], files)


if __name__ == "__main__":
    command.launch(Config, run)
