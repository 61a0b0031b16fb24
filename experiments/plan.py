"""Find admission settings that hold benign p99 latency under a target, whatever the attacker does.

Example: offgate plan --p99_ms=87    (about 40 s on two cores)
"""

import dataclasses
import math

from experiments import cloud, command
from experiments.cloud.candidates import candidates, strategies
from experiments.cloud.planning import Assessment, Planner
from experiments.common import terminal
from experiments.common.checks import check_range
from experiments.common.flags import flag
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

    p99_ms: float = flag(dataclasses.MISSING, 0.001, 1e9, traced=True)
    """The target for the p99 latency of benign users' served offloads."""


@command.command
def run(config: Config) -> Result:
    """Searches for the admission settings that meet --p99_ms and refuse the fewest benign offloads.

    There is a row for each setting that was tried. At most one is `recommended`.
    """
    from experiments.reports import queue_plots  # Matplotlib is slow to import.

    check_range("--seeds", config.seeds, 2)
    flood_per_s = config.attacker_requests_per_s
    if flood_per_s is None:
        flood_per_s = round(config.principals * config.attacker_fraction) * config.requests_per_s
    planner = Planner(config, config, strategies(flood_per_s), config.seed)
    options = candidates(planner.full, config, config.p99_ms)
    terminal.say(f"Trying {len(options)} settings against {len(planner.strategies)} attackers")
    searched = planner.search(options, config.p99_ms)
    confirmed = planner.confirm(searched, config.p99_ms)
    winner = confirmed[-1] if confirmed and confirmed[-1].meets_target else None
    rows = [each.row | {"recommended": each is winner} for each in [*confirmed[::-1], *searched]]
    plot = queue_plots.trade_off(rows[len(confirmed) :], winner and winner.row, config.p99_ms)
    return Result(rows, _summary(config, searched, winner), {"plan.svg": plot})


def _summary(
    config: Config, searched: list[Assessment], winner: Assessment | None
) -> list[str | Table]:
    if winner is None:
        fastest = sorted(searched, key=lambda each: each.figures.mean.p99_benign_ms or math.inf)
        failure = f"No setting meets a p99 of {config.p99_ms:g} ms. The nearest in the search were:"
        return [failure, table((each.row for each in fastest[:3]), *_COLUMNS)]
    best_of_each: dict[str, Assessment] = {}
    for each in searched:
        if each.meets_target:
            best_of_each.setdefault(each.candidate.policy, each)
    (identities, requests_per_s, duty), (mean, half_width) = winner.strategy, winner.figures
    return [
        "The best setting of each policy that met the target in the search:",
        table((each.row for each in best_of_each.values()), *_COLUMNS),
        f"Deploy {winner.flags}",
        f"The worst attacker found sends {requests_per_s:g} requests a second "
        f"from {identities:,} identities, at a duty of {duty:g}.",
        f"Against it, on {config.seeds} fresh seeds, benign p99 is {mean.p99_benign_ms:,.1f} "
        f"± {text(half_width and half_width.p99_benign_ms, '.1f')} ms, and "
        f"{text(mean.refused_trusted, '.1%')} of trusted and "
        f"{text(mean.refused_anonymous, '.1%')} of anonymous offloads are refused.",
    ]


if __name__ == "__main__":
    command.launch(Config, run)
