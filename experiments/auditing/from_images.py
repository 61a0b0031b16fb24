"""The evidence in a pipeline's images: its attacks, its detector, and what reaches the cloud."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from experiments import joint
from experiments.auditing import attacking, label_defences, screening
from experiments.auditing.evidence import Evidence, ImageEvidence
from experiments.auditing.findings import SHOWN_ATTACKS
from experiments.auditing.flags import Config
from experiments.auditing.setup import Setup, set_up
from experiments.auditing.worst_case import masking, worst_cases
from experiments.classifiers.calibration import made_worse, routing
from experiments.common import terminal
from experiments.common.threads import in_background

_EXAMPLES = 3


def gather(config: Config) -> Evidence:
    """Attacks the images, and tries the detector and every other screen on them."""
    from experiments.auditing import audit_plots  # Matplotlib is slow to import.

    setup = set_up(config)
    # The worst case is mostly compilation, which leaves cores idle.
    with in_background(worst_cases(setup)) as background:
        terminal.say(
            f"[2/6] Attacking the label and the gates on {len(setup.test.images):,} images"
        )
        sent = attacking.attack(setup)
        terminal.say(f"[3/6] Trying the detector {config.detector}")
        screened = screening.screen(setup, sent)
        terminal.say("[4/6] Attacking each screen, and finishing the worst case")
        device = joint.Device(
            setup.cascade.edge.model,
            setup.gate,
            setup.cascade.cloud,
            setup.preprocessing,
            screened.detector,
            setup.accelerator.layer_pj,
        )
        validation = setup.cascade.dataset.validation.sample(config.test_images, config.seed).images
        held_out = joint.ScreenTrials(device, validation, config.seed).rates_for_choosing()
        trials = joint.ScreenTrials(device, setup.test.images, config.seed)
        past_detector = screened.sent["aware_gate_pgd"].images
        rates = trials.rates(setup.labels, setup.pgd, setup.joint_images, past_detector)
        worst = background.result()
    stages = {
        "setup": [setup.row],
        **attacking.attack_rows(setup, sent),
        "detect": screening.detection_rows(screened),
        "worst_case": [each.row for each in worst],
        "label": label_defences.label_rows(setup, screened, worst),
    }
    images = ImageEvidence(
        setup.test.images.shape[1],
        {attack: screened.passage(attack) for attack in screened.sent},
        _label_damage(setup, sent),
        masking(worst),
        _examples(screened, setup.cascade.edge.class_names),
        audit_plots.roc(screened.detections).decode(),
    )
    errors = (stages["calibrate"][0][f"ece_{when}"] for when in ("before", "after"))
    notes = [f"Images: {setup.cascade.dataset.description}.", *made_worse(*errors), *setup.warnings]
    return Evidence(setup.deployed, stages, held_out, rates, notes, images)


def _label_damage(setup: Setup, sent: attacking.Submissions) -> list[float] | None:
    if setup.labels is None:
        return None
    judgements = (each.judgement for each in (sent.clean, sent.on_label))
    routes = (
        routing(each.offloaded[setup.gate.name], each.edge_label, each.cloud_label, setup.labels)
        for each in judgements
    )
    return [float(each.combined_accuracy) for each in routes]


def _examples(
    screened: screening.Screening, class_names: Sequence[str]
) -> list[list[dict[str, Any]]]:
    """The first images that the gate attack moved to the cloud, each under every attack shown."""
    count = min(len(screened.sent[name].images) for name in SHOWN_ATTACKS)
    moved = screened.offloaded("gate_pgd") & ~screened.offloaded("none")
    return [
        [
            {
                "png_base64": _png_base64(screened.sent[name].images[index]),
                "answer": class_names[int(screened.sent[name].judgement.edge_label[index])],
                "offloaded": bool(screened.offloaded(name)[index]),
                "flagged": bool(screened.detections[name].adversarial[index]),
            }
            for name in SHOWN_ATTACKS
        ]
        for index in np.flatnonzero(moved[:count])[:_EXAMPLES]
    ]


def _png_base64(image: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
