"""GateDrain on what forced offloads do to an undefended queue."""

from functools import partial

import queueing
from experiments import cloud
from experiments.common.rows import row
from experiments.common.section import Section, beside_the_paper, published
from experiments.common.tables import Column
from experiments.papers.gatedrain.runs import (
    NO_ATTACK,
    P99_BENIGN,
    REFUSED_BENIGN,
    SHORT_RUNS,
    Runs,
)
from experiments.reports.queue_plots import curves
from experiments.sweeps import grid

_SERVICE, _RATES = cloud.ServiceConfig(), cloud.RatesConfig()
_FRACTIONS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
_FRACTION = Column("Attacker fraction", "attacker_fraction", ".1f")
_UTILISATION = Column("Utilisation", "utilisation", ".2f")
_CLEAN_P99 = Column("p99 with no attack, ms", "clean_p99_ms", ",.0f")
_RATIO = Column("Ratio", "ratio", ".2f")


def direct_cost(runs: Runs) -> Section:
    offloads = (_RATES.benign_offload, _RATES.attacker_offload)
    clean, attacked = (
        queueing.compute_ms(q, _SERVICE.edge_ms, _SERVICE.service_ms) for q in offloads
    )
    volume_per_s = _SERVICE.principals * _SERVICE.requests_per_s
    knee = queueing.saturating_fraction(volume_per_s, _SERVICE.service_ms, *offloads)
    figures = [
        ("Compute for a clean request, ms", clean, 13.91),
        ("Compute for an attacked request, ms", attacked, 28.69),
        ("Their ratio", attacked / clean, 2.062),
        ("Most by which an attacker's cloud demand can grow", 1 / _RATES.benign_offload, 2.174),
        ("Attacker fraction at which the cloud saturates", knee, 0.5),
    ]
    return Section(
        "Direct cost amplification and the analytic knee",
        "Arithmetic on the paper's mean times and offload rates, with no simulation.",
        [row(published(value=theirs), figure=name, value=ours) for name, ours, theirs in figures],
        [Column("Figure", "figure"), Column("Value", "value", ".3f")],
    )


def mm1_reference(runs: Runs) -> Section:
    mean = Column("Simulated mean latency, ms", "mean_benign_ms", ",.0f")
    points = [
        *grid(queue=["No limit"], capacity=[10**6], attacker_fraction=_FRACTIONS[:5]),
        *grid(queue=["K = 64"], capacity=[64], attacker_fraction=_FRACTIONS),
    ]
    rows = runs.rows(points, service_cv=1.0)
    for each in rows:
        in_cloud_ms = queueing.mm1_latency_ms(each["utilisation"], _SERVICE.service_ms)
        each |= row(mm1_ms=_SERVICE.edge_ms + in_cloud_ms)
    formula = [r | {"queue": "M/M/1 formula", mean.key: r["mm1_ms"]} for r in rows[:5]]
    return Section(
        "The M/M/1 reference",
        "Exponential service. The formula has no finite value from full load on, where a queue "
        "of capacity K refuses the excess instead.",
        rows,
        [
            Column("Queue", "queue"),
            _FRACTION,
            _UTILISATION,
            mean,
            Column("M/M/1, ms", "mm1_ms", ",.0f"),
        ],
        [partial(curves, rows + formula, _UTILISATION, mean, "queue", "y")],
    )


def attack_fraction(runs: Runs) -> Section:
    paper = {
        0.0: published(p99_benign_ms=165, utilisation=0.63, missed_served_benign=0.078),
        0.4: published(p99_benign_ms=834, utilisation=0.93),
        0.5: published(
            p99_benign_ms=1738, utilisation=1.0, missed_served_benign=0.954, ratio=10.46
        ),
    }
    ours = runs.rows(grid(attacker_fraction=_FRACTIONS), beside=NO_ATTACK)
    rows = beside_the_paper(ours, paper, "attacker_fraction")
    missed = Column("Served benign over 100 ms", "missed_served_benign", ".1%")
    return Section(
        "Attack fraction at a fixed request volume (Figure 4)",
        "Beyond the knee the paper's p99 stays at 1,755 to 1,758 ms, and refusals take the excess.",
        rows,
        [_FRACTION, _UTILISATION, P99_BENIGN, _RATIO, missed, REFUSED_BENIGN],
        [partial(curves, rows, _FRACTION, y, "policy") for y in (P99_BENIGN, REFUSED_BENIGN)],
    )


