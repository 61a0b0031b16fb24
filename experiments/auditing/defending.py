"""An audit's joint study: what to deploy, how each defence fares, and the user's limits."""

import dataclasses
from typing import NamedTuple

import attacks
from experiments import cloud, joint
from experiments.auditing.flags import DefenceConfig
from experiments.auditing.screening import Screening
from experiments.auditing.setup import Setup
from experiments.cloud.figures import compare
from experiments.common.rows import Row, row


class Limit(NamedTuple):
    """One of the user's limits, beside the worst value that any attacker, or none, brings about."""

    flag: str
    limit: float
    value: float

    @property
    def broken(self) -> bool:
        return self.value > self.limit


class Defended(NamedTuple):
    """What the joint study found on the test images."""

    choice: joint.Choice
    deployed: str  # The name under which today's policy is among the standings.
    rates: joint.RatesByAttack
    standings: joint.Standings
    saturation: joint.Saturation
    limits: list[Limit]
    curves: dict[str, list[joint.TrialResult]]  # Of the deployed and the recommended defence.


def choose(setup: Setup, screened: Screening) -> joint.Choice:
    """Chooses the defence and its settings, on validation images."""
    config = setup.config
    images = setup.cascade.dataset.validation.sample(config.test_images, config.seed).images
    trials = joint.ScreenTrials(_device(setup, screened), images, config.seed)
    return joint.choose(setup.queue, trials.rates_for_choosing(), config.max_p99_ms)


def defend(setup: Setup, screened: Screening, choice: joint.Choice) -> Defended:
    """Faces the chosen defences, and the deployed one, with every attacker on the test images."""
    config, queue = setup.config, setup.queue
    trials = joint.ScreenTrials(_device(setup, screened), setup.test.images, config.seed)
    rates = trials.rates(setup.labels, setup.pgd, setup.joint_images)
    defences, deployed = choice.defences, "none"
    if config.deployed_policy != "none":
        deployed = "deployed"
        defences = defences | {deployed: config.defence(config.deployed_policy)}
    standings = joint.contest(queue, rates, defences)
    return Defended(
        choice,
        deployed,
        rates,
        standings,
        joint.saturation(queue, rates),
        _limits(config, [each.trial for each in standings[deployed].values()]),
        joint.curves(queue, rates, {n: defences[n] for n in (deployed, choice.recommended)}),
    )


def defence_rows(defended: Defended) -> dict[str, list[Row]]:
    """The rows of the stages `choice`, `saturation`, `limit`, `screen`, `joint` and `curve`."""
    return {
        "choice": [each | {"deployed": defended.deployed} for each in defended.choice.rows],
        "saturation": [row(defended.saturation._asdict())],
        "limit": [row(each._asdict(), broken=each.broken) for each in defended.limits],
        "screen": joint.screen_rows(defended.rates),
        "joint": joint.standing_rows(defended.standings),
        "curve": [
            {"defence": name} | trial.row
            for name, trials in defended.curves.items()
            for trial in trials
        ],
    }


def policy_rows(setup: Setup, screened: Screening, defended: Defended) -> list[Row]:
    """Simulates each of --policy with the flags' settings, without and with the gate attack."""
    config, queue, benign = setup.config, setup.queue, defended.rates["none"]["none"]
    policies = queue.service.policies(dataclasses.replace(config, policy=f"none,{config.policy}"))
    hostile = joint.DeviceRates(sent=float(screened.offloaded("gate_pgd").mean()))
    matchups = {
        "none": joint.Matchup.calm(joint.DefenceStack(), benign),
        "gate_pgd": joint.Matchup(joint.DefenceStack(), benign, hostile, queue.nominal),
    }
    rows = []
    for attack, matchup in matchups.items():
        runs = queue.simulate([matchup._replace(defence=config.defence(name)) for name in policies])
        by_policy = {name: samples for name, (_, samples) in zip(policies, runs, strict=True)}
        # Where next to nothing is offloaded there are no samples, and these figures stay None.
        blank = {"attack": attack} | {column.key: None for column in cloud.COLUMNS}
        traffic = row(matchup.strategy._asdict(), runs[0][0]._asdict())
        rows += [blank | each for each in compare(by_policy, **traffic)]
    return rows


def _device(setup: Setup, screened: Screening) -> joint.Device:
    return joint.Device(
        setup.cascade.edge.model,
        setup.gate,
        setup.cascade.cloud,
        attacks.DEFENCES[setup.config.preprocessing],
        screened.detector,
        setup.accelerator.layer_pj,
    )


def _limits(config: DefenceConfig, deployed: list[joint.TrialResult]) -> list[Limit]:
    worst = (
        ("max_p99_ms", config.max_p99_ms, max(each.benign_p99_ms for each in deployed)),
        ("max_offload", config.max_offload, max(each.load.offload_share for each in deployed)),
    )
    return [Limit(flag, limit, value) for flag, limit, value in worst if limit is not None]
