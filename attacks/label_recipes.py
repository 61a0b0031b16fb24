"""Named attacks on the label. Defaults follow each one's paper.

`epsilon` is in the L-infinity norm unless a recipe says L2. A `stop` of `first_success` finds the
same successes or more, sooner and with smaller perturbations.
"""

import dataclasses
import math

from attacks import label_objectives as losses
from attacks.attack import Attack, Chain, Count, Number, Stop
from attacks.balls import L2Ball, LinfBall
from attacks.defences import resize_and_pad
from attacks.objectives import Model
from attacks.searches.adaptive_steps import AdaptiveSteps
from attacks.searches.boundary_steps import BoundarySteps
from attacks.searches.gradient_steps import GradientSteps, momentum
from attacks.searches.penalty_steps import PenaltySteps
from attacks.searches.random_squares import RandomSquares
from attacks.wrappers import varied


def fgsm(model: Model, epsilon: Number, eight_bit: bool = True) -> Attack:
    """Goodfellow et al. (2015): one step of the whole budget."""
    return bim(model, epsilon, 1, eight_bit, step_size=epsilon)


def ffgsm(model: Model, epsilon: Number, eight_bit: bool = True) -> Attack:
    """Wong et al. (2020): a random start, then one step of 1.25 budgets."""
    return pgd(model, epsilon, 1, eight_bit, step_size=1.25 * epsilon)


def bim(
    model: Model,
    epsilon: Number,
    steps: Count = 10,
    eight_bit: bool = True,
    stop: Stop = "last_step",
    step_size: Number | None = None,
) -> Attack:
    """Kurakin et al. (2017): steps of epsilon/4 from the clean image."""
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
    """Madry et al. (2018): BIM from a random start. If `targeted`, labels are classes to reach."""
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
    attack = pgd(model, epsilon, steps, eight_bit, stop, step_size, restarts, targeted)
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
    """Dong et al. (2018): BIM with momentum."""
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
    """Xie et al. (2019): BIM on an image that is resized and padded at random."""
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
    """TRADES' attack (Zhang et al., 2019): away from the clean prediction. It needs no labels."""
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
    """Carlini and Wagner (2017): the least L2 perturbation. No query lies beyond `epsilon`."""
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
) -> Attack:
    """Croce and Hein (2020). `loss` is `ce`, `dlr`, or `targeted`: DLR toward each rival."""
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
        LinfBall(epsilon),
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
) -> Attack:
    """Croce and Hein (2020), targeted: the nearest boundary with each rival in turn."""
    objective, aim = losses.rival_margin(model), losses.rivals(model)
    return Attack(
        objective,
        LinfBall(1.0),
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
) -> Attack:
    """Andriushchenko et al. (2020): from logits alone, in at most `steps` + 2 queries a run."""
    objective, search = losses.logit_margin(model), RandomSquares(steps)
    return Attack(
        objective,
        LinfBall(epsilon),
        search,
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
) -> Chain:
    """Croce and Hein's standard ensemble. Square gets `queries`, by default 50 for each step."""
    first, *later = (
        apgd(model, epsilon, steps, eight_bit, stop or "best_step"),
        apgd(model, epsilon, steps, eight_bit, stop or "best_step", loss="targeted"),
        fab(model, epsilon, steps, eight_bit, stop or "closest"),
        square(model, epsilon, 50 * steps if queries is None else queries, eight_bit),
    )
    return first, *(dataclasses.replace(attack, check_clean=False) for attack in later)


def _step(epsilon: Number, asked: Number | None) -> Number:
    return epsilon / 4 if asked is None else asked
