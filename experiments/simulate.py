"""Simulate the cloud's queue under a flood of forced offloads, or replay a log of your own.

GateDrain's Sybil flood:  offgate simulate --policy=none,be_g,deadline
Your own log:             offgate simulate --policy=deadline --trace=log.csv
"""

import dataclasses

from experiments import cloud, command
from experiments.cloud.log_flags import LogConfig
from experiments.cloud.service_times import service_notes
from experiments.common.tables import Column, table
from experiments.storage.results import Result


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(LogConfig, cloud.RatesConfig, cloud.FloodConfig, command.Config):
    """Flags of offgate simulate."""


@command.command
def run(config: Config) -> Result:
    """Simulates the flood or replays --trace, and returns a row of figures for each policy."""
    late = f"Benign over {config.latency_limit_ms:g} ms"
    if config.trace is None:
        for field in dataclasses.fields(LogConfig):
            if getattr(config, field.name) != field.default:
                raise ValueError(f"--{field.name} describes a log; name one as --trace")
        rows = cloud.flood_rows(config, config, config.seed)
        result = Result(rows, [*service_notes(config.service_times, config.service_ms)])
        missed = Column(late, "missed_requests_benign", ".1%")
        heading = (
            f"Offered load is {rows[0]['utilisation']:.0%} of the cloud's capacity. "
            f"Means over {config.seeds} runs of {config.duration_s:,.10g} s:"
        )
    else:
        from experiments.cloud.replay import replay  # pandas and pyarrow are slow to import.

        service = cloud.Service(config, config.seed)
        result = replay(service, service.policies(config), config, config.transmit_mj)
        rows, missed = result.rows, Column(late, "missed_offloads_benign", ".1%")
        heading = f"{rows[0]['offloads']:,.0f} offloads; requests.csv is under {rows[0]['policy']}."
    result.summary[:0] = [heading, table(rows, *cloud.COLUMNS, missed)]
    return result


if __name__ == "__main__":
    command.launch(Config, run)
