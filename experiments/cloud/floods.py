"""The rows of `offgate simulate` under a flood, for one set of flags or for many at once."""

from collections.abc import Sequence
from typing import NamedTuple

import queueing
from experiments.cloud.figures import compare, samples_of
from experiments.cloud.flags import FloodConfig, RatesConfig
from experiments.cloud.service import Service, key_of
from experiments.common import terminal
from experiments.common.rows import Row, row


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
    cases = terminal.track(list(flood.cases.items()), "Simulating")
    return compare({name: samples_of([case])[0] for name, case in cases}, **flood.shared)


def rows_of_floods(
    floods: Sequence[FloodCases], programs: Sequence[queueing.Program], cores: int | None
) -> list[list[Row]]:
    """`flood_rows` for each, in one batch. `programs` has an entry for each of their cases."""
    samples = iter(samples_of([c for each in floods for c in each.cases.values()], programs, cores))
    return [compare({name: next(samples) for name in each.cases}, **each.shared) for each in floods]
