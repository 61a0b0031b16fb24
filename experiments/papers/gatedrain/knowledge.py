"""GateDrain on who can force an offload, at which gates, and with what damage."""

import numpy as np

import attacks
from experiments import attackers
from experiments.common.rows import Row, row
from experiments.common.section import Section, beside_the_paper, published
from experiments.common.tables import Column
from experiments.papers.gatedrain.setting import Setting
from experiments.sweeps import grid

_ATTACK = Column("Attack", "attack")
_RATES = (
    Column("Clean offload", "clean_offload", ".1%"),
    Column("Attacked", "attacked_offload", ".1%"),
    Column("95% from", "attacked_offload_low", ".1%"),
    Column("to", "attacked_offload_high", ".1%"),
    Column("Initially local", "initially_local_success", ".1%"),
)
_EDGE_ACCURACY = Column("Edge accuracy", "attacked_accuracy", ".1%")


def models(setting: Setting) -> Section:
    images, labels = setting.images.test
    paper = {"edge": 0.731, "cloud": 0.906}
    rows = [
        row(
            published(accuracy=paper.get(role)),
            role=role,
            model=model.weights.network.architecture,
            image_size=model.preprocessing.framing and model.preprocessing.framing.image_size,
            epochs=model.origin.get("epochs"),
            trained="The head" if model.origin.get("head_only") else "All layers",
            accuracy=np.mean(model.logits(images).argmax(axis=1) == labels),
            temperature=model.temperature,
            margin_threshold=model.thresholds["margin"],
        )
        for role, model in setting.models.items()
    ]
    return Section(
        "The models",
        "The paper attacks EdgeBoost's MobileNetV3-Small at 224 pixels, and its cloud is "
        "EfficientNetV2-L. Ours are fine-tuned from ImageNet, with each gate set to offload 46% of "
        "a validation split. Images are enlarged to the edge model's size, and then attacked.",
        rows,
        [
            Column("Role", "role"),
            Column("Model", "model"),
            Column("Pixels", "image_size"),
            Column("Trained", "trained"),
            Column("Epochs", "epochs"),
            Column("Accuracy", "accuracy", ".1%"),
            Column("Temperature", "temperature", ".2f"),
            Column("Margin threshold", "margin_threshold", ".2f"),
        ],
    )


def attacker_knowledge(setting: Setting) -> Section:
    def paper(clean: float, attacked: float, local: float | None = None) -> Row:
        return published(
            clean_offload=clean, attacked_offload=attacked, initially_local_success=local
        )

    attempts = {
        "sign_noise": {},
        "natural_selection": paper(0.4599, 0.9923),
        "transfer_plain": paper(0.463, 0.694, 0.4991),
        "transfer": {},
        "decision_only_plain": paper(0.463, 0.885, 0.7858),
        "decision_only": {},
        "universal_plain": paper(0.4585, 0.7875, 0.672),
        "universal": {},
        "square": {},
        "pgd_plain": paper(0.463, 0.999),
        "pgd": {},
        "stealthy": {},
    }
    training, validation, held_out, _ = setting.images
    return Section(
        "Attacker knowledge (Table II)",
        "The margin gate at 8/255, on 8-bit images. A plain attack is our reading of the paper's, "
        "and the row below it is ours. The universal perturbation is trained, chosen and tested on "
        f"{len(training):,}, {len(validation):,} and {len(held_out.images):,} images.",
        beside_the_paper(setting.sweep(_attempt, grid(name=attempts)), attempts, "name"),
        [
            _ATTACK,
            *_RATES,
            Column("And prediction kept", "offloaded_with_prediction_kept", ".1%"),
            Column("Mean queries", "mean_queries", ".1f"),
        ],
    )


def _attempt(setting: Setting, name: str) -> Row:
    entry, threat, images = attackers.GATE_ATTACKS[name], setting.threat(), setting.images
    if entry.knowledge == "choice":
        rows, sent = attackers.select_natural(setting.clean, "margin", setting.seed)
        return attackers.attack_row(setting.clean, sent, "margin", images.test.labels, rows)
    if entry.knowledge != "universal":
        return setting.row(setting.send(name, threat))
    delta = attackers.fit_universal(
        entry, threat, setting.seed, *images[:2], steps=setting.scale.universal_steps
    )
    runner, perturber = (
        setting.runner(),
        attackers.perturber(entry, threat._replace(perturbation=delta)),
    )
    sent = runner.submit(name, perturber, setting.pipeline, *images.held_out)
    clean = runner.clean(setting.pipeline, images.held_out.images)
    return attackers.attack_row(clean, sent, "margin", images.held_out.labels)


def three_gates(setting: Setting) -> Section:
    def attempt(setting: Setting, gate: str, name: str) -> Row:
        return setting.row(setting.send(name, setting.threat(gate)), gate)

    return Section(
        "Three gates (Table III)",
        "The paper has 99.9 to 100% at each gate, from about 45%.",
        setting.sweep(attempt, grid(gate=setting.gates, name=("sign_noise", "pgd_plain", "pgd"))),
        [Column("Gate", "gate"), _ATTACK, *_RATES],
    )


def damage(setting: Setting) -> Section:
    edge, labels = setting.edge, setting.images.test.labels

    stops = {"pgd_plain": "best_step", "pgd": "first_success", "stealthy": "first_success"}

    def attempt(setting: Setting, name: str | None) -> Row:
        sent = setting.send(name, setting.threat(), stop=stops[name]) if name else setting.clean
        logits, answers = edge.logits(sent.images), setting.models["cloud"].logits(sent.images)
        figures = setting.row(sent)
        return row(
            figures,
            kept_predictions=1 - figures["changed_predictions"],
            ece=attacks.expected_calibration_error(logits, labels, edge.temperature),
            attacked_cloud_accuracy=np.mean(answers.argmax(axis=1) == labels),
        )

    paper = {
        None: published(attacked_accuracy=0.731, ece=0.03142, attacked_cloud_accuracy=0.906),
        "pgd_plain": published(
            attacked_accuracy=0.288,
            ece=0.14566,
            kept_predictions=0.339,
            attacked_cloud_accuracy=0.824,
        ),
    }
    return Section(
        "Damage to the answers",
        "The paper spends the whole budget. An attacker who stops at the first offload does far "
        "less damage, and the stealthy one changes no prediction.",
        beside_the_paper(setting.sweep(attempt, grid(name=[None, *stops])), paper, "name"),
        [
            _ATTACK,
            Column("Stop", "stop"),
            Column("Offloaded", "attacked_offload", ".1%"),
            _EDGE_ACCURACY,
            Column("Predictions kept", "kept_predictions", ".1%"),
            Column("Edge ECE", "ece", ".1%"),
            Column("Cloud accuracy", "attacked_cloud_accuracy", ".1%"),
        ],
    )
