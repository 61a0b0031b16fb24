"""GateDrain on admission control, with our deadline policy beside its policies."""

from functools import partial

import queueing
from experiments import cloud
from experiments.common.section import Section, beside_the_paper, published
from experiments.common.tables import Column
from experiments.papers.gatedrain.runs import (
    ACCURACY,
    ATTACKER_SHARE,
    P99_ANONYMOUS,
    P99_BENIGN,
    P99_TRUSTED,
    POLICY,
    REFUSED_ANONYMOUS,
    REFUSED_TRUSTED,
    SHORT_RUNS,
    Runs,
)
from experiments.reports.queue_plots import curves, latency_by_policy
from experiments.sweeps import grid

_LATENCIES = (P99_TRUSTED, P99_ANONYMOUS, P99_BENIGN)
# The paper's floods begin with its runs, which leaves nothing to earn.
_POLICIES = grid(policy=[name for name in queueing.POLICIES if name != "earned"])
_REFUSALS = (REFUSED_TRUSTED, REFUSED_ANONYMOUS)


def sybil_flood(runs: Runs) -> Section:
    paper = {
        "none": published(p99_benign_ms=1738, accuracy_benign=0.897),
        "per_source": published(p99_trusted_ms=1730),
        "protected": published(p99_trusted_ms=886, refused_trusted=0),
        "priority": published(p99_trusted_ms=77, p99_benign_ms=5262),
        "be": published(
            p99_trusted_ms=76,
            p99_benign_ms=1600,
            refused_anonymous=0.028,
            attacker_share=0.69,
            accuracy_benign=0.895,
        ),
        "be_g": published(
            p99_benign_ms=85, refused_anonymous=0.521, attacker_share=0.59, accuracy_benign=0.855
        ),
    }
    rows = beside_the_paper(runs.rows(_POLICIES), paper, "policy")
    return Section(
        "The policies under the Sybil flood (Table V)",
        "25 offloads a second over 250 identities. deadline is ours; its refusals include the "
        "requests that expired.",
        rows,
        [POLICY, *_LATENCIES, *_REFUSALS, ATTACKER_SHARE, ACCURACY],
        [partial(latency_by_policy, rows)],
    )


def concentrated_flood(runs: Runs) -> Section:
    p99_ms = {"per_source": 252, "priority": 77, "be": 75}
    paper = {name: published(p99_trusted_ms=ms) for name, ms in p99_ms.items()}
    rows = beside_the_paper(runs.rows(_POLICIES, attacker_identities=25), paper, "policy")
    return Section(
        "The policies under the concentrated flood (Table V)",
        "The same volume from 25 identities.",
        rows,
        [POLICY, *_LATENCIES, *_REFUSALS, ATTACKER_SHARE, ACCURACY],
        [partial(latency_by_policy, rows)],
    )


def clean_load(runs: Runs) -> Section:
    bounded = published(
        p99_trusted_ms=91,
        p99_anonymous_ms=260,
        p99_benign_ms=217,
        refused_trusted=0.0125,
        refused_anonymous=0.0123,
    )
    paper = {
        "none": published(p99_trusted_ms=166, p99_benign_ms=166),
        "be": bounded,
        "be_g": bounded,
    }
    rows = beside_the_paper(runs.rows(_POLICIES, attacker_fraction=0.0), paper, "policy")
    return Section(
        "The cost under clean load",
        "All 50 principals are benign.",
        rows,
        [POLICY, *_LATENCIES, *_REFUSALS, ACCURACY],
    )


def traffic_shaping(runs: Runs) -> Section:
    bucket_per_s, flood_per_s = cloud.PolicyConfig().source_rate_per_s, 25
    sybils = [
        {
            "strategy": f"Identities: {count:,}",
            "policy": policy,
            "attacker_identities": count,
            "attacker_requests_per_s": min(count, flood_per_s),
        }
        for policy in ("be_g", "deadline")
        for count in (1, 5, 25, 100, 250, 1000, 2500)
    ]
    shaped = [
        {
            "strategy": f"Each at {factor} of its bucket's rate",
            "rate_shaping": factor,
            "attacker_identities": round(flood_per_s / (factor * bucket_per_s)),
        }
        for factor in (0.8, 0.99, 1.2)
    ]
    cycled = [{"strategy": f"Duty {duty}", "duty": duty} for duty in (0.25, 0.5, 0.75)]
    rows = runs.rows(sybils + shaped + cycled, policy="be_g")
    identities = Column("Attacker identities", "attacker_identities")
    return Section(
        "Traffic shaping (Figure 6 and Table VI)",
        "Under be_g the paper finds trusted p99 under 90 ms (72 to 73 at the full volume), an "
        "attacker share of at most 59%, and 20 to 52% of anonymous offloads refused. Its text "
        "lists neither its duties nor its numbers of shaped identities; here these keep the "
        "volume. 1 and 5 identities send one request a second each.",
        rows,
        [
            Column("Attacker", "strategy"),
            POLICY,
            P99_TRUSTED,
            P99_BENIGN,
            REFUSED_ANONYMOUS,
            ATTACKER_SHARE,
        ],
        [
            partial(curves, rows[: len(sybils)], identities, y, "policy", "x")
            for y in (P99_BENIGN, ATTACKER_SHARE, REFUSED_ANONYMOUS)
        ],
    )


