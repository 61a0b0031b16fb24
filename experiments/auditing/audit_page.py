"""The audit's report: one HTML file that needs nothing else."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from experiments import cloud
from experiments.auditing import summary
from experiments.auditing.findings import ATTACK_TITLES, Findings
from experiments.auditing.screening import Screening
from experiments.auditing.setup import DEMO_NOTICE, Setup
from experiments.auditing.verdict import Verdict
from experiments.cloud import policy_words
from experiments.common.tables import Column, Table, table
from experiments.joint import joint_sections
from experiments.reports import pages

_EXAMPLES = 3
_SHOWN = ("none", "gate_pgd", "aware_gate_pgd", "pgd")


def render(setup: Setup, screened: Screening, findings: Findings, verdict: Verdict) -> bytes:
    """The report: the verdict first, and then each stage's tables and plots."""
    # Matplotlib is slow to import.
    from experiments.auditing import audit_plots
    from experiments.joint import joint_plots
    from experiments.reports import queue_plots

    config = setup.config
    flood = findings.select("simulate", attack="gate_pgd")
    knee = findings.one("saturation")["saturating_share"]
    return pages.render(
        "experiments.auditing",
        "audit.html",
        findings=findings,
        config=config,
        demo_notice=DEMO_NOTICE,
        verdict=verdict,
        conclusions=summary.conclusions(findings, verdict),
        joint=joint_sections.sections(findings.rows),
        example_titles=[ATTACK_TITLES[name] for name in _SHOWN],
        examples=_examples(screened, setup.cascade.edge.class_names),
        policies={row["policy"]: policy_words.describe(row["policy"], config) for row in flood},
        plots={
            "share": joint_plots.by_share(
                findings.select("curve"), joint_sections.DEFENCE_TITLES, knee
            ),
            "offload": audit_plots.offload(findings),
            "roc": audit_plots.roc(screened.detections),
            "energy": audit_plots.energy(findings),
            "latency": queue_plots.latency_by_policy(flood),
        },
        tables=_tables(findings),
    )


def _tables(findings: Findings) -> dict[str, Table]:
    traffic = Column("Images", "title")
    accuracy = Column("Benign accuracy", "accuracy_benign", ".1%")
    exits = [key for key in findings.one("detect", attack="none") if key.startswith("exit_at")]
    energy = [
        row | {key: row[key] / 1e6 for key in row if key.endswith("_pj")}
        for row in findings.select("energy")
    ]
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
        "flood": table(findings.select("simulate", attack="gate_pgd"), *cloud.COLUMNS, accuracy),
        "calm": table(findings.select("simulate", attack="none"), *cloud.COLUMNS[:-1], accuracy),
    }


def _examples(screened: Screening, class_names: Sequence[str]) -> list[list[dict[str, Any]]]:
    """The first images that the gate attack moved to the cloud, each under every attack shown."""
    count = min(len(screened.sent[name].images) for name in _SHOWN)
    moved = screened.offloaded("gate_pgd") & ~screened.offloaded("none")
    return [
        [
            {
                "png": _png(screened.sent[name].images[index]),
                "answer": class_names[int(screened.sent[name].judgement.edge_label[index])],
                "offloaded": screened.offloaded(name)[index],
                "flagged": screened.detections[name].adversarial[index],
            }
            for name in _SHOWN
        ]
        for index in np.flatnonzero(moved[:count])[:_EXAMPLES]
    ]


def _png(image: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return buffer.getvalue()