def service_models(runs: Runs) -> Section:
    laws = {"Exponential": 1.0, "Deterministic": 0.0, "Gamma": _SERVICE.service_cv}
    points = grid(service=laws, attacker_fraction=_FRACTIONS)
    rows = runs.rows([point | {"service_cv": laws[point["service"]]} for point in points])
    return Section(
        "Service models",
        "The paper finds the knee between fractions of 0.4 and 0.5 under each law, and a largest "
        "p99 of 1,750 to 2,130 ms. Its measured samples are unpublished; the gamma law stands in.",
        rows,
        [Column("Service", "service"), _FRACTION, P99_BENIGN],
        [partial(curves, rows, _FRACTION, P99_BENIGN, "service")],
    )


def arrival_processes(runs: Runs) -> Section:
    paper = {
        "poisson": published(
            clean_p99_ms=166,
            sub_knee_p99_ms=834,
            p99_benign_ms=1737,
            ratio=10.46,
            defended_p99_ms=100,
        ),
        "in_phase": published(defended_p99_ms=388),
    }
    others: dict[str, dict] = {
        "sub_knee_p99_ms": {"attacker_fraction": 0.4},
        "defended_p99_ms": {"policy": "be_g"},
    }
    points = grid(arrivals=cloud.ARRIVALS, attacker_identities=[25])
    rows = beside_the_paper(runs.rows(points, beside=NO_ATTACK | others), paper, "arrivals")
    return Section(
        "Arrival processes (Table IV)",
        "The paper's text gives ranges over the four: 133 to 757 ms with no attack, 266 to 1,062 "
        "at a fraction of 0.4, 1,643 to 1,737 at 0.5, and ratios of 2.26 to 12.8. It does not say "
        "how batches are phased, or in what order simultaneous requests arrive; here both are "
        "random. Our figures under be_g differ from its two, whose setting its text leaves open.",
        rows,
        [
            Column("Arrivals", "arrivals"),
            _CLEAN_P99,
            Column("At fraction 0.4", "sub_knee_p99_ms", ",.0f"),
            Column("At 0.5", "p99_benign_ms", ",.0f"),
            _RATIO,
            Column("At 0.5 under be_g", "defended_p99_ms", ",.0f"),
        ],
    )


def operating_points(runs: Runs) -> Section:
    ratios = {(30, 64): 1.60, (40, 64): 2.66, (50, 32): 5.16, (50, 128): 20.30}
    points = grid(capacity=(32, 64, 128), volume_per_s=(30, 40, 50, 60))
    for point in points:
        point["queue"] = f"K = {point['capacity']}"
        point["requests_per_s"] = point["volume_per_s"] / _SERVICE.principals
    flood: dict = SHORT_RUNS | {"attacker_identities": 25, "attacker_offload": 1.0}
    rows = beside_the_paper(
        runs.rows(points, beside=NO_ATTACK, **flood),
        {point: published(ratio=ratio) for point, ratio in ratios.items()},
        "volume_per_s",
        "capacity",
    )
    volume = Column("Requests a second", "volume_per_s")
    return Section(
        "Operating points",
        "8 paired seeds of 800 s. At 60 requests a second the paper refuses 16.4 to 16.6%.",
        rows,
        [Column("Capacity", "queue"), volume, _CLEAN_P99, P99_BENIGN, _RATIO, REFUSED_BENIGN],
        [partial(curves, rows, volume, _RATIO, "queue")],
    )


EXPERIMENTS = (
    direct_cost,
    mm1_reference,
    attack_fraction,
    service_models,
    arrival_processes,
    operating_points,
)
