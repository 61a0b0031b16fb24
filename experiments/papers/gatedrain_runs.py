"""Runs of the queue in GateDrain's setting, and the columns of its tables."""

import dataclasses
import functools
from typing import Any

from experiments import cloud
from experiments.reports.tables import Column
from experiments.storage.results import Row

P99_TRUSTED = Column("Trusted p99, ms", "p99_trusted_ms", ",.0f")
P99_ANONYMOUS = Column("Anonymous p99, ms", "p99_anonymous_ms", ",.0f")
P99_BENIGN = Column("Benign p99, ms", "p99_benign_ms", ",.0f")
REFUSED_TRUSTED = Column("Trusted refused", "refused_trusted", ".2%")
REFUSED_ANONYMOUS = Column("Anonymous refused", "refused_anonymous", ".1%")
REFUSED_BENIGN = Column("Benign refused", "refused_benign", ".1%")
ATTACKER_SHARE = Column("Attacker share", "attacker_share", ".1%")
ACCURACY = Column("Modelled accuracy", "accuracy_benign", ".1%")
POLICY = Column("Policy", "policy")
SHORT_RUNS = {"seeds": 8, "duration_s": 800.0, "warmup_s": 100.0}  # For the paper's side studies.


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Setting(cloud.RatesConfig, cloud.FloodConfig):
    policy: str = "none"


class Runs:
    """Each method takes flags of `offgate simulate`. A setting is simulated once."""

    def __init__(self, seed: int) -> None:
        self._simulated = functools.cache(functools.partial(_simulate, seed))

    def samples(self, **flags: Any) -> cloud.Samples:
        return self._simulated(_Setting(**flags))[0]

    def row(self, **flags: Any) -> Row:
        samples, utilisation = self._simulated(_Setting(**flags))
        return flags | {"utilisation": utilisation} | cloud.estimates(samples)

    def amplification(self, **flags: Any) -> Row:
        """The attacked row, with benign p99 without the attack and the paired ratio of the two."""
        attacked = self.samples(**flags)["p99_benign_ms"]
        clean = self.samples(**flags | {"attacker_fraction": 0.0})["p99_benign_ms"]
        return self.row(**flags) | cloud.estimates(
            {"clean_p99_ms": clean, "ratio": attacked / clean}
        )


def _simulate(seed: int, setting: _Setting) -> tuple[cloud.Samples, float]:
    service = cloud.Service(setting, seed)
    scenario = service.flood(setting, setting)
    policy = service.policy(setting.policy, setting)
    return service.samples(policy, scenario, setting), service.utilisation(scenario)
