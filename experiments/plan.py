"""Find admission settings that hold benign p99 latency under a target, whatever the attacker does.

Example: offgate plan --p99_ms=87    (about 40 s on two cores)
"""

import dataclasses
import math

from experiments import cloud, command
from experiments.cloud.candidates import attackers, candidates
from experiments.cloud.planning import Planner
from experiments.common import terminal
from experiments.common.checks import check_range
from experiments.common.rows import Row
from experiments.common.tables import Column, Table, table, text
from experiments.storage.results import Result

_COLUMNS = (
    Column("Setting", "flags"),
    Column("Worst benign p99, ms", "p99_benign_ms", ",.1f"),
    Column("Most benign offloads refused", "worst_refused_benign", ".1%"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(cloud.RatesConfig, cloud.ServiceConfig, command.Config):
    """Flags of offgate plan. The attackers' rate is the most that they can send."""

    p99_ms: float
    """The target for the p99 latency of benign users' served offloads."""


@command.command
def run(config: Config) -> Result:
    from experiments.reports import queue_plots  # Matplotlib is slow to import.

    check_range("--p99_ms", config.p99_ms, 0.001, 1e9)
    check_range("--seeds", config.seeds, 2)
    flood_per_s = config.attacker_requests_per_s
    if flood_per_s is None:
        flood_per_s = round(config.principals * config.attacker_fraction) * config.requests_per_s
    planner = Planner(config, config, attackers(flood_per_s), config.seed)
    options = candidates(planner.full, config, config.p99_ms)
    terminal.say(f"Trying {len(options)} settings against {len(planner.attackers)} attackers")
    searched = planner.search(options, config.p99_ms)
    confirmed = planner.confirm(searched, config.p99_ms)
    winner = confirmed[-1] if confirmed and confirmed[-1]["meets_target"] else None
    rows = [each | {"recommended": each is winner} for each in [*confirmed[::-1], *searched]]
    plot = queue_plots.trade_off(searched, winner, config.p99_ms)
    return Result(rows, _summary(config, searched, winner), {"plan.svg": plot})


def _summary(config: Config, searched: list[Row], winner: Row | None) -> list[str | Table]:
    fastest_first = sorted(searched, key=lambda each: each["p99_benign_ms"] or math.inf)
    if winner is None:
        failure = f"No setting meets a p99 of {config.p99_ms:g} ms. The nearest in the search were:"
        return [failure, table(fastest_first[:3], *_COLUMNS)]
    best_of_each = {each["policy"]: each for each in reversed(searched) if each["meets_target"]}
    return [
        "The best setting of each policy that met the target in the search:",
        table(sorted(best_of_each.values(), key=searched.index), *_COLUMNS),
        f"Deploy {winner['flags']}",
        f"The worst attacker found sends {winner['attacker_requests_per_s']:g} requests a second "
        f"from {winner['attacker_identities']:,} identities, at a duty of {winner['duty']:g}.",
        f"Against it, on {config.seeds} fresh seeds, benign p99 is {winner['p99_benign_ms']:,.1f} "
        f"± {text(winner['p99_benign_ms_ci95'], '.1f')} ms, and "
        f"{text(winner['refused_trusted'], '.1%')} of trusted and "
        f"{text(winner['refused_anonymous'], '.1%')} of anonymous offloads are refused.",
    ]


if __name__ == "__main__":
    command.launch(Config, run)
