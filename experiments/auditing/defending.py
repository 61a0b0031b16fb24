"""An audit's work on the queue: what to deploy, how each defence fares, and the user's limits."""

import dataclasses
from typing import NamedTuple

import numpy as np

from experiments import cloud, joint
from experiments.auditing.evidence import Evidence
from experiments.auditing.flags import Config
from experiments.cloud.candidates import own_candidates
from experiments.cloud.figures import compare
from experiments.cloud.matchups import NO_ATTACK, DeviceRates, TrialResult
from experiments.cloud.plans import plan_file
from experiments.cloud.search import Assessment, Limits
from experiments.cloud.trials import QueueTrials
from experiments.common import terminal
from experiments.common.rows import Row, row


class Limit(NamedTuple):
    """One of the user's limits, beside the worst value that any attacker, or none, brings about."""

    flag: str
    figure: str
    limit: float
    value: float

    @property
    def broken(self) -> bool:
        return self.value > self.limit


class Defended(NamedTuple):
    """What the joint study found on the test images."""

    queue: QueueTrials
    choice: joint.Choice
    deployed: str  # The name under which today's defence is among the standings.
    standings: joint.Standings
    saturation: joint.Saturation
    limits: list[Limit]
    curves: dict[str, list[TrialResult]]  # By flood, for the deployed and the recommended defence.
    by_prior_traffic: list[TrialResult]  # For the recommended one.

    def assessment(self, defence: str) -> Assessment:
        """How a defence fares against any flood."""
        assessment = self.standings[defence]["aware"].assessment
        assert assessment
        return assessment


def check_queue(config: Config) -> None:
    """Refuses a mistake in the flags of the queue, before any long work."""
    Limits.of(1, config.max_refused)
    own_candidates(config.own_policy)
    queue = _queue_of(config, config.offload_rate, send_mj=0.0, lowest_tier=False)
    queue.service.policies(config)
    queue.service.policy(config.deployed_policy, config)


def _queue_of(
    config: Config, benign_offload: float, send_mj: float, lowest_tier: bool
) -> QueueTrials:
    """The service and the attackers that the flags describe."""
    flags = QueueTrials.flags_in(config)
    queue = QueueTrials(flags, config.seed, benign_offload, send_mj, lowest_tier)
    queue.check()
    return queue


def defend(config: Config, evidence: Evidence, send_mj: float) -> Defended:
    """Chooses defences on held-out inputs, and faces them and today's with every attacker."""
    rates, held_out = evidence.rates, evidence.held_out
    if not (held_out["none"]["none"].sent and rates["none"]["none"].sent):
        raise ValueError(
            "the gate offloads no clean input, so there is no cloud to audit; check --threshold"
        )
    queue = _queue_of(config, held_out["none"]["none"].sent, send_mj, evidence.images is not None)
    terminal.say(f"{'[5/6] ' * bool(evidence.images)}Choosing a defence")
    choice = joint.choose(queue, held_out, config.max_p99_ms, config.max_refused, config.own_policy)
    defences, deployed = choice.defences, "none"
    if config.deployed_policy != "none" or config.ration is not None:
        deployed = "deployed"
        defences = defences | {deployed: config.defence(config.deployed_policy)}
    terminal.say(f"{'[6/6] ' * bool(evidence.images)}Facing every defence with every attacker")
    standings = joint.contest(queue, rates, defences, choice.limits)
    shown = (deployed, choice.recommended)
    return Defended(
        queue,
        choice,
        deployed,
        standings,
        joint.saturation(queue, rates),
        _limits(config, choice.limits, standings[deployed]),
        {n: joint.by_flood(queue.sketch, rates, defences[n]) for n in shown},
        joint.by_prior_traffic(queue.sketch, rates, defences[choice.recommended]),
    )


