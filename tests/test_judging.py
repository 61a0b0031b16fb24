import itertools

import jax
import numpy as np
import pytest
from linear_models import IMAGES, LABELS, MODEL

import attacks

# The prediction is the label, the image is offloaded, the detector flags it.
CASES = np.array(list(itertools.product([False, True], repeat=3)))
BY_HAND = {
    "wrong_label": lambda same, offloaded: not same,
    "target_label": lambda same, offloaded: same,
    "offload": lambda same, offloaded: offloaded,
    "offload_same_label": lambda same, offloaded: same and offloaded,
}


@pytest.mark.parametrize("goal", BY_HAND)
def test_a_goal_is_judged_by_its_own_test_and_a_flagged_image_never_wins(goal):
    same, offloaded, flagged = CASES.T
    given = (goal, np.where(same, 3, 5), np.full(8, 3), offloaded)
    met = [bool(BY_HAND[goal](*case[:2])) for case in CASES]
    assert attacks.won(*given).tolist() == met
    assert attacks.won(*given, flagged).tolist() == (np.array(met) > flagged).tolist()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("label",), "unknown goal"),
        (("wrong_label", np.zeros(2)), "needs the predictions and the labels"),
        (("offload",), "needs the gate's decisions"),
    ],
)
def test_what_a_goal_lacks_is_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        attacks.won(*arguments)


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("stop", ["first_success", "best_step", "last_step", "closest"])
def test_a_search_that_roams_keeps_to_its_budget_under_every_stop(stop):
    attack = attacks.fab(MODEL, 1 / 255, steps=3, stop=stop)
    attacked = attacks.run(attack, jax.random.key(0), IMAGES, LABELS)
    assert np.abs(attacked.images - IMAGES).max() <= 1 / 255 + 1e-6
