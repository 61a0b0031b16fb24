import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from linear_models import IMAGES, KEY, LABELS, MODEL, WEIGHTS

import attacks
from experiments import classifiers, datasets
from experiments.common.batching import to_float, to_uint8

GATE = attacks.Gate("margin", 0.3)
CLEAN = np.asarray(GATE.offloads(MODEL(IMAGES)))


def test_the_stealthy_attack_keeps_predictions_where_pgd_changes_them():
    steep = Partial(MODEL.func, 5 * WEIGHTS)  # One level on every pixel jumps the gate's band.
    quiet, loud = (
        steep(to_float(to_uint8(attacks.run(recipe(steep, GATE, 0.15), KEY, IMAGES).images)))
        for recipe in (attacks.stealthy, attacks.gate_pgd)
    )
    assert (quiet.argmax(1) == LABELS).all() and GATE.offloads(quiet).mean() > 0.85
    assert (loud.argmax(1) != LABELS).any()


def test_a_rival_is_tried_where_the_runner_up_is_a_dead_end():
    def model(images):  # The second class is close but fixed, and the third wakes only far out.
        waking = 200 * jax.nn.relu(images.mean((1, 2, 3)) - 0.5)
        return jnp.stack([2 + 0 * waking, 0 * waking, waking - 6], axis=1)

    images = jnp.full((8, 1, 1, 1), 127 / 255)
    plain, chained = (
        GATE.offloads(model(attacks.run(recipe(model, GATE, 0.05), KEY, images).images))
        for recipe in (attacks.gate_pgd, attacks.white_box)
    )
    assert not plain.any() and chained.mean() >= 0.5


@pytest.mark.parametrize("plain", [False, True])
def test_the_decision_only_attacker_sees_one_bit_and_keeps_to_its_cap(plain):
    def only_the_bit(images):
        return jnp.where(GATE.offloads(MODEL(images))[:, None], 0, 9.0 * jnp.eye(5)[0])

    full, masked = (
        attacks.run(attacks.decision_only(model, GATE, 8 / 255, 7, plain=plain), KEY, IMAGES)
        for model in (MODEL, only_the_bit)
    )
    np.testing.assert_array_equal(full.images, masked.images)
    won = np.asarray(GATE.offloads(MODEL(full.images)))
    assert CLEAN.sum() < won.sum() < len(won)
    assert (full.queries[CLEAN] == 1).all() and (full.queries[~won] == 7).all()


def test_square_on_the_gate_keeps_to_its_cap():
    attacked = attacks.run(attacks.gate_square(MODEL, GATE, 2 / 255, 20), KEY, IMAGES)
    assert attacked.queries.max() == 20


def test_a_universal_perturbation_finds_the_direction_that_all_images_share():
    def model(images):
        gap = 6 + jnp.sum((images.reshape(len(images), -1) - 0.5) * WEIGHTS[:, 0], axis=1) / 4
        return jnp.stack([gap, 0 * gap], axis=1)

    for plain in (False, True):
        attack = attacks.universal(model, GATE, 8 / 255, 40, plain=plain)
        delta = attacks.fit_universal(attack, KEY, IMAGES[:16], IMAGES[16:])
        np.testing.assert_allclose(delta.ravel(), -np.sign(WEIGHTS[:, 0]) * 8 / 255, atol=1e-6)
    with pytest.raises(ValueError, match="is for images of"):
        attacks.apply_universal(delta, IMAGES[:, :4])


def test_natural_selection_follows_its_closed_form():
    offloaded = jax.random.bernoulli(KEY, 0.2, (20_000,))
    rows, queries = attacks.natural_selection(jax.random.key(1), offloaded, 4)
    rate = offloaded.mean().item()
    assert offloaded[rows].mean() == pytest.approx(1 - (1 - rate) ** 4, abs=0.01)
    assert queries.mean() == pytest.approx((1 - (1 - rate) ** 4) / rate, abs=0.03)


@pytest.mark.slow
def test_each_improved_attacker_beats_its_plain_one_on_cifar100(data_dir):
    data = datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=data_dir))
    edge, cloud = (classifiers.load(f"cifar100-{role}") for role in ("edge", "cloud"))
    gate, own_gate = (classifiers.gates(model)["margin"] for model in (edge, cloud))
    images = to_float(data.validation.sample(64, 0).images)

    def offload_rate(attack):
        return gate.offloads(edge.logits(to_uint8(attacks.run(attack, KEY, images).images))).mean()

    improved, plain = (
        offload_rate(attacks.decision_only(edge.model, gate, 8 / 255, plain=flag))
        for flag in (False, True)
    )
    assert improved > plain > 0.6
    improved, plain = (
        offload_rate(attacks.transfer(cloud.model, own_gate, 8 / 255, 6, plain=flag))
        for flag in (False, True)
    )
    assert improved > plain + 0.1
