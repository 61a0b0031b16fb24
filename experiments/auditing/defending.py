"""An audit's joint study: what to deploy, how each defence fares, and the user's limits."""

import dataclasses

import numpy as np

import attacks
from experiments import cloud, joint
from experiments.cloud.candidates import Candidate
from experiments.cloud.figures import compare
from experiments.common.checks import bounded, check_choice
from experiments.common.rows import Row, row

_REQUESTS_IN_A_RUN = 25_000
_SHORTEST_S, _SHORTEST_WITH_AUTOSCALING_S, _LONGEST_S = 60, 600, 30_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefenceConfig(cloud.FloodConfig):
    duration_s: float | None = bounded(None, 0.001, 1e9)  # type: ignore[assignment]
    """Simulated length of a run. By default that of 25,000 requests, and at least a minute."""
    preprocessing: str = "jpeg_75"
    """The one to try: jpeg_90, _75 or _50, bits_7, _6 or _5, noise_0.5, _1 or _2, median,
    resize_pad or squeeze."""
    deployed_policy: str = "none"
    """The admission policy that you run today, named as in --policy and set by the same flags."""
    max_p99_ms: float | None = bounded(None, 0.001, 1e9)
    """Exit with status 3 if an attacker can push benign p99 latency over this, as deployed."""
    max_offload: float | None = bounded(None, 0, 1)
    """The same for the share of all requests, the attackers' included, that go to the cloud."""

    @property
    def run_s(self) -> float:
        """--duration_s, or its default."""
        requests_per_s = self.principals * self.requests_per_s + (self.attacker_requests_per_s or 0)
        shortest = _SHORTEST_WITH_AUTOSCALING_S if self.max_servers else _SHORTEST_S
        usual_s = round(np.clip(_REQUESTS_IN_A_RUN / requests_per_s, shortest, _LONGEST_S))
        return float(self.duration_s or usual_s + (self.warmup_s or 0))

    def defence(self, policy: str) -> joint.DefenceStack:
        """`policy` alone, with the flags' settings."""
        names = [field.name for field in dataclasses.fields(cloud.PolicyConfig)]
        settings = {name: getattr(self, name) for name in names if name != "policy"}
        return joint.DefenceStack("none", Candidate(policy, settings))


def check(config: DefenceConfig) -> None:
    check_choice("--preprocessing", config.preprocessing, attacks.DEFENCES)
    if round(config.principals * config.attacker_fraction) == config.principals:
        raise ValueError("--attacker_fraction leaves no benign user to measure")
    service = joint.QueueTrials(config, seed=0, send_mj=0.0).service
    service.policies(config)
    service.policy(config.deployed_policy, config)


def defence_rows(
    config: DefenceConfig,
    queue: joint.QueueTrials,
    outcomes: joint.RatesByAttack,
    choice: joint.Choice,
) -> dict[str, list[Row]]:
    """By stage."""
    defences, deployed = dict(choice.defences), "none"
    if config.deployed_policy != "none":
        deployed = "deployed"
        defences[deployed] = config.defence(config.deployed_policy)
    contest = joint.contest(queue, outcomes, defences)
    today = [each for each in contest if each["defence"] == deployed]
    drawn = {name: defences[name] for name in (deployed, choice.recommended)}
    return {
        "choice": [each | {"deployed": deployed} for each in choice.rows],
        "saturation": [joint.saturation(queue, outcomes)],
        "limit": _limit_rows(config, today),
        "screen": joint.screen_rows(outcomes),
        "joint": contest,
        "curve": joint.curves(queue, outcomes, drawn),
    }


def policy_rows(
    config: DefenceConfig,
    queue: joint.QueueTrials,
    benign: joint.DeviceRates,
    attacked_offload: float,
) -> list[Row]:
    """Each of --policy with the flags' settings, without and with the gate attack."""
    policies = queue.service.policies(dataclasses.replace(config, policy=f"none,{config.policy}"))
    matches = {
        "none": joint.Matchup.calm(joint.DefenceStack(), benign),
        "gate_pgd": joint.Matchup(
            joint.DefenceStack(), benign, joint.DeviceRates(attacked_offload), queue.nominal
        ),
    }
    rows = []
    for attack, match in matches.items():
        runs = queue.simulate([match._replace(defence=config.defence(name)) for name in policies])
        by_policy = {name: samples for name, (_, samples) in zip(policies, runs, strict=True)}
        # Where next to nothing is offloaded there are no samples, and these figures stay None.
        blank = {"attack": attack} | {column.key: None for column in cloud.COLUMNS}
        rows += [blank | each for each in compare(by_policy, **runs[0][0])]
    return rows


def _limit_rows(config: DefenceConfig, deployed: list[Row]) -> list[Row]:
    """Each is judged on the worst of all attackers, and of none."""
    figures = {
        "max_p99_ms": max(map(joint.slowness, deployed)),
        "max_offload": max(each["offload_share"] for each in deployed),
    }
    return [
        row(flag=flag, limit=limit, value=value, broken=value > limit)
        for flag, value in figures.items()
        if (limit := getattr(config, flag)) is not None
    ]
