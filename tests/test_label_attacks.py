import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.tree_util import Partial
from linear_models import IMAGES, KEY, LABELS, LOGITS, MODEL, WEIGHTS, distances, fooled, norms
from scipy.optimize import linprog

import attacks
from attacks.searches import random_squares
from attacks.searches.boundary_steps import shortest_move
from experiments import attackers
from experiments.common.batching import to_float, to_uint8

pytestmark = pytest.mark.usefixtures("quick_compilation")
EPSILON = float(np.sort(distances(1))[14:16].mean())  # 15 of the 24 images can be fooled.
GATE = attacks.Gate("margin", 0.3)
EXTREME = np.concatenate([IMAGES[:4], IMAGES[:2].round()])
IN_EITHER_NORM = [
    f"{n}_l2"
    for n, entry in attackers.LABEL_ATTACKS.items()
    if "_l2" not in n and entry.takes("norm")
]
BOUNDED = [
    pytest.param(on_gate, name, marks=[pytest.mark.slow] * (name in IN_EITHER_NORM))
    for on_gate, table in enumerate((attackers.LABEL_ATTACKS, attackers.GATE_ATTACKS))
    for name, entry in table.items()
    if entry.norm != "deviation" and entry.knowledge != "choice"
]


@pytest.mark.parametrize(("on_gate", "name"), BOUNDED)
@settings(max_examples=8)
@given(epsilon=st.floats(0, 0.3), eight_bit=st.booleans())
def test_every_attack_stays_in_its_ball_in_range_and_on_the_grid(on_gate, name, epsilon, eight_bit):
    _, entry = attackers.find(name, on_gate)
    gate, options = GATE if on_gate else None, {"steps": 5} if entry.takes("steps") else {}
    threat = attackers.ThreatModel(MODEL, gate, epsilon, eight_bit, surrogate=(MODEL, gate))
    if entry.knowledge == "universal":
        delta = attackers.fit_universal(entry, threat, 0, *[to_uint8(IMAGES)] * 2, **options)
        threat = threat._replace(perturbation=delta)
    plan = attackers.perturber(entry, threat, **options)
    images = np.asarray(plan.perturb(KEY, EXTREME, MODEL(EXTREME).argmax(1)).images)
    order = 2 if entry.norm == "l2" else np.inf
    assert np.linalg.norm((images - EXTREME).reshape(6, -1), order, axis=1).max() <= epsilon + 1e-5
    assert images.min() >= 0 and images.max() <= 1
    if eight_bit:
        np.testing.assert_allclose(images, to_float(to_uint8(images)), atol=2e-7)


@pytest.mark.parametrize(
    "attack",
    [
        attacks.apgd(MODEL, EPSILON, 20, False, loss="targeted"),
        attacks.fab(MODEL, EPSILON, 30, False),
        attacks.auto_attack(MODEL, EPSILON, 20, False),
    ],
)
def test_an_attack_on_each_rival_fools_exactly_the_images_that_can_be(attack):
    attacked = attacks.run(attack, KEY, IMAGES, LABELS)
    np.testing.assert_array_equal(fooled(attacked.images), distances(1) < EPSILON)


@pytest.mark.parametrize("name", ["bim", "pgd", "mi_fgsm", "apgd_ce", "apgd_dlr", "square"])
def test_the_others_fool_nearly_all_of_those(name):
    threat = attackers.ThreatModel(MODEL, None, EPSILON, eight_bit=False)
    attacked = attackers.perturber(attackers.LABEL_ATTACKS[name], threat).perturb(
        KEY, IMAGES, LABELS
    )
    assert 13 <= fooled(attacked.images).sum() <= 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least"), [("apgd_t_l2", 15), ("fab_l2", 15), ("autoattack_l2", 15), ("square_l2", 9)]
)
def test_in_l2_they_fool_the_images_that_can_be_and_no_others(name, least):
    radius = float(np.sort(distances(2))[14:16].mean())
    threat = attackers.ThreatModel(MODEL, None, radius, eight_bit=False)
    perturb = attackers.perturber(attackers.LABEL_ATTACKS[name], threat).perturb
    wrong = fooled(perturb(KEY, IMAGES, LABELS).images)
    assert wrong.sum() >= least and not wrong[distances(2) > radius].any()


