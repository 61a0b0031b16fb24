import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial

import attacks
from attacks import python_pool
from experiments import classifiers
from experiments.common.batching import to_float, to_uint8

pytestmark = pytest.mark.usefixtures("quick_compilation")
KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
IMAGES = to_float(RNG.integers(0, 256, (83, 4, 4, 3), dtype=np.uint8))
WEIGHTS = RNG.normal(size=48).astype(np.float32)
GATE = attacks.Gate("margin", 0.6)


def linear(weights, images):
    gap = jnp.sum((images.reshape(len(images), -1) - 0.5) * weights, axis=1)
    return jnp.stack([gap, jnp.zeros_like(gap)], axis=1)


MODEL = Partial(linear, WEIGHTS)
LABELS = np.asarray(MODEL(IMAGES).argmax(1))


def worst_case(epsilon):
    """For a linear model the best perturbation is a corner of the ball."""
    toward_doubt = np.where(LABELS, 1, -1)[:, None] * np.sign(WEIGHTS)
    return np.clip(IMAGES + epsilon * toward_doubt.reshape(IMAGES.shape), 0, 1).astype(np.float32)


@pytest.mark.parametrize("scale", [1, 1000])  # The larger one saturates the softmax.
def test_pgd_reaches_the_closed_form_optimum(scale):
    attack = attacks.pgd(Partial(linear, scale * WEIGHTS), 8 / 255)
    attacked = attacks.run(attack, KEY, IMAGES, LABELS)
    np.testing.assert_array_equal(to_uint8(attacked.images), to_uint8(worst_case(8 / 255)))
    assert (attacked.queries == 10).all()


def test_the_gate_attack_succeeds_exactly_where_it_can():
    attacked = attacks.run(attacks.gate_pgd(MODEL, GATE, 8 / 255), KEY, IMAGES)
    corner = MODEL(worst_case(8 / 255))
    possible = GATE.offloads(MODEL(IMAGES)) | GATE.offloads(corner) | (corner.argmax(1) != LABELS)
    assert 0 < possible.sum() < len(IMAGES)
    np.testing.assert_array_equal(
        GATE.offloads(MODEL(to_float(to_uint8(attacked.images)))), possible
    )
    assert (attacked.queries[~possible] == 41).all()
    already = np.asarray(GATE.offloads(MODEL(IMAGES)))
    assert already.any() and (attacked.queries[already] == 1).all()
    np.testing.assert_array_equal(attacked.images[already], IMAGES[already])


def test_the_best_step_survives_an_overshoot():
    def peak(key, image, label):
        return attacks.Progress(-jnp.abs(image.sum() - 0.59), jnp.array(False))

    attack = attacks.Attack(
        peak, attacks.LinfBall(0.5), attacks.GradientSteps(0.1), 2, "best_step", False
    )
    start = jnp.full((1, 1, 1, 1), 0.5)
    assert attacks.run(attack, KEY, start).images.item() == pytest.approx(0.6)
    last = dataclasses.replace(attack, stop="last_step")
    assert attacks.run(last, KEY, start).images.item() == pytest.approx(0.5)


def test_no_budget_changes_nothing_through_batch_norm():
    model, images = classifiers.load("cifar100-edge").model, np.tile(IMAGES[:3], (1, 8, 8, 1))
    attacked = attacks.run(attacks.pgd(model, 0.0, 2), KEY, images, np.zeros(3, int))
    np.testing.assert_array_equal(attacked.images, images)


@given(st.floats(0, 0.3), st.booleans(), st.sampled_from([attacks.LinfBall, attacks.L2Ball]))
def test_results_lie_in_the_ball_and_on_the_grid(epsilon, eight_bit, ball):
    search = attacks.GradientSteps(epsilon / 3, random_start=True)
    attack = attacks.Attack(
        attacks.cross_entropy(MODEL), ball(epsilon), search, 4, "last_step", eight_bit
    )
    images = np.asarray(attacks.run(attack, KEY, IMAGES, LABELS).images)
    order = np.inf if ball is attacks.LinfBall else 2
    assert np.linalg.norm((images - IMAGES).reshape(83, -1), order, axis=1).max() <= epsilon + 1e-5
    assert images.min() >= 0 and images.max() <= 1
    if eight_bit:
        np.testing.assert_allclose(images, to_float(to_uint8(images)), atol=2e-7)


def test_the_l2_projection_moves_only_what_is_outside():
    points = jnp.array([[0.3, 0.4], [3, 4], [0, 0]])
    projected = jax.vmap(attacks.L2Ball(1.0).project)(points)
    np.testing.assert_allclose(projected, [[0.3, 0.4], [0.6, 0.8], [0, 0]], rtol=1e-6)


@pytest.mark.parametrize("stop", ["first_success", "best_step", "last_step"])
def test_the_pool_and_the_batch_do_not_change_the_result(stop):
    attack = dataclasses.replace(attacks.pgd(MODEL, 16 / 255, 3), stop=stop)
    whole = attacks.run(attack, KEY, IMAGES, LABELS, pool_size=83)
    for count, pool_size in ((83, 1), (83, 7), (20, 8)):
        part = attacks.run(attack, KEY, IMAGES[:count], LABELS[:count], pool_size)
        np.testing.assert_array_equal(part.images, whole.images[:count])
        np.testing.assert_array_equal(part.queries, whole.queries[:count])


