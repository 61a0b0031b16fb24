"""The libraries refuse a bad argument before `jit` hides it, and still take traced ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from linear_models import IMAGES, KEY, LABELS, LOGITS, MODEL

import attacks
import hwmodel
import qes
from experiments import detectors

GATE = attacks.Gate("margin", 0.3)
PIPELINE = attacks.Pipeline(MODEL, [GATE])
SCORES = np.abs(LOGITS[:, :1])
FLOW = hwmodel.Flow(np.array([0.5, 0.5]), 0.9)
RECIPES = ("fgsm", "ffgsm", "bim", "pgd", "mi_fgsm", "di_fgsm", "tpgd", "apgd", "fab", "square")
GATE_RECIPES = ("gate_pgd", "white_box", "stealthy", "transfer", "decision_only", "gate_square")
TAKE_IMAGES = {
    "run": lambda images, _: attacks.run(attacks.pgd(MODEL, 0.1), KEY, images, LABELS),
    "judge": lambda images, _: attacks.judge(PIPELINE, images, images),
    "sign_noise": lambda images, _: attacks.sign_noise(KEY, images, 0.1),
    "gaussian_noise": lambda images, _: attacks.gaussian_noise(KEY, images, 0.1),
    "apply_universal": lambda images, _: attacks.apply_universal(IMAGES[0] / 9, images),
    "fit_universal": lambda images, _: attacks.fit_universal(
        attacks.universal(MODEL, GATE, 0.1), KEY, images, images
    ),
    "detect": lambda images, detector: qes.detect(detector, images),
    "suspicion": lambda images, detector: qes.suspicion(detector, images[0]),
    "layer_scores": lambda images, detector: qes.layer_scores(detector.layers, images),
    "train": lambda images, detector: qes.train(KEY, detector.architecture, 8, IMAGES, images),
}


@pytest.fixture(scope="module")
def detector():
    return detectors.load("cifar100-lite").detector


@pytest.mark.parametrize("call", TAKE_IMAGES.values(), ids=TAKE_IMAGES)
def test_images_out_of_range_or_with_channels_first_are_refused(call, detector):
    with_nan = IMAGES.copy()
    with_nan[0, 0, 0, 0] = np.nan
    for images in (255 * IMAGES, jnp.asarray(IMAGES - 0.5), with_nan):
        with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
            call(images, detector)
    with pytest.raises(ValueError, match=r"must be \[N, H, W, .\]"):
        call(IMAGES.transpose(0, 3, 1, 2), detector)


@pytest.mark.parametrize("epsilon", [-1, np.nan, 8, np.float32(8)])
@pytest.mark.parametrize("name", RECIPES + GATE_RECIPES)
def test_a_budget_that_cannot_be_is_refused(name, epsilon):
    given = (MODEL, GATE) if name in GATE_RECIPES else (MODEL,)
    with pytest.raises(ValueError, match="epsilon"):
        attacks.run(getattr(attacks, name)(*given, epsilon), KEY, IMAGES, LABELS)


@pytest.mark.parametrize("label", [5, 500, -7])
def test_a_label_must_be_one_of_the_models_classes(label):
    labels = np.append(LABELS[1:], label)
    wrapped = attacks.adaptive(attacks.di_fgsm(MODEL, 0.1), attacks.DEFENCES["noise_1"])
    for call in (
        lambda: attacks.run(attacks.auto_attack(MODEL, 0.1), KEY, IMAGES, labels),
        lambda: attacks.run(wrapped, KEY, IMAGES, labels),
        lambda: attacks.fit_temperature(LOGITS, labels),
        lambda: attacks.expected_calibration_error(LOGITS, labels),
    ):
        with pytest.raises(ValueError, match=f"a label must be .* but is {label}"):
            call()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: attacks.pgd_l2(MODEL, -1.0), "epsilon"),
        (lambda: attacks.pgd(MODEL, 0.1, -3), "steps"),
        (lambda: attacks.sign_noise(KEY, IMAGES, 8), "epsilon"),
        (lambda: attacks.Gate("margin", 72.0), "margin threshold"),
        (lambda: attacks.Gate("entropy", np.nan), "entropy threshold"),
        (lambda: attacks.Gate("margin", 0.5, 0).offloads(LOGITS), "temperature"),
        (lambda: attacks.fit_gate("margin", LOGITS, 1.0, 46), "offload_rate"),
        (lambda: attacks.fit_gate("margin", LOGITS * np.nan, 1.0, 0.4), "NaN"),
        (lambda: attacks.fit_temperature(LOGITS, LOGITS), "target probability"),
        (lambda: attacks.logits_from_probabilities(LOGITS), "a probability"),
        (lambda: attacks.won("wrong_label", LABELS, LABELS[:, None]), r"must be \[N\]"),
        (lambda: attacks.natural_selection_rate(46, 8), "offload_rate"),
        (lambda: attacks.recompress(0.9), "quality"),
        (lambda: attacks.reduce_depth(0), "bits"),
        (lambda: attacks.add_noise(2), "deviation"),
        (lambda: qes.fit_to_rate(SCORES, 5), "false_positive_rate"),
        (lambda: qes.fit_boundaries(SCORES, 920), "percentile"),
        (lambda: qes.fit_boundaries(SCORES[:, 0]), r"\[N, layers\]"),
        (lambda: qes.roc_auc(SCORES[:, 0], np.array([np.nan])), "scores must lie"),
        (lambda: qes.roc_auc(SCORES[:, 0], SCORES[:0, 0]), "no scores"),
        (lambda: qes.quantise_weights(LOGITS, np.int32(40)), "bits must be"),
        (lambda: hwmodel.with_early_exit(np.ones(2), np.array([0.2, 0.2])), "sum must be 1"),
        (lambda: hwmodel.mixed(FLOW, FLOW._replace(pass_rate=90), 0.5), "pass_rate"),
        (lambda: hwmodel.battery_hours(hwmodel.Platform(), 1e6, -1, 5), "frames_per_s"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_two_gates_of_one_rule_are_judged_apart():
    gates = [GATE, attacks.Gate("margin", 0.9)]
    offloaded = attacks.judge(attacks.Pipeline(MODEL, gates), IMAGES, IMAGES).offloaded
    top = np.sort(np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True))
    margins = top[:, -1] - top[:, -2]
    assert offloaded["margin"].tolist() == (margins <= 0.3).tolist()
    assert offloaded["margin_2"].tolist() == (margins <= 0.9).tolist() != [False] * len(IMAGES)


def test_what_jax_builds_and_what_is_merely_large_passes():
    axes, gates = attacks.Gate("margin", None, 0), attacks.Gate("margin", 0.3, jnp.array([1.0, 2]))
    assert jax.vmap(attacks.Gate.signal, (axes, None))(gates, LOGITS).shape == (2, len(LOGITS))
    assert jax.grad(lambda gate: gate.signal(LOGITS).sum())(GATE).temperature < 0
    assert attacks.pgd_l2(MODEL, 3.0).ball.radius == 3