@pytest.mark.parametrize("side", [3, 6, 7])
def test_the_l2_squares_pattern_is_its_papers(side):
    """Each half is a stack of centred squares, of which the kth is 1/k^2 high."""

    def half(height):
        stack = np.zeros((height, side))
        for k in range(side // 2 + 1):
            top, left = height // 2 - k, side // 2 - k
            stack[max(top, 0) : top + 2 * k + 1, max(left, 0) : left + 2 * k + 1] += (k + 1) ** -2
        return stack / np.linalg.norm(stack)

    expected = np.concatenate([half(side // 2), -half(side - side // 2)]) / 2**0.5
    place = np.indices((10, 10))[..., None] - 2
    painted = random_squares._peak_and_trough(tuple(place), side)[..., 0]
    np.testing.assert_allclose(painted, np.pad(expected, (2, 8 - side)), atol=1e-6)


def test_autoattacks_squares_shrink_as_in_a_run_of_ten_thousand():
    """By the reference's schedule, the 31st square has half of the first one's area."""
    clean, ball = jnp.full((20, 20, 1), 0.5), attacks.LinfBall(0.1)

    def area(attack):
        state = attacks.SearchState(0 * clean, (jnp.array(30), jnp.inf, 0 * clean))
        query = lambda _: attacks.Progress(jnp.zeros(()), False)  # noqa: E731
        return np.count_nonzero(attack.search.step(KEY, query, ball, clean, state)[0].delta)

    assert area(attacks.auto_attack(MODEL, 0.1)[-1]) == round((400 * 0.8 / 2) ** 0.5) ** 2
    assert area(attacks.square(MODEL, 0.1)) == round((400 * 0.8 / 4) ** 0.5) ** 2


@pytest.mark.parametrize(
    ("norm", "dual"), [("linf", 1), pytest.param("l2", 2, marks=pytest.mark.slow)]
)
def test_within_a_mask_it_fools_exactly_the_images_that_those_pixels_can(norm, dual):
    mask = np.tri(6, dtype=bool)
    reachable = distances(dual, mask)
    radius = float(np.sort(reachable)[9:11].mean())
    attack = attacks.apgd(MODEL, radius, 20, False, loss="targeted", norm=norm)
    images = np.asarray(attacks.run(attacks.within(attack, mask), KEY, IMAGES, LABELS).images)
    np.testing.assert_array_equal(images[:, ~mask], IMAGES[:, ~mask])
    np.testing.assert_array_equal(fooled(images), reachable < radius)
    with pytest.raises(ValueError, match="the mask is"):
        attacks.run(attacks.within(attack, mask[:1]), KEY, IMAGES, LABELS)


def test_fgsm_and_mi_fgsm_are_their_papers_formulas():
    def gradient(x):
        loss = optax.softmax_cross_entropy_with_integer_labels
        return np.asarray(jax.grad(lambda x: loss(MODEL(x) / 4, LABELS).sum())(x))

    model = Partial(MODEL.func, WEIGHTS / 4)
    attacked = attacks.run(attacks.fgsm(model, 0.05, False), KEY, IMAGES, LABELS)
    np.testing.assert_allclose(
        attacked.images, IMAGES + 0.05 * np.sign(gradient(IMAGES)), atol=1e-6
    )
    x, velocity = IMAGES, 0
    for _ in range(6):
        g = gradient(x)
        velocity = 0.7 * velocity + g / np.abs(g).sum((1, 2, 3), keepdims=True)
        x = np.clip(x + 0.0125 * np.sign(velocity), IMAGES - 0.05, IMAGES + 0.05)
    attacked = attacks.run(attacks.mi_fgsm(model, 0.05, 6, False, decay=0.7), KEY, IMAGES, LABELS)
    assert np.isclose(attacked.images, x, atol=1e-6).mean() > 0.999


def test_carlini_wagner_finds_the_least_distance():
    attack = attacks.carlini_wagner(MODEL, steps=300, eight_bit=False, learning_rate=0.003)
    images = attacks.run(attack, KEY, IMAGES, LABELS).images
    assert fooled(images).all()
    assert np.median(norms(images, 2) / distances(2)) == pytest.approx(1, abs=0.02)
    saved = to_float(
        to_uint8(attacks.run(attacks.carlini_wagner(MODEL), KEY, IMAGES, LABELS).images)
    )
    assert fooled(saved).all()


def test_fab_finds_the_least_distance():
    images = attacks.run(attacks.fab(MODEL, 1.0, 30, False), KEY, IMAGES, LABELS).images
    assert np.median(norms(images, np.inf) / distances(1)) == pytest.approx(1, abs=0.02)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(-3, 3))
def test_fabs_projection_solves_its_linear_program(seed, gain):
    rng = np.random.default_rng(seed)
    image, gradient = rng.random(40), rng.normal(size=40)
    move = shortest_move(attacks.LinfBall(1.0), image, gradient, gain)
    within = np.hstack([np.vstack([np.eye(40), -np.eye(40)]), -np.ones((80, 1))])
    bounds = [*zip(-image, 1 - image, strict=True), (0, None)]
    best = linprog(np.eye(41)[-1], within, np.zeros(80), [[*gradient, 0]], [gain], bounds)
    assert np.abs(move).max() == pytest.approx(best.fun, abs=1e-4)
    assert gradient @ move == pytest.approx(gain, abs=1e-3)


def test_apgd_halves_its_step_at_the_papers_checkpoints():
    """Croce and Hein (2020): of 100 steps, periods start at 22 and shrink by 3, down to 6."""
    search, ball, clean = attacks.AdaptiveSteps(100), attacks.LinfBall(0.5), IMAGES[0]

    def step(state, _):
        state, _ = search.step(KEY, lambda d: (0 * d.sum(), False), ball, clean, state)
        return state, state.memory.period.step_size

    _, sizes = jax.lax.scan(step, search.start(KEY, ball, clean), length=101)
    assert sizes[0] == 1
    assert (np.flatnonzero(np.diff(sizes)) + 1).tolist() == [22, 41, 57, 70, 80, 87, 93, 99]


def test_a_target_is_reached_and_restarts_go_only_to_failures():
    targets = LOGITS.argmin(1)
    attacked = attacks.run(attacks.pgd(MODEL, 0.15, targeted=True), KEY, IMAGES, targets)
    np.testing.assert_array_equal(MODEL(attacked.images).argmax(1), targets)
    attacked = attacks.run(attacks.pgd(MODEL, EPSILON, 10, False, restarts=3), KEY, IMAGES, LABELS)
    assert set(attacked.queries[~fooled(attacked.images)].tolist()) == {33}
    assert attacked.queries.min() == 11


@pytest.mark.parametrize("name", ["cw", "square", "autoattack", "fab", "pgd", "tpgd"])
def test_an_image_that_is_wrong_already_is_returned_after_one_query(name):
    threat = attackers.ThreatModel(MODEL, None, 0.1)
    plan = attackers.perturber(attackers.LABEL_ATTACKS[name], threat, stop="first_success")
    attacked = plan.perturb(KEY, IMAGES, (LABELS + 1) % 5)
    np.testing.assert_array_equal(attacked.images, IMAGES)
    assert (attacked.queries == 1).all()


@pytest.mark.slow
def test_a_chain_does_not_depend_on_the_pool_and_runs_under_jit():
    chain = attacks.auto_attack(MODEL, EPSILON, 3, stop="first_success")
    shared = attacks.run(chain, KEY, IMAGES, LABELS, 5)
    whole = jax.jit(attacks.run, static_argnums=4)(chain, KEY, IMAGES, LABELS, 24)
    np.testing.assert_allclose(shared.images, whole.images, atol=1e-6)
    np.testing.assert_array_equal(shared.queries, whole.queries)
    assert shared.queries.max() == 1 + 4 + 2 * 4 * 4 + 151


@pytest.mark.slow
def test_a_sweep_of_budgets_steps_and_precisions_compiles_once():
    traces = []

    def counted(images):
        traces.append(1)
        return MODEL(images)

    def sweep(epsilon, steps, eight_bit):
        for recipe in (attacks.auto_attack, attacks.carlini_wagner):
            attacks.run(recipe(counted, epsilon, steps, eight_bit), KEY, IMAGES[:6], LABELS[:6])
        return len(traces)

    assert sweep(0.001, 2, True) == sweep(0.002, 3, False) == sweep(0.1, 4, True)


def first_pixel(images):
    return images[:, 0, 0]


def test_a_loss_refuses_too_few_classes():
    for objective, classes, label in (
        (attacks.logit_ratio, 2, 0),
        (attacks.logit_margin, 1, 0),
        (attacks.rival_ratio, 3, (0, 1)),
    ):
        with pytest.raises(ValueError, match=f"needs at least {classes + 1} classes"):
            objective(first_pixel)(KEY, jnp.ones((1, 1, classes)), label)


def test_the_best_other_logit_may_be_negative():
    logits = jnp.array([[[-1.0, -2, -3]]])
    assert attacks.logit_margin(first_pixel)(KEY, logits, 0).value == -2 - -1
    assert attacks.logit_ratio(first_pixel)(KEY, logits, 0).value == -0.5


def test_gaussian_noise_has_its_deviation():
    noisy = attacks.gaussian_noise(KEY, jnp.full((100, 8, 8, 3), 128 / 255), 0.05)
    assert noisy.std() == pytest.approx(0.05, rel=0.02)


def test_masked_gradients_are_told_from_a_robust_model():
    def signs(model, epsilon):
        threat = attackers.ThreatModel(model, None, epsilon)
        failed = ~fooled(attacks.run(attacks.bim(model, epsilon), KEY, IMAGES, LABELS).images)
        assert failed.sum() > 8
        return attackers.masking_warnings(threat, to_uint8(IMAGES), LABELS, failed, seed=0)

    assert len(signs(lambda x: MODEL(jnp.round(x * 255) / 255), 0.05)) == 2
    assert signs(MODEL, EPSILON) == []


def test_a_rule_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="restarts need"):
        attacks.pgd(MODEL, 0.1, stop="last_step", restarts=2)
    with pytest.raises(ValueError, match="needs a most_distance"):
        dataclasses.replace(attacks.pgd(MODEL, 0.1), stop="closest")
