"""Calibration, confidence gates, and attacks on a model's label or gate."""

from attacks.balls import Ball, L2Ball, LinfBall
from attacks.calibration import (
    TEMPERATURE_BOUNDS,
    TemperatureFit,
    expected_calibration_error,
    fit_temperature,
    logits_from_probabilities,
)
from attacks.engine import Attack, Attacked, Stop, run
from attacks.gates import GATES, Gate, fit_gate
from attacks.judging import Judgement, Pipeline, Routing, judge, natural_selection_rate, routing
from attacks.objectives import Model, Objective, Progress, as_pytree, cross_entropy, gate_doubt
from attacks.recipes import gate_pgd, pgd, sign_noise
from attacks.searches import GradientSteps, Search, SearchState

__all__ = [
    "GATES",
    "TEMPERATURE_BOUNDS",
    "Attack",
    "Attacked",
    "Ball",
    "Gate",
    "GradientSteps",
    "Judgement",
    "L2Ball",
    "LinfBall",
    "Model",
    "Objective",
    "Pipeline",
    "Progress",
    "Routing",
    "Search",
    "SearchState",
    "Stop",
    "TemperatureFit",
    "as_pytree",
    "cross_entropy",
    "expected_calibration_error",
    "fit_gate",
    "fit_temperature",
    "gate_doubt",
    "gate_pgd",
    "judge",
    "logits_from_probabilities",
    "natural_selection_rate",
    "pgd",
    "routing",
    "run",
    "sign_noise",
]
