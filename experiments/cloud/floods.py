"""The rows of `offgate simulate` under a flood, for one set of flags or for many at once."""

from collections.abc import Sequence
from typing import NamedTuple

import queueing
from experiments.cloud.figures import compare, samples_of
from experiments.cloud.flags import FloodConfig, RatesConfig
from experiments.cloud.service import Service, key_of
from experiments.common import terminal
from experiments.common.rows import Row, row

_USUAL_SIZES = (2**17, 2**19)  # Arrivals in a run. The first holds the paper's.
_CHEAP_PADDING = 8_000_000  # Arrivals drawn in vain: a thirtieth of a compilation.


class FloodCases(NamedTuple):
    """One flood's cases for the simulator, one for each policy."""

    cases: dict[str, queueing.Case]  # By policy.
    shared: Row  # Figures that need no simulation.

    @staticmethod
    def of(config: FloodConfig, rates: RatesConfig, seed: int) -> "FloodCases":
        """From the flags, which it checks."""
        service = Service(config, seed)
        policies = service.policies(config, service.earning(rates.benign_offload))
        scenario = service.flood(config, rates)
        queueing.sizes(scenario)  # Refuses what is past a limit.
        cases = {name: service.case(policy, scenario, rates) for name, policy in policies.items()}
        return FloodCases(cases, row(utilisation=service.utilisation(scenario)))

    def with_seed(self, seed: int) -> "FloodCases":
        cases = {name: case._replace(key=key_of(seed)) for name, case in self.cases.items()}
        return FloodCases(cases, self.shared)


def flood_rows(config: FloodConfig, rates: RatesConfig, seed: int) -> list[Row]:
    """Simulates the flood that the flags describe, and returns a row for each policy."""
    flood = FloodCases.of(config, rates, seed)
    samples = {
        name: samples_of([case], reusable_programs([case]))[0]
        for name, case in terminal.track(list(flood.cases.items()), "Simulating")
    }
    return compare(samples, **flood.shared)


def reusable_programs(cases: Sequence[queueing.Case]) -> list[queueing.Program]:
    """`queueing.programs`, padded to a usual size if that is cheap, so later commands share it."""
    exact = queueing.programs(cases)
    for size in _USUAL_SIZES:
        spare = [
            (size - each.arrivals) * case.seeds for each, case in zip(exact, cases, strict=True)
        ]
        if min(spare, default=0) >= 0 and sum(spare) <= _CHEAP_PADDING:
            return queueing.programs(cases, (size, 0))
    return exact


def rows_of_floods(
    floods: Sequence[FloodCases], programs: Sequence[queueing.Program], cores: int | None
) -> list[list[Row]]:
    """`flood_rows` for each, in one batch. `programs` has an entry for each of their cases."""
    samples = iter(samples_of([c for each in floods for c in each.cases.values()], programs, cores))
    return [compare({name: next(samples) for name in each.cases}, **each.shared) for each in floods]
