"""Named attacks on the label. Each builds an Attack, or a chain, for `run`.

Defaults follow each one's paper. `epsilon` is the budget for pixels in [0, 1], in the L-infinity
norm unless a recipe says L2 or is given the `norm` "l2", and `step_size` is by default a quarter of
it. `steps`, `eight_bit`, `stop` and `restarts` are as in `Attack`. A `stop` of `first_success`
finds the same successes or more, sooner and with smaller perturbations.
"""

import dataclasses
import math
from collections.abc import Callable

from attacks import label_objectives as losses
from attacks.attack import Attack, Chain, Count, Number, Stop
from attacks.balls import Ball, L2Ball, LinfBall
from attacks.checks import check_epsilon
from attacks.defences import resize_and_pad
from attacks.objectives import Model
from attacks.searches.adaptive_steps import AdaptiveSteps
from attacks.searches.boundary_steps import BoundarySteps
from attacks.searches.gradient_steps import GradientSteps, momentum
from attacks.searches.penalty_steps import PenaltySteps
from attacks.searches.random_squares import REFERENCE_STEPS, RandomSquares, RandomSquaresL2
from attacks.wrappers import varied

_BALLS: dict[str, Callable[[Number], Ball]] = {"linf": LinfBall, "l2": L2Ball}


def fgsm(model: Model, epsilon: Number, eight_bit: bool = True) -> Attack:
    """FGSM (Goodfellow et al., 2015): one step of `epsilon` along the loss gradient's sign."""
    return bim(model, epsilon, 1, eight_bit, step_size=epsilon)


def ffgsm(model: Model, epsilon: Number, eight_bit: bool = True) -> Attack:
    """Fast FGSM (Wong et al., 2020): a random start, then one sign step of 1.25 `epsilon`."""
    return pgd(model, epsilon, 1, eight_bit, step_size=1.25 * epsilon)


def bim(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop = "last_step",
    step_size: Number | None = None,
) -> Attack:
    """BIM (Kurakin et al., 2017): sign steps on the cross-entropy, from the clean image."""
    search = GradientSteps(_step(epsilon, step_size))
    return Attack(losses.cross_entropy(model), LinfBall(epsilon), search, steps, stop, eight_bit)


def pgd(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop | None = None,
    step_size: Number | None = None,
    restarts: int = 1,
    targeted: bool = False,
) -> Attack:
    """PGD (Madry et al., 2018): `bim` from a random point in the ball.

    `stop` is by default `last_step`, or `best_step` with restarts. If `targeted`, the labels given
    to `run` are the classes to reach.
    """
    search = GradientSteps(_step(epsilon, step_size), random_start=True)
    objective = losses.cross_entropy(model, targeted)
    stop = stop or ("best_step" if restarts > 1 else "last_step")
    check = stop == "first_success"
    return Attack(
        objective,
        LinfBall(epsilon),
        search,
        steps,
        stop,
        eight_bit,
        restarts=restarts,
        check_clean=check,
    )


def pgd_l2(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop | None = None,
    step_size: Number | None = None,
    restarts: int = 1,
    targeted: bool = False,
) -> Attack:
    """`pgd` in the L2 norm."""
    # An L2 budget may exceed 1, which `pgd` would refuse.
    attack = pgd(model, 0.0, steps, eight_bit, stop, _step(epsilon, step_size), restarts, targeted)
    return dataclasses.replace(attack, ball=L2Ball(epsilon))


def mi_fgsm(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop = "last_step",
    step_size: Number | None = None,
    decay: float = 1.0,
) -> Attack:
    """MI-FGSM (Dong et al., 2018): `bim` with a momentum of `decay` on normalised gradients."""
    search = GradientSteps(_step(epsilon, step_size), transform=momentum(decay, True))
    return Attack(losses.cross_entropy(model), LinfBall(epsilon), search, steps, stop, eight_bit)


def di_fgsm(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop = "last_step",
    step_size: Number | None = None,
    decay: float = 0.0,
    probability: Number = 0.5,
    least_scale: Number = 0.9,
) -> Attack:
    """DI-FGSM (Xie et al., 2019): `mi_fgsm` with gradients through random resizing and padding.

    A step resizes with `probability`, down to `least_scale`. By default there is no momentum.
    """
    attack = mi_fgsm(model, epsilon, steps, eight_bit, stop, step_size, decay)
    objective = varied(attack.objective, resize_and_pad(least_scale), probability)
    return dataclasses.replace(attack, objective=objective)


def tpgd(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop = "last_step",
    step_size: Number | None = None,
) -> Attack:
    """TRADES' attack (Zhang et al., 2019): sign steps on `divergence`. It needs no labels."""
    search = GradientSteps(_step(epsilon, step_size), jitter=0.001)
    objective, aim = losses.divergence(model), losses.clean_probabilities(model)
    check = stop == "first_success"
    return Attack(
        objective, LinfBall(epsilon), search, steps, stop, eight_bit, aim=aim, check_clean=check
    )