def test_nor_does_restarting_all_slots_at_once_as_a_gpu_does(monkeypatch):
    attack = attacks.pgd(MODEL, 16 / 255, 3, stop="first_success", restarts=2)
    in_turn = attacks.run(attack, KEY, IMAGES, LABELS)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    at_once = attacks.run(attack, KEY, IMAGES, LABELS, pool_size=11)  # A size that is traced anew.
    assert len(set(in_turn.queries.tolist())) > 3
    jax.tree.map(np.testing.assert_array_equal, at_once, in_turn)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU pads nothing")
def test_a_few_images_of_any_count_share_one_program_and_get_their_own_results():
    attack = attacks.apgd(MODEL, 16 / 255, 3, stop="first_success")
    labels = np.where(np.arange(83) % 5, LABELS, 1 - LABELS)  # Some are wrong when clean.
    whole, programs = attacks.run(attack, KEY, IMAGES, labels), set()
    assert (whole.queries[::5] == 1).all() and (whole.queries > 1).sum() == 83 - 17
    for count in (2, 13, 64):
        part = attacks.run(attack, KEY, IMAGES[:count], labels[:count])
        np.testing.assert_array_equal(part.images, whole.images[:count])
        np.testing.assert_array_equal(part.queries, whole.queries[:count])
        programs.add(python_pool._until_a_run_ends._cache_size())
    assert len(programs) == 1 and programs != {0}


def test_budgets_share_one_compilation_and_can_be_mapped():
    traces = []

    def counted(images):
        traces.append(1)
        return MODEL(images)

    def attacked(epsilon):
        return attacks.run(attacks.gate_pgd(counted, GATE, epsilon), KEY, IMAGES[:9]).images

    budgets = jnp.array([2, 4, 8]) / 255
    one_by_one = np.stack([attacked(epsilon) for epsilon in budgets])
    assert len(traces) == 1
    np.testing.assert_allclose(jax.jit(jax.vmap(attacked))(budgets), one_by_one, atol=1e-6)


def test_attacks_share_the_models_trace_and_a_chains_links_one_program():
    traces = {"model": 0, "detector": 0}

    def model(images):
        traces["model"] += 1
        return MODEL(images)

    def suspicion(image):
        traces["detector"] += 1
        return image.mean() + 1  # It flags all, so every tactic runs.

    aware = attacks.aware_attack(attacks.cross_entropy(model), suspicion, 8 / 255, steps=2)
    for attack in (attacks.pgd(model, 8 / 255), attacks.gate_pgd(model, GATE, 8 / 255), aware):
        attacked = attacks.run(attack, KEY, IMAGES, LABELS)
    assert (attacked.queries == 3 * len(attacks.TACTICS)).all()
    assert traces == {"model": 1, "detector": 1}


def test_an_images_random_start_is_jaxs_own_draw():
    expected = jax.random.uniform(KEY, (5, 7, 3), minval=-1.0)
    np.testing.assert_array_equal(attacks.LinfBall(1.0).sample(KEY, (5, 7, 3)), expected)


def test_a_model_may_close_over_mapped_weights():
    def attacked(weights):
        attack = attacks.pgd(lambda images: linear(weights, images), 8 / 255)
        return attacks.run(attack, KEY, IMAGES, LABELS).images

    np.testing.assert_allclose(jax.vmap(attacked)(WEIGHTS[None])[0], worst_case(8 / 255), atol=1e-6)


def test_sign_noise_spends_the_budget_evenly():
    levels = to_uint8(attacks.sign_noise(KEY, jnp.full((50, 4, 4, 3), 100 / 255), 0.03)).astype(int)
    assert set(np.unique(levels)) == {93, 107}  # 0.03 is 7.65 levels.
    assert abs(levels.mean() - 100) < 0.5


def test_a_flipped_label_is_no_offload_and_a_kept_one_can_be():
    def model(images):
        return jnp.log(images[:, 0, 0])

    clean = jnp.tile(jnp.array([0.8, 0.1, 0.1]), (2, 1, 1, 1))
    sent = jnp.array([[0.05, 0.9, 0.05], [0.5, 0.3, 0.2]])[:, None, None]
    pipeline = attacks.Pipeline(model, [attacks.Gate("max_softmax", 0.6)], model)
    judgement = attacks.judge(pipeline, clean, sent)
    assert judgement.edge_label.tolist() == [1, 0]
    assert judgement.offloaded["max_softmax"].tolist() == [False, True]
    np.testing.assert_allclose(judgement.linf, [0.8, 0.3], rtol=1e-6)


def test_missing_labels_and_integer_images_are_refused():
    with pytest.raises(ValueError, match="needs labels"):
        attacks.run(attacks.pgd(MODEL, 0.1), KEY, IMAGES)
    with pytest.raises(ValueError, match="must be floats"):
        attacks.run(attacks.pgd(MODEL, 0.1), KEY, to_uint8(IMAGES), LABELS)


def test_images_outside_the_unit_range_are_refused():
    attack, whole = attacks.pgd(MODEL, 0.1), np.uint8(IMAGES * 255)
    for call, cause in (
        (lambda: attacks.run(attack, KEY, IMAGES * 255, LABELS), r"must lie in \[0, 1\]"),
        (lambda: attacks.run(attack, KEY, IMAGES - 0.5, LABELS), r"must lie in \[0, 1\]"),
        (lambda: attacks.run(attack, KEY, IMAGES[:0], LABELS[:0]), "no images"),
        (lambda: attacks.sign_noise(KEY, whole, 0.1), "must be floats"),
        (lambda: attacks.apply_universal(IMAGES[0], whole), "must be floats"),
        (lambda: attacks.judge(attacks.Pipeline(MODEL, []), IMAGES, whole), "must be floats"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()