def defence_rows(config: Config, evidence: Evidence, defended: Defended) -> dict[str, list[Row]]:
    """The rows of every stage from `choice` to `simulate`."""
    recommended = {"defence": defended.choice.recommended}
    return {
        "choice": [each | {"deployed": defended.deployed} for each in defended.choice.rows],
        "saturation": [row(defended.saturation._asdict())],
        "limit": [row(each._asdict(), broken=each.broken) for each in defended.limits],
        "screen": joint.screen_rows(evidence.rates),
        "joint": joint.standing_rows(defended.standings),
        "curve": [
            {"defence": name} | trial.row
            for name, trials in defended.curves.items()
            for trial in trials
        ],
        "prior": [recommended | trial.row for trial in defended.by_prior_traffic],
        "simulate": _policy_rows(config, evidence, defended.queue.sketch),
    }


def recommended_plan(config: Config, evidence: Evidence, defended: Defended) -> bytes:
    """plan.toml for the recommended defence, with the gate that was audited."""
    choice, gate = defended.choice, evidence.gate
    stack, outcome = choice.defences[choice.recommended], defended.assessment(choice.recommended)
    return plan_file(
        defended.queue,
        stack.admission,
        stack.ration,
        outcome,
        choice.limits,
        gate={"gate": config.gate, "threshold": gate.threshold, "temperature": gate.temperature},
        screen=stack.screen,
    )


def traffic_row(queue: QueueTrials) -> Row:
    """What the flags leave to the service's defaults."""
    threat = queue.threat
    return row(
        service_ms=queue.service.mean_service_ms,
        service_measured=queue.config.service_times is not None,
        capacity=queue.service.capacity,
        attack_start_s=threat.history_s,
        attacker_cap_per_s=threat.cap_per_s,
        attacker_prior_per_s=threat.prior_per_s,
        attackers=len(threat.strategies()),
        hostile_share=queue.hostile_share,
    )


def _policy_rows(config: Config, evidence: Evidence, queue: QueueTrials) -> list[Row]:
    """Simulates each of --policy with the flags' settings, without and with the flags' attacker."""
    policies = queue.service.policies(dataclasses.replace(config, policy=f"none,{config.policy}"))
    benign, attack, hostile = evidence.rates["none"]["none"], "aware_selection", DeviceRates(1.0)
    if evidence.images:
        attack, hostile = "gate_pgd", DeviceRates(evidence.images.passages["gate_pgd"].offloaded)
    rows = []
    for name, sent, strategy in (
        ("none", benign, NO_ATTACK),
        (attack, hostile, queue.threat.nominal),
    ):
        runs = queue.simulate([config.defence(n).against(benign, sent, strategy) for n in policies])
        # A run that had to be longer has fewer seeds, and the comparison pairs them.
        seeds = min(np.size(each.samples.get("offloads", [])) for each in runs)
        samples = [{key: x[:seeds] for key, x in each.samples.items()} for each in runs]
        # Where next to nothing is offloaded there are no samples, and these figures stay None.
        blank = {"attack": name} | {column.key: None for column in cloud.COLUMNS}
        compared = compare(dict(zip(policies, samples, strict=True)))
        rows += [blank | each | run.trial.row for each, run in zip(compared, runs, strict=True)]
    return rows


def _limits(config: Config, limits: Limits, deployed: dict[str, joint.Standing]) -> list[Limit]:
    """A limit on latency brings those on refusals with it."""
    found, assessment = [], deployed["aware"].assessment
    assert assessment
    for figure, limit, value in zip(Limits._fields, limits, assessment.harms, strict=True):
        flag = "max_p99_ms" if figure == "p99_benign_ms" else "max_refused"
        if config.max_p99_ms is not None or getattr(config, flag) is not None:
            found.append(Limit(flag, figure, limit, value))
    if config.max_offload is not None:
        # Nearly all requests of a large flood are the attacker's, so this is of the flags' traffic.
        shares = (each.trial.load.offload_share for n, each in deployed.items() if n != "aware")
        found.append(Limit("max_offload", "offload_share", config.max_offload, max(shares)))
    return found
