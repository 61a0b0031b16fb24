"""Calibration, confidence gates, attacks on a model's label or gate, and preprocessing defences."""

from attacks.attack import Aim, Attack, Attacked, Chain, Stop
from attacks.balls import Ball, L2Ball, LinfBall
from attacks.calibration import (
    TEMPERATURE_BOUNDS,
    TemperatureFit,
    expected_calibration_error,
    fit_temperature,
    logits_from_probabilities,
)
from attacks.defences import (
    DEFENCES,
    Defence,
    Transform,
    add_noise,
    bpda,
    in_turn,
    median_filter,
    recompress,
    reduce_depth,
    resize_and_pad,
)
from attacks.engine import run
from attacks.gate_objectives import gate_doubt
from attacks.gate_recipes import gate_pgd
from attacks.gates import GATES, Gate, fit_gate
from attacks.judging import Judgement, Pipeline, Routing, judge, natural_selection_rate, routing
from attacks.label_objectives import (
    clean_prediction,
    cross_entropy,
    divergence,
    logit_margin,
    logit_ratio,
    rival_margin,
    rival_ratio,
    rivals,
)
from attacks.label_recipes import (
    apgd,
    auto_attack,
    bim,
    carlini_wagner,
    di_fgsm,
    fab,
    ffgsm,
    fgsm,
    mi_fgsm,
    pgd,
    pgd_l2,
    square,
    tpgd,
)
from attacks.noise import gaussian_noise, sign_noise
from attacks.objectives import Model, Objective, Progress, of_logits
from attacks.searches.adaptive_steps import AdaptiveSteps
from attacks.searches.boundary_steps import BoundarySteps
from attacks.searches.gradient_steps import GradientSteps, momentum
from attacks.searches.guesses import Guesses
from attacks.searches.penalty_steps import PenaltySteps
from attacks.searches.protocol import Search, SearchState
from attacks.searches.random_squares import RandomSquares
from attacks.trees import as_pytree
from attacks.wrappers import averaged, through, varied

__all__ = [
    "DEFENCES",
    "GATES",
    "TEMPERATURE_BOUNDS",
    "AdaptiveSteps",
    "Aim",
    "Attack",
    "Attacked",
    "Ball",
    "BoundarySteps",
    "Chain",
    "Defence",
    "Gate",
    "GradientSteps",
    "Guesses",
    "Judgement",
    "L2Ball",
    "LinfBall",
    "Model",
    "Objective",
    "PenaltySteps",
    "Pipeline",
    "Progress",
    "RandomSquares",
    "Routing",
    "Search",
    "SearchState",
    "Stop",
    "TemperatureFit",
    "Transform",
    "add_noise",
    "apgd",
    "as_pytree",
    "auto_attack",
    "averaged",
    "bim",
    "bpda",
    "carlini_wagner",
    "clean_prediction",
    "cross_entropy",
    "di_fgsm",
    "divergence",
    "expected_calibration_error",
    "fab",
    "ffgsm",
    "fgsm",
    "fit_gate",
    "fit_temperature",
    "gate_doubt",
    "gate_pgd",
    "gaussian_noise",
    "in_turn",
    "judge",
    "logit_margin",
    "logit_ratio",
    "logits_from_probabilities",
    "median_filter",
    "mi_fgsm",
    "momentum",
    "natural_selection_rate",
    "of_logits",
    "pgd",
    "pgd_l2",
    "recompress",
    "reduce_depth",
    "resize_and_pad",
    "rival_margin",
    "rival_ratio",
    "rivals",
    "routing",
    "run",
    "sign_noise",
    "square",
    "through",
    "tpgd",
    "varied",
]
