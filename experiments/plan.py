"""Find admission settings that hold benign p99 latency and refusals under limits, in any flood.

Example: offgate plan --p99_ms=87    (about 15 s on two cores)
"""

import dataclasses

from experiments import cloud, command
from experiments.cloud.candidates import candidates
from experiments.cloud.matchups import Candidate, DeviceRates, Matchup, TrialResult, rounded
from experiments.cloud.plans import FILE_NAME, plan_file
from experiments.cloud.search import Assessment, DefenceSearch, Limits, assess, fewest_refusals
from experiments.cloud.trials import QueueTrials
from experiments.common import terminal
from experiments.common.checks import check_range
from experiments.common.flags import flag
from experiments.common.rows import Row, row
from experiments.common.tables import Column, Table, table, text
from experiments.storage.results import Result

_MOST_CONFIRMATIONS = 6
_COLUMNS = (
    Column("Policy", "policy"),
    Column("Attackers met", "attackers"),
    Column("Benign p99, ms", "p99_benign_ms", ",.1f"),
    Column("Trusted refused", "refused_trusted", ".1%"),
    Column("Established refused", "refused_established", ".1%"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(cloud.RatesConfig, cloud.SearchConfig, command.Config):
    """Flags of offgate plan."""

    p99_ms: float = flag(dataclasses.MISSING, 0.001, 1e9, traced=True)
    """The target for the p99 latency of benign users' served offloads."""


@command.command
def run(config: Config) -> Result:
    """Searches for the admission settings that keep the limits and refuse the fewest offloads.

    There is a row for each setting that was tried, with the worst figures that it had. At most one
    is `recommended`. plan.toml has that one, or else the nearest.
    """
    from experiments.reports import queue_plots  # Matplotlib is slow to import.

    check_range("--seeds", config.seeds, 2)
    limits = Limits.of(config.p99_ms, config.max_refused)
    flags = QueueTrials.flags_in(config)
    queue = QueueTrials(flags, config.seed, config.benign_offload, config.transmit_mj)
    queue.check()
    options = candidates(queue.threat, config.p99_ms, config.own_policy)
    accuracies = (config.local_accuracy, config.cloud_accuracy, config.fallback_accuracy)
    rates = (
        DeviceRates(config.benign_offload, 0, 0, 0, *accuracies),
        DeviceRates(config.attacker_offload),
    )
    strategies = queue.threat.strategies()
    matchups = [[Matchup(each, config.ration, *rates, s) for s in strategies] for each in options]
    terminal.say(f"Trying {len(options)} settings against up to {len(strategies)} attackers")
    search = DefenceSearch(
        queue, matchups, limits, lambda n, worst: fewest_refusals(options[n], worst)
    )

    confirmed: list[tuple[int, Assessment]] = []
    while len(confirmed) < _MOST_CONFIRMATIONS and (best := search.next_best()) is not None:
        is_hopeless = limits.excess(search.worst(best)) > 0
        if is_hopeless and confirmed:
            break
        terminal.say(f"Confirming {' '.join(options[best].arguments)} on fresh seeds")
        confirmed.append((best, assess(queue, matchups[best], limits)))
        if confirmed[-1][1].holds or is_hopeless:
            break
    number, outcome = confirmed[-1] if confirmed[-1][1].holds else confirmed[0]

    def searched(n: int) -> Row:
        worst = search.worst(n)
        meets = False if limits.excess(worst) else search.has_met_all(n) or None
        return _row("search", options[n], worst, len(search.trials[n]), meets)

    finals = [
        _row("confirm", options[n], each.worst, len(strategies), each.holds)
        | {"recommended": each.holds, "holds_up_to_per_s": each.holds_up_to_per_s}
        for n, each in confirmed[::-1]
    ]
    tried = list(map(searched, sorted(range(len(options)), key=search.rank)))
    plot = queue_plots.trade_off(tried, finals[0] if outcome.holds else None, config.p99_ms)
    best_of_each: dict[str, Row] = {}
    for each in (*finals[: outcome.holds], *tried):
        best_of_each.setdefault(each["policy"], each)
    summary: list[str | Table] = [
        *queue.service.notes,
        "Each policy at its best setting, and the worst that it met before it fell behind:",
        table(best_of_each.values(), *_COLUMNS),
        *_advice(queue, options[number], outcome, limits),
    ]
    plan = plan_file(queue, options[number], config.ration, outcome, limits)
    return Result(finals + tried, summary, {"plan.svg": plot, FILE_NAME: plan})


def _row(phase: str, option: Candidate, worst: TrialResult, met: int, meets: bool | None) -> Row:
    return row(
        {"phase": phase},
        option.flags,
        worst.row,
        flags=" ".join(option.arguments),
        attackers=met,
        meets_target=meets,
        worst_refused_benign=worst.refused_benign,
        recommended=False,
    )


def _advice(
    queue: QueueTrials, option: Candidate, outcome: Assessment, limits: Limits
) -> list[str]:
    threat, flags, worst = queue.threat, " ".join(option.arguments), outcome.worst
    aim = (
        f"a p99 of {limits.p99_benign_ms:,g} ms, with at most {limits.refused_trusted:.1%} of "
        f"trusted and {limits.refused_established:.1%} of established users' offloads refused"
    )
    flood = f"floods of up to {rounded(outcome.holds_up_to_per_s):,g} requests a second"
    if outcome.breaker is None:
        users = f"For {queue.service.benign_users:,} benign users"
        lines = [
            f"Deploy {flags}",
            f"{FILE_NAME} holds it, for offgate serve, drill and export.",
            f"{users} it meets {aim}, under {flood} from any number of identities.",
        ]
    else:
        reach = f"It holds under {flood}, and fails" if outcome.holds_up_to_per_s else "It fails"
        lines = [
            f"No setting meets {aim}. The nearest is {flags}",
            f"{reach} {outcome.breaker.words}.",
        ]
    mean, half_width = worst.figures
    margin_ms = text(half_width and half_width.p99_benign_ms, ".1f")
    latency = f"is {text(mean.p99_benign_ms, ',.1f')} ± {margin_ms} ms"
    refused = (mean.refused_trusted, mean.refused_established)
    return [
        *lines,
        f"On fresh seeds, the worst benign p99 {latency if worst.settled else 'does not settle'}. "
        "At most {} of trusted and {} of established users' offloads are refused.".format(
            *(text(share, ".1%") for share in refused)
        ),
        f"The attacker sent up to {threat.prior_per_s:,g} requests a second in the "
        f"{threat.history_s:,g} s before its flood. A user who first comes during a flood "
        "fares no better than it.",
    ]


if __name__ == "__main__":
    command.launch(Config, run)
