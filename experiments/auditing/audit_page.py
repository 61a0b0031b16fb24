"""The audit's report: one HTML file that needs nothing else."""

from experiments import cloud
from experiments.auditing import summary
from experiments.auditing.evidence import Evidence
from experiments.auditing.findings import ATTACK_TITLES, SHOWN_ATTACKS, Findings
from experiments.auditing.flags import Config
from experiments.auditing.setup import DEMO_NOTICE
from experiments.auditing.verdict import Verdict
from experiments.cloud.trials import QueueTrials
from experiments.common.rows import Row
from experiments.common.tables import Column, Table, table
from experiments.joint import joint_sections
from experiments.reports import pages


def render(
    config: Config, evidence: Evidence, queue: QueueTrials, findings: Findings, verdict: Verdict
) -> bytes:
    """The report: the verdict first, and then each stage's tables and plots."""
    # Matplotlib is slow to import.
    from experiments.auditing import audit_plots
    from experiments.joint import joint_plots
    from experiments.reports import queue_plots

    flood = [row for row in findings.select("simulate") if row["attack"] != "none"]
    choice, curves = findings.one("choice", recommended=True), findings.select("curve")
    plots = {"latency": queue_plots.latency_by_policy(flood)}
    tables = _queue_tables(findings, flood)
    if curves:
        plots["flood"] = joint_plots.by_flood(curves, choice)
    if evidence.images:
        tables |= _image_tables(findings)
        plots |= {
            "offload": audit_plots.offload(findings),
            "roc": evidence.images.roc_svg.encode(),
            "energy": audit_plots.energy(findings),
        }
    names = [row["policy"] for row in flood]
    return pages.render(
        "experiments.auditing",
        "audit.html",
        findings=findings,
        config=config,
        evidence=evidence,
        demo_notice=DEMO_NOTICE,
        verdict=verdict,
        conclusions=summary.conclusions(evidence, findings),
        joint=joint_sections.sections(findings.rows),
        example_titles=[ATTACK_TITLES[name] for name in SHOWN_ATTACKS],
        policies={name: queue.policy_words(config.defence(name).admission) for name in names},
        plots=plots,
        tables=tables,
    )


def _queue_tables(findings: Findings, flood: list[Row]) -> dict[str, Table]:
    accuracy = Column("Benign accuracy", "accuracy_benign", ".1%")
    return {
        "calibrate": table(
            findings.select("calibrate"),
            Column("Gate", "gate"),
            Column("Threshold", "threshold", ".4g"),
            Column("Offloaded", "offload_rate", ".1%"),
            Column("Edge accuracy", "edge_accuracy", ".1%"),
            Column("Cloud accuracy", "cloud_accuracy", ".1%"),
            Column("Pipeline accuracy", "combined_accuracy", ".1%"),
        ),
        "prior": table(
            findings.select("prior"),
            Column("Sent all along, a second", "attacker_prior_per_s", ",.3g"),
            Column("Benign p99, ms", "p99_benign_ms", ",.0f"),
            Column("Trusted refused", "refused_trusted", ".1%"),
            Column("Established refused", "refused_established", ".1%"),
        ),
        "flood": table(flood, *cloud.COLUMNS, accuracy),
        "calm": table(findings.select("simulate", attack="none"), *cloud.COLUMNS[:-1], accuracy),
    }


def _image_tables(findings: Findings) -> dict[str, Table]:
    traffic = Column("Images", "title")
    exits = [key for key in findings.one("detect", attack="none") if key.startswith("exit_at")]
    energy = [
        row | {key: row[key] / 1e6 for key in row if key.endswith("_pj") and row[key]}
        for row in findings.select("energy")
    ]
    return {
        "attack": table(
            [
                row | {"levels": row["mean_linf"] * 255}
                for row in findings.select("attack", gate=findings.one("setup")["gate"])
            ],
            traffic,
            Column("Offloaded", "attacked_offload", ".1%"),
            Column("Of those local before", "initially_local_success", ".1%"),
            Column("Edge accuracy", "attacked_accuracy", ".1%"),
            Column("Pipeline accuracy", "attacked_combined_accuracy", ".1%"),
            Column("Mean L∞, of 255", "levels", ".1f"),
            Column("Mean queries", "mean_queries", ".1f"),
        ),
        "worst_case": summary.worst_case_table(findings),
        "label": summary.label_table(findings),
        "detect": table(
            findings.select("detect"),
            traffic,
            Column("Flagged", "flagged", ".1%"),
            Column("ROC AUC", "roc_auc", ".3f"),
            Column("Caught at 5% false alarms", "tpr_at_5_fpr", ".1%"),
            Column("Passed, label changed", "evaded", ".1%"),
            Column("Passed and offloaded", "passed_and_offloaded", ".1%"),
            *(Column(f"Exit at layer {n}", key, ".0%") for n, key in enumerate(exits, start=1)),
        ),
        "energy": table(
            energy,
            Column("Attackers send", "title"),
            Column("Detection, µJ", "early_exit_energy_pj", ",.1f"),
            Column("Sending benign", "natural_transmission_pj", ",.0f"),
            Column("Sending attacked", "adversarial_transmission_pj", ",.0f"),
            Column("Total", "system_energy_pj", ",.0f"),
            Column("Total with no detector", "undefended_energy_pj", ",.0f"),
        ),
    }
