"""Calibration, confidence gates, attacks on a model's label or gate, and preprocessing defences."""

from attacks.attack import Aim, Attack, Attacked, Chain, Stop, links
from attacks.balls import Ball, L2Ball, LinfBall, MaskedBall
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
from attacks.evasion import TACTICS, Suspicion, Tactic, aware_attack, evading
from attacks.gate_objectives import (
    erasure,
    flatness,
    gate_decision,
    gate_doubt,
    quiet_doubt,
    rival_doubt,
)
from attacks.gate_recipes import (
    decision_only,
    gate_pgd,
    gate_square,
    stealthy,
    transfer,
    universal,
    white_box,
)
from attacks.gates import GATES, Gate, fit_gate
from attacks.judging import Goal, Judgement, Pipeline, Routing, judge, routing, won
from attacks.label_objectives import (
    clean_probabilities,
    cross_entropy,
    divergence,
    logit_margin,
    logit_ratio,
    prediction,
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
from attacks.masking import Masking, masking_signs
from attacks.noise import gaussian_noise, sign_noise
from attacks.objectives import Model, Objective, Progress, imitated, of_logits
from attacks.searches.adaptive_steps import AdaptiveSteps
from attacks.searches.boundary_steps import BoundarySteps
from attacks.searches.focused_steps import FocusedSteps
from attacks.searches.gradient_steps import GradientSteps, momentum
from attacks.searches.guesses import Guesses, random_signs, random_waves
from attacks.searches.penalty_steps import PenaltySteps
from attacks.searches.protocol import Search, SearchState
from attacks.searches.random_squares import RandomSquares, RandomSquaresL2
from attacks.selection import natural_selection, natural_selection_rate
from attacks.trees import as_pytree
from attacks.universal_fit import apply_universal, fit_universal
from attacks.unmasking import differentiable, takes_a_key
from attacks.wrappers import adaptive, averaged, through, varied, within

__all__ = [
    "DEFENCES",
    "GATES",
    "TACTICS",
    "TEMPERATURE_BOUNDS",
    "AdaptiveSteps",
    "Aim",
    "Attack",
    "Attacked",
    "Ball",
    "BoundarySteps",
    "Chain",
    "Defence",
    "FocusedSteps",
    "Gate",
    "Goal",
    "GradientSteps",
    "Guesses",
    "Judgement",
    "L2Ball",
    "LinfBall",
    "MaskedBall",
    "Masking",
    "Model",
    "Objective",
    "PenaltySteps",
    "Pipeline",
    "Progress",
    "RandomSquares",
    "RandomSquaresL2",
    "Routing",
    "Search",
    "SearchState",
    "Stop",
    "Suspicion",
    "Tactic",
    "TemperatureFit",
    "Transform",
    "adaptive",
    "add_noise",
    "apgd",
    "apply_universal",
    "as_pytree",
    "auto_attack",
    "averaged",
    "aware_attack",
    "bim",
    "bpda",
    "carlini_wagner",
    "clean_probabilities",
    "cross_entropy",
    "decision_only",
    "di_fgsm",
    "differentiable",
    "divergence",
    "erasure",
    "evading",
    "expected_calibration_error",
    "fab",
    "ffgsm",
    "fgsm",
    "fit_gate",
    "fit_temperature",
    "fit_universal",
    "flatness",
    "gate_decision",
    "gate_doubt",
    "gate_pgd",
    "gate_square",
    "gaussian_noise",
    "imitated",
    "in_turn",
    "judge",
    "links",
    "logit_margin",
    "logit_ratio",
    "logits_from_probabilities",
    "masking_signs",
    "median_filter",
    "mi_fgsm",
    "momentum",
    "natural_selection",
    "natural_selection_rate",
    "of_logits",
    "pgd",
    "pgd_l2",
    "prediction",
    "quiet_doubt",
    "random_signs",
    "random_waves",
    "recompress",
    "reduce_depth",
    "resize_and_pad",
    "rival_doubt",
    "rival_margin",
    "rival_ratio",
    "rivals",
    "routing",
    "run",
    "sign_noise",
    "square",
    "stealthy",
    "takes_a_key",
    "through",
    "tpgd",
    "transfer",
    "universal",
    "varied",
    "white_box",
    "within",
    "won",
]
