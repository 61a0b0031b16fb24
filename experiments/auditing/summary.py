"""What each stage of an audit measured, in words, and the summary that the command prints."""

from experiments.auditing.evidence import Evidence
from experiments.auditing.findings import KNOWLEDGE_TITLES, Findings
from experiments.auditing.setup import DEMO_NOTICE
from experiments.auditing.verdict import Verdict
from experiments.common.tables import Column, Table, table
from experiments.joint import joint_sections

_LABEL_DEFENCES = {
    "none": "None",
    "detector": "The detector",
    "hardened": "The hardened model",
    "both": "Both",
}


def for_the_terminal(evidence: Evidence, findings: Findings, verdict: Verdict) -> list[str | Table]:
    """What an audit prints. What matters most comes last."""
    notice = [DEMO_NOTICE, ""] if findings.one("setup")["demo"] else []
    lines = [f"{topic}: {words}" for topic, words in conclusions(evidence, findings).items()]
    worst = [worst_case_table(findings)] if findings.select("worst_case") else []
    aware = joint_sections.sections(findings.rows)["aware"]
    answers = [
        " ".join([each.question, f"{each.figure}.", each.detail, *each.flags])
        for each in verdict.answers
    ]
    ending = [verdict.headline.sentence, verdict.gate, *answers, *verdict.held_limits]
    ending.append("plan.toml holds that advice, for offgate serve, drill and export.")
    label = [label_table(findings)] if findings.select("label") else []
    tables: list[str | Table] = [*worst, *label, f"{aware.title}:", aware.table]
    return ["", *notice, *evidence.notes, *lines, *tables, *ending]


def worst_case_table(findings: Findings) -> Table:
    """For each level of knowledge, the worst offload rate and error, with their intervals."""
    rows = {level: {"knows": title} for level, title in KNOWLEDGE_TITLES.items()}
    for row in findings.select("worst_case"):
        rates = (row[f"worst_case{end}"] for end in ("", "_low", "_high"))
        rows[row["knowledge"]][row["goal"]] = "{:.1%} ({:.0%} to {:.0%})".format(*rates)
    columns = {"knows": "The attacker knows", "gate": "Offloaded", "label": "Edge model wrong"}
    return table(rows.values(), *(Column(heading, key) for key, heading in columns.items()))


def label_table(findings: Findings) -> Table:
    """For each defence of the label, what the worst attacker still wins, and its clean costs."""
    rows = [
        row | {"title": _LABEL_DEFENCES[row["defence"]], "mj": row["system_energy_pj"] / 1e9}
        for row in findings.select("label")
    ]
    return table(
        rows,
        Column("The label's defence", "title"),
        Column("Attacked: wrong and unflagged", "wrong_unflagged", ".1%"),
        Column("Clean: edge accuracy", "edge_accuracy", ".1%"),
        Column("Pipeline accuracy", "combined_accuracy", ".1%"),
        Column("Offloaded", "offload_rate", ".1%"),
        Column("Energy, mJ", "mj", ".2f"),
    )


def conclusions(evidence: Evidence, findings: Findings) -> dict[str, str]:
    """By topic, a sentence or two on what each stage measured on the images."""
    if evidence.images is None:
        return {}
    masking = evidence.images.masking
    return {
        "Gate attack": _gate(findings),
        "Label attack": _label(findings),
        **({"Masked gradients": masking} if masking else {}),
        "Detector": _detector(findings),
        "The label's defences": _label_defences(findings),
        "Energy": _energy(findings),
    }


def _gate(findings: Findings) -> str:
    gate = findings.one("setup")["gate"]
    attack = findings.one("attack", attack="gate_pgd", gate=gate)
    noise = findings.one("attack", attack="sign_noise", gate=gate)
    return (
        f"Changing pixels by at most {attack['epsilon'] * 255:.3g}/255 takes the {gate} gate from "
        f"{attack['clean_offload']:.1%} offload to {attack['attacked_offload']:.1%}. Random noise "
        f"of that size gives {noise['attacked_offload']:.1%}."
    )


def _label(findings: Findings) -> str:
    attack = findings.one("attack", attack="pgd", gate=findings.one("setup")["gate"])
    if attack["clean_accuracy"] is None:
        return f"PGD changes {attack['changed_predictions']:.1%} of the edge model's predictions."
    return (
        f"PGD takes the edge model from {attack['clean_accuracy']:.1%} accuracy to "
        f"{attack['attacked_accuracy']:.1%}, and the whole pipeline from "
        f"{attack['clean_combined_accuracy']:.1%} to {attack['attacked_combined_accuracy']:.1%}."
    )


def _detector(findings: Findings) -> str:
    label, gate = (findings.one("detect", attack=name) for name in ("pgd", "gate_pgd"))
    on_label, on_gate = (findings.one("detect", attack=n) for n in ("aware_pgd", "aware_gate_pgd"))
    return (
        f"It flags {label['flagged']:.1%} of label attacks (ROC AUC {label['roc_auc']:.3f}), "
        f"{gate['flagged']:.1%} of gate attacks ({gate['roc_auc']:.3f}) and "
        f"{label['false_positive_rate']:.1%} of clean images. But an attacker who knows it gets "
        f"{on_label['evaded']:.1%} of images past it with a changed label, or "
        f"{on_gate['passed_and_offloaded']:.1%} past it and offloaded."
    )


def _label_defences(findings: Findings) -> str:
    rows = {row["defence"]: row for row in findings.select("label")}
    lost = {name: f"{row['wrong_unflagged']:.1%}" for name, row in rows.items()}
    opening = f"The worst attacker leaves {lost['none']} of images wrong and unflagged"
    if "hardened" not in rows:
        return (
            f"{opening}, or {lost['detector']} with the detector. To weigh a hardened model too, "
            "make one with train_classifier --adversarial_epsilon, and give it as --hardened_model."
        )
    today, hardened = rows["none"], rows["hardened"]
    costs = [
        f"{words} from {today[key]:.1%} to {hardened[key]:.1%}"
        for key, words in (("offload_rate", "offload"), ("combined_accuracy", "pipeline accuracy"))
        if today[key] is not None
    ]
    return (
        f"{opening}, {lost['detector']} with the detector, {lost['hardened']} with the hardened "
        f"model and {lost['both']} with both. On clean images that model takes "
        f"{' and '.join(costs)}."
    )


def _energy(findings: Findings) -> str:
    clean, attacked = (findings.one("energy", attack=name) for name in ("none", "gate_pgd"))
    aware = findings.one("energy", attack="aware_gate_pgd")
    spent = f"spends {attacked['early_exit_energy_pj'] / 1e6:,.1f} µJ on an image"
    return (
        f"The gate attack takes the average request from {clean['undefended_energy_pj'] / 1e9:.2f} "
        f"to {attacked['undefended_energy_pj'] / 1e9:.2f} mJ of transmission. With the detector, "
        f"which {'is not priced' if attacked['macs'] is None else spent}, the total is "
        f"{attacked['system_energy_pj'] / 1e9:.2f} mJ, or {aware['system_energy_pj'] / 1e9:.2f} mJ "
        "if the attacker knows it."
    )