def carlini_wagner(
    model: Model,
    epsilon: Number = math.inf,
    steps: Count = 1000,
    eight_bit: bool = True,
    stop: Stop = "closest",
    descents: Count = 9,
    first_weight: Number = 0.001,
    learning_rate: Number = 0.01,
    confidence: Number = 0.0,
) -> Attack:
    """Carlini and Wagner's (2017) search for the least L2 perturbation that changes the label.

    Args:
      model: from images to logits.
      epsilon: an L2 budget, into which every query is projected.
      steps: the most steps of Adam in each descent.
      eight_bit: as in `Attack`.
      stop: as in `Attack`.
      descents: how many weights on the misclassification term are tried, by bisection.
      first_weight: the first of them, the paper's c.
      learning_rate: Adam's.
      confidence: the lead in logits that a wrong class must exceed, the paper's kappa.
    """
    return Attack(
        losses.logit_margin(model, confidence),
        L2Ball(epsilon),
        PenaltySteps(steps, descents, first_weight, learning_rate),
        (steps + 1) * descents,
        stop,
        eight_bit,
        check_clean=stop != "first_success",  # Its own first query is the clean image.
        most_distance=epsilon,
    )


def apgd(
    model: Model,
    epsilon: Number,
    steps: Count = 100,
    eight_bit: bool = True,
    stop: Stop = "best_step",
    restarts: int = 1,
    loss: str = "ce",
    norm: str = "linf",
) -> Attack:
    """APGD (Croce and Hein, 2020): PGD with momentum, whose step size halves when it stalls.

    `loss` is `ce` for the cross-entropy, `dlr` for `logit_ratio`, or `targeted` for a run of
    `rival_ratio` toward each of `rivals`.
    """
    objectives = {
        "ce": losses.cross_entropy,
        "dlr": losses.logit_ratio,
        "targeted": losses.rival_ratio,
    }
    if loss not in objectives:
        raise ValueError(f"unknown loss {loss!r}; choose from {', '.join(objectives)}")
    objective, search = objectives[loss](model), AdaptiveSteps(steps)
    aim = losses.rivals(model) if loss == "targeted" else None
    return Attack(
        objective,
        _ball(norm, epsilon),
        search,
        steps,
        stop,
        eight_bit,
        restarts=restarts,
        aim=aim,
        check_clean=True,
    )


def fab(
    model: Model,
    epsilon: Number,
    steps: Count = 100,
    eight_bit: bool = True,
    stop: Stop = "closest",
    norm: str = "linf",
) -> Attack:
    """Targeted FAB (Croce and Hein, 2020): seeks the nearest boundary with each of `rivals`.

    The search may roam beyond `epsilon`, but only an image within it is returned.
    """
    whole_range = 1.0 if norm == "linf" else math.inf
    check_epsilon(epsilon, whole_range)  # The ball cannot vouch for it.
    objective, aim = losses.rival_margin(model), losses.rivals(model)
    return Attack(
        objective,
        _ball(norm, whole_range),
        BoundarySteps(),
        steps,
        stop,
        eight_bit,
        aim=aim,
        check_clean=True,
        most_distance=epsilon,
    )


def square(
    model: Model,
    epsilon: Number,
    steps: Count = 5000,
    eight_bit: bool = True,
    stop: Stop = "first_success",
    restarts: int = 1,
    norm: str = "linf",
    rescale: bool = True,
) -> Attack:
    """Square (Andriushchenko et al., 2020): a random search that sees logits but no gradient.

    A run takes at most `steps` + 2 queries. With `rescale` the squares shrink over those, and
    otherwise as in a run of 10,000.
    """
    squares = RandomSquaresL2 if norm == "l2" else RandomSquares
    return Attack(
        losses.logit_margin(model),
        _ball(norm, epsilon),
        squares(steps if rescale else REFERENCE_STEPS),
        steps,
        stop,
        eight_bit,
        restarts=restarts,
        check_clean=True,
    )


def auto_attack(
    model: Model,
    epsilon: Number,
    steps: Count = 100,
    eight_bit: bool = True,
    stop: Stop | None = None,
    queries: Count | None = None,
    norm: str = "linf",
) -> Chain:
    """Croce and Hein's standard AutoAttack: a chain of `apgd`, targeted `apgd`, `fab`, `square`.

    The first three get `steps` for each run. Square gets `queries`, by default 50 times `steps`,
    and as in the reference its schedule is not rescaled to them.
    """
    queries = 50 * steps if queries is None else queries
    first, *later = (
        apgd(model, epsilon, steps, eight_bit, stop or "best_step", norm=norm),
        apgd(model, epsilon, steps, eight_bit, stop or "best_step", loss="targeted", norm=norm),
        fab(model, epsilon, steps, eight_bit, stop or "closest", norm),
        square(model, epsilon, queries, eight_bit, norm=norm, rescale=False),
    )
    return first, *(dataclasses.replace(attack, check_clean=False) for attack in later)


def _ball(norm: str, radius: Number) -> Ball:
    if norm not in _BALLS:
        raise ValueError(f"unknown norm {norm!r}; choose from {', '.join(_BALLS)}")
    return _BALLS[norm](radius)


def _step(epsilon: Number, asked: Number | None) -> Number:
    return epsilon / 4 if asked is None else asked