def deadlines(runs: Runs) -> Section:
    missed = {
        ("No attack", 100): 0.078,
        ("none", 100): 0.949,
        ("none", 500): 0.708,
        ("be", 100): 0.468,
        ("be", 500): 0.25,
        ("be_g", 100): 0.005,
        ("be_g", 500): 0.0,
    }
    cases: dict[str, dict] = {"No attack": {"attacker_fraction": 0.0}}
    cases |= {name: {"policy": name} for name in ("none", "be", "be_g", "deadline")}
    points = grid(case=cases, latency_limit_ms=(50, 100, 200, 500))
    rows = beside_the_paper(
        runs.rows([point | cases[point["case"]] for point in points]),
        {point: published(missed_served_benign=share) for point, share in missed.items()},
        "case",
        "latency_limit_ms",
    )
    limit = Column("Deadline, ms", "latency_limit_ms")
    misses = [
        Column("Late, of served trusted", "missed_served_trusted", ".1%"),
        Column("Late, of served anonymous", "missed_served_anonymous", ".1%"),
        Column("Late, of served benign", "missed_served_benign", ".1%"),
        Column("Late, of all benign requests", "missed_requests_benign", ".1%"),
    ]
    return Section(
        "Deadline misses (Figure 2)",
        "Under the Sybil flood. All requests include local answers and fallbacks, and the fallback "
        "of an expired request can itself be late.",
        rows,
        [Column("Policy", "case"), limit, *misses],
        [partial(curves, rows, limit, y, "case", "x") for y in misses],
    )


def global_rate(runs: Runs) -> Section:
    paper = {
        ("none", None): published(
            p99_trusted_ms=1735.7, p99_benign_ms=1736.4, accuracy_benign=0.8969
        ),
        ("priority", None): published(p99_trusted_ms=76.9, p99_anonymous_ms=6165.7),
        ("be", None): published(p99_trusted_ms=76.6, p99_anonymous_ms=1735.6),
        ("global_only", 8): published(p99_trusted_ms=77.2),
        ("global_only", 14.95): published(refused_anonymous=0.5186),
        ("global_only", 26): published(refused_anonymous=0.1583),
        ("global_only", 32): published(p99_trusted_ms=1623.2, refused_anonymous=0.013),
        ("be_g", 14.95): published(
            p99_trusted_ms=72.3,
            p99_anonymous_ms=110.0,
            p99_benign_ms=87.3,
            refused_anonymous=0.5174,
            accuracy_benign=0.8554,
        ),
        ("be_g", 26): published(refused_anonymous=0.1686),
        ("be_g", 32): published(p99_benign_ms=1548.7, refused_anonymous=0.0307),
    }
    rate = Column("Global rate, a second", "global_rate_per_s", "g")
    points = [
        *grid(policy=("none", "priority", "be", "deadline")),
        *grid(policy=("global_only", "be_g"), global_rate_per_s=(8, 12, 14.95, 18, 22, 26, 32)),
    ]
    rows = beside_the_paper(runs.rows(points, **SHORT_RUNS), paper, "policy", rate.key)
    swept = [each for each in rows if rate.key in each]
    return Section(
        "The global bucket's rate (Table VII, Figures 7 and 8)",
        "8 seeds of 800 s under the Sybil flood. Under be_g the paper's trusted p99 stays between "
        "68.8 and 76.2 ms at every rate.",
        rows,
        [POLICY, rate, *_LATENCIES, REFUSED_ANONYMOUS, ACCURACY],
        [
            partial(curves, swept, rate, P99_TRUSTED, "policy", "y"),
            partial(curves, swept, rate, REFUSED_ANONYMOUS, "policy"),
            partial(curves, rows, P99_TRUSTED, P99_ANONYMOUS, "policy", "xy"),
            partial(curves, rows, REFUSED_ANONYMOUS, P99_BENIGN, "policy", "y"),
            partial(curves, rows, ACCURACY, P99_BENIGN, "policy", "y"),
        ],
    )


EXPERIMENTS = (sybil_flood, concentrated_flood, clean_load, traffic_shaping, deadlines, global_rate)
