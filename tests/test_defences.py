import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_models import IMAGES, KEY, MODEL
from PIL import Image

import attacks
from experiments import classifiers, datasets
from experiments.common.batching import to_float, to_uint8

GATE = attacks.Gate("margin", 0.3)
apply = jax.jit(lambda transform, key, image: transform(key, image))


@settings(max_examples=30)
@given(st.sampled_from([(32, 32), (17, 23), (9, 5)]), st.integers(1, 100), st.integers(0, 3))
def test_jpeg_is_pillows_to_the_last_bit(shape, quality, blur):
    noise = np.random.default_rng(quality).integers(0, 256, (*shape, 3), dtype=np.uint8)
    pixels, file = scipy.ndimage.gaussian_filter(noise, (blur, blur, 0)), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    ours = apply(attacks.recompress(quality), KEY, to_float(pixels))
    np.testing.assert_array_equal(to_uint8(ours), Image.open(file))


def test_the_median_is_scipys():
    expected = scipy.ndimage.median_filter(IMAGES[0], (3, 3, 1), mode="nearest")
    np.testing.assert_array_equal(attacks.median_filter()(KEY, IMAGES[0]), expected)


def test_resizing_shrinks_by_up_to_a_tenth_onto_black():
    keys = jax.random.split(KEY, 200)
    shown = jax.vmap(attacks.resize_and_pad(), (0, None))(keys, jnp.ones((32, 32, 1)))
    assert set(np.unique(shown.round(4))) == {0, 1}
    assert set(np.sqrt(shown.sum((1, 2, 3))).round(2).tolist()) == {28, 29, 30, 31}
    assert 0 < shown[:, 0, 0].mean() < 1 and 0 < shown[:, -1, -1].mean() < 1


def test_bpda_rounds_forward_and_passes_the_gradient_back():
    def score(x):
        return 3 * attacks.reduce_depth(2)(KEY, x)

    assert jax.value_and_grad(score)(0.4) == pytest.approx((3 * 1 / 3, 3))


def test_a_defence_runs_before_normalising():
    def first_pixel(inputs):
        return jnp.stack([inputs[:, 0, 0, 0], jnp.full(len(inputs), -0.9)], axis=1)

    model = classifiers.load(first_pixel, classifiers.Hints((0.5,) * 3, (0.25,) * 3)).model
    flat, jpeg = jnp.full((1, 8, 8, 3), 0.25), attacks.DEFENCES["jpeg_75"].transform
    lead = attacks.through(jpeg, attacks.logit_margin(model))(KEY, flat[0], 1).value
    assert lead - 0.9 == pytest.approx(-1, abs=0.02)
    assert attacks.judge(attacks.Pipeline(model, [], None, jpeg), flat, flat, KEY).edge_label == 1


def test_eot_includes_the_transforms_own_gradient():
    def swap(key, pixels):
        return jnp.where(jax.random.bernoulli(key), pixels[::-1], pixels)

    def first(key, pixels, label):
        return attacks.Progress(pixels[0], jnp.array(False))

    objective = attacks.averaged(attacks.through(swap, first), 4000)
    gradient = jax.grad(lambda x: objective(KEY, x, None).value)(jnp.array([0.2, 0.7]))
    np.testing.assert_allclose(gradient, [0.5, 0.5], atol=0.03)


@pytest.mark.parametrize("random", [False, True])
def test_a_lucky_draw_does_not_count(random):
    def sometimes_blank(key, image):
        return jnp.where(jax.random.bernoulli(key, 0.1), 0, 0 * image + 1)

    def model(images):
        return 9 * images[:, 0, 0] * jnp.eye(3)[0]

    images = jnp.full((1500, 1, 1, 3), 0.5)
    attack = attacks.gate_pgd(model, GATE, 0.1, 50)
    attack = attacks.adaptive(attack, attacks.Defence(sometimes_blank, random), 2)
    sent = attacks.run(attack, KEY, images).images
    pipeline = attacks.Pipeline(model, [GATE], defence=sometimes_blank)
    judged = attacks.judge(pipeline, images, sent, jax.random.key(1))
    assert judged.offloaded["margin"].mean() == pytest.approx(0.1, abs=0.025)
    with pytest.raises(ValueError, match="needs a key"):
        attacks.judge(pipeline, images, sent)


@pytest.mark.parametrize("name", attacks.DEFENCES)
def test_each_defence_changes_the_image_and_leaves_a_gradient(name):
    transform, random = attacks.DEFENCES[name]
    image = to_float(datasets.load(datasets.DataConfig()).test.images[0])
    one, other = (apply(transform, jax.random.key(seed), image) for seed in (0, 1))
    assert np.abs(one - image).max() > 0.4 / 255 and (one != other).any() == random
    assert jax.jit(jax.grad(lambda x: transform(KEY, x).sum()))(image).mean() > 0.7


def test_an_adaptive_attacker_beats_a_defence_that_stops_an_oblivious_one():
    defence, attack = attacks.DEFENCES["median"], attacks.gate_pgd(MODEL, GATE, 0.1)
    pipeline = attacks.Pipeline(MODEL, [GATE], defence=defence.transform)
    oblivious, adaptive = (
        attacks.judge(pipeline, IMAGES, attacks.run(each, KEY, IMAGES).images, KEY).offloaded
        for each in (attack, attacks.adaptive(attack, defence))
    )
    assert oblivious["margin"].mean() < 0.7 and adaptive["margin"].all()
