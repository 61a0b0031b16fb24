"""Simulate the cloud's queue under a flood of forced offloads, or replay a log of your own.

GateDrain's Sybil flood:  offgate simulate --policy=none,be_g,deadline
Your own log:             offgate simulate --policy=deadline --trace=log.csv
"""

import dataclasses

from experiments import cloud, command
from experiments.cloud.log_flags import LogConfig
from experiments.cloud.settling import growth_notes
from experiments.common.tables import Column, table
from experiments.storage.results import Result

# Each is shown if some row has a figure under the key beside it.
_WHEN_PRESENT = (
    ("sent_newcomer", Column("Refused established", "refused_established", ".1%")),
    ("sent_newcomer", Column("Refused newcomers", "refused_newcomer", ".1%")),
    ("rationed_benign", Column("Benign rationed", "rationed_benign", ".1%")),
    ("rationed_attacker", Column("Amplification", "amplification", ".2f")),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(LogConfig, cloud.RatesConfig, cloud.FloodConfig, command.Config):
    """Flags of offgate simulate."""


@command.command
def run(config: Config) -> Result:
    """Simulates the flood or replays --trace, and returns a row of figures for each policy."""
    late = f"Benign over {config.latency_limit_ms:g} ms"
    service = cloud.Service(config, config.seed)
    if config.trace is None:
        for field in dataclasses.fields(LogConfig):
            if getattr(config, field.name) != field.default:
                raise ValueError(f"--{field.name} describes a log; name one as --trace")
        rows = cloud.flood_rows(config, config, config.seed)
        result = Result(rows, [*service.notes, *growth_notes(rows)])
        missed = Column(late, "missed_requests_benign", ".1%")
        heading = (
            f"Offered load is {rows[0]['utilisation']:.0%} of the cloud's capacity. "
            f"Means over {config.seeds} runs of {config.duration_s:,.10g} s:"
        )
    else:
        from experiments.cloud.replay import replay  # pandas and pyarrow are slow to import.

        result = replay(service, config, config, config.transmit_mj)
        rows, missed = result.rows, Column(late, "missed_offloads_benign", ".1%")
        heading = f"{rows[0]['offloads']:,.0f} offloads; requests.csv is under {rows[0]['policy']}."
    shown = [column for key, column in _WHEN_PRESENT if any(row.get(key) for row in rows)]
    result.summary[:0] = [heading, table(rows, *cloud.COLUMNS, missed, *shown)]
    return result


if __name__ == "__main__":
    command.launch(Config, run)
