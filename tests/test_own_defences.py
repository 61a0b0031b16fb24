"""Users' own defences, and attacks that must not flatter them."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_models import IMAGES, KEY, LABELS, MODEL, fooled
from PIL import Image
from test_attack_command import GATE, config, read, run  # noqa: F401

import attacks
from experiments import attack, attackers, calibrate
from experiments.attackers import own_defences
from experiments.common.batching import to_float, to_uint8
from experiments.sweeps.inputs import Inputs

pytestmark = pytest.mark.usefixtures("quick_compilation")
NOISE = 0.3


def noisy_margin(key, logits):
    first, second = jax.lax.top_k(jax.nn.softmax(logits), 2)[0]
    return second - first + NOISE * jax.random.normal(key)


def coin(key, logits):
    return jax.random.uniform(key)


def red_corner(image):
    return jnp.round(255 * image[0, 0, 0]) - 128.5


def yes_or_no(image):
    return jnp.where(image[0, 0, 0] > 0.5, 1.0, -1.0)


def misleading(image):
    """The identity, with its gradient reversed."""
    return 2 * jax.lax.stop_gradient(image) - image


def grainy(key, image):
    return image + 0.03 * jax.random.normal(key, image.shape)


def truncated(image):
    return (255 * image).astype(jnp.uint8) / 255


def in_numpy(image):
    shape = jax.ShapeDtypeStruct(image.shape, image.dtype)
    return jax.pure_callback(np.square, shape, image, vmap_method="sequential")


def own(name):
    return f"{__name__}:{name}"


@pytest.mark.parametrize(
    ("function", "value", "gradient"),
    [
        (lambda x: jnp.round(3 * x[::-1]) / 3, (1 / 3, 0), (2, 1)),  # Not the identity's.
        (lambda x: 5 * jax.jit(jnp.floor)(x), (0, 0), (5, 10)),
        (jnp.sqrt, (0, 0.5), (0, 2)),
        (truncated, (0, 63 / 255), (1, 2)),
        (in_numpy, (0, 0.0625), (1, 2)),
    ],
)
def test_a_masked_gradient_is_restored_and_the_value_kept(function, value, gradient):
    shown, pull = jax.vjp(lambda x: attacks.differentiable(function)(KEY, x), jnp.array([0, 0.25]))
    np.testing.assert_allclose(shown, value, atol=1e-6)
    np.testing.assert_allclose(pull(jnp.array([1.0, 2.0]))[0], gradient, atol=1e-6)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_a_true_gradient_is_left_alone(seed):
    def smooth(key, x):
        return jax.nn.relu(jnp.tanh(x) * x[::-1] + jax.random.uniform(key, x.shape))

    x, key = np.random.default_rng(seed).uniform(size=4).astype("f"), jax.random.key(seed)
    ours, true = (jax.jacrev(f, 1)(key, x) for f in (attacks.differentiable(smooth), smooth))
    np.testing.assert_allclose(ours, true, atol=1e-6)


def test_a_search_sees_the_levels_that_a_file_has():
    transform = own_defences.defence_named("", own("truncated"), to_uint8(IMAGES)).transform
    levels = np.arange(250).reshape(-1, 1, 1)
    summed = to_float(levels + 5) - np.float32(5 / 255)
    assert (to_uint8(truncated(summed)) != levels).any()
    np.testing.assert_array_equal(to_uint8(transform(KEY, summed)), levels)


def test_the_default_attack_takes_a_noisy_gate_near_the_most_that_its_noise_allows():
    gate = attacks.Gate(noisy_margin, -0.45)
    sent = attacks.run(attacks.white_box(MODEL, gate, 0.15), KEY, IMAGES).images

    def chance(images):
        second, first = np.sort(jax.nn.softmax(MODEL(images)))[:, -2:].T
        return scipy.stats.norm.cdf((0.45 - first + second) / NOISE).mean()

    blind = attacks.white_box(MODEL, attacks.Gate("margin", 0.45), 0.15)
    most = scipy.stats.norm.cdf(0.45 / NOISE)
    assert chance(sent) > most - 0.02 > chance(attacks.run(blind, KEY, IMAGES).images) + 0.1
    many = np.tile(sent, (100, 1, 1, 1))
    judged = attacks.judge(attacks.Pipeline(MODEL, [gate]), many, many, KEY)
    assert judged.offloaded["noisy_margin"].mean() == pytest.approx(chance(sent), abs=0.02)
    with pytest.raises(ValueError, match="needs a key"):
        attacks.judge(attacks.Pipeline(MODEL, [gate]), sent, sent)


@pytest.mark.slow
def test_a_gate_that_tosses_a_coin_is_fitted_and_cannot_be_attacked(tmp_path):
    images, gate = np.tile(IMAGES, (50, 1, 1, 1)), attacks.Gate(coin, 0.9)
    threat = attackers.ThreatModel(MODEL, gate, 0.1)
    guesses = attackers.perturber(attackers.GATE_ATTACKS["decision_only"], threat)
    sent = attackers.AttackRunner(0).submit("", guesses, attacks.Pipeline(MODEL, [gate]), images)
    assert sent.won("offload", "coin").mean() == pytest.approx(0.1, abs=0.03)
    np.save(tmp_path / "s.npy", np.random.default_rng(0).normal(size=(4000, 3)))
    flags = {"gate": own("coin"), "temperature": 1.0, "offload_rate": 0.2}
    (row,) = calibrate.run(calibrate.Config(scores=tmp_path / "s.npy", **flags)).rows
    assert (row["threshold"], row["offload_rate"]) == pytest.approx((0.8, 0.2), abs=0.04)


def test_knowing_a_defence_never_makes_an_attack_weaker(config):  # noqa: F811
    defence = attacks.Defence(attacks.differentiable(misleading))
    misled = attacks.run(
        attacks.adaptive(attacks.pgd(MODEL, 8 / 255), defence), KEY, IMAGES, LABELS
    )
    flags = {"defence": own("misleading"), "precision": "8bit", "out": None}
    aware, oblivious = (run(config, oblivious=o, **flags).rows[0] for o in (False, True))
    assert not fooled(misled.images).any() and aware["success"] == oblivious["success"] > 0.5


def test_a_flagged_image_never_wins_and_the_files_bear_that_out(config):  # noqa: F811
    (row,) = run(config, detector=own("red_corner"), epsilon=0.2, precision="8bit").rows
    (names, clean), (_, sent) = read(config.images), read(config.out / "images")
    table = pd.read_csv(config.out / "images.csv")
    table = table.set_index(table.file.str[1:]).loc[list(map(str, names))]
    np.testing.assert_array_equal(table.flagged, sent[:, 0, 0, 0] > 128)
    np.testing.assert_array_equal(table.success, fooled(to_float(sent)) & ~table.flagged)
    # Every label can be changed, so it wins just where the budget brings the corner to 128.
    np.testing.assert_array_equal(table.success, clean[:, 0, 0, 0] <= 128 + 51)
    assert 0 < row["attacked_flagged"] < row["clean_flagged"] == np.mean(clean[:, 0, 0, 0] > 128)


def test_a_detector_without_a_gradient_comes_with_a_warning():
    warnings = [
        own_defences.own_detector(own(n), to_uint8(IMAGES))[1] for n in ("red_corner", "yes_or_no")
    ]
    assert warnings[0] == [] and "may look better than it is" in warnings[1][0]


@pytest.mark.slow
def test_an_oblivious_attack_on_a_gate_does_not_stop_where_preprocessing_undoes_it(config):  # noqa: F811
    flags = GATE | {"defence": own("grainy"), "oblivious": True, "attack": "pgd_plain", "out": None}
    usual, hasty = (
        run(config, epsilon=0.15, precision="8bit", stop=s, **flags).rows[0]
        for s in (None, "first_success")
    )
    assert usual["stop"] == "full_budget" and usual["success"] > hasty["success"]


def test_sparse_steps_pass_a_detector_that_flags_any_dense_change():
    """As at 224 pixels: natural scores are so close together that 3% more roughness is flagged."""
    rng = np.random.default_rng(0)
    ramps = np.add.outer(np.arange(48), np.arange(48))[None, ..., None] + np.zeros(3, int)
    clean = to_float(ramps + rng.integers(20, 100, (8, 1, 1, 3)))
    weights = rng.standard_t(2, (8, 48, 48, 1)).astype("f")

    def goal(key, image, row):
        lead = jnp.sum((image - jnp.asarray(clean)[row]) * jnp.asarray(weights)[row]) - 3
        return attacks.Progress(lead, lead > 0)

    def roughness(image):
        bends = jnp.diff(255 * image, 2, axis=0)
        return (jnp.minimum(jnp.abs(bends), 1).mean() - 0.15) / 0.01

    def wins(**options):
        chain = attacks.aware_attack(goal, roughness, 8 / 255, 20, **options)
        sent = attacks.run(chain, KEY, clean, np.arange(8)).images
        return sum(bool(goal(KEY, x, n).reached & (roughness(x) < 0)) for n, x in enumerate(sent))

    assert wins() == 8 and wins(tactics=("joint", "orthogonal", "orthogonal_colour")) <= 2


@given(st.integers(0, 1000), st.sampled_from([1.0, 2.0, 4.0]), st.sampled_from([1e-20, 1, 1e20]))
def test_a_focused_step_is_a_power_of_the_gradient_at_any_scale(seed, focus, scale):
    gradient = np.random.default_rng(seed).normal(size=12)
    expected = np.sign(gradient) * np.abs(gradient) ** focus
    search = attacks.FocusedSteps(1.0, focus=focus)
    step = search.direction(attacks.LinfBall(1.0), jnp.asarray(scale * gradient))
    np.testing.assert_allclose(step, expected / np.sqrt(np.mean(expected**2)), atol=1e-4)
    assert not search.direction(attacks.LinfBall(1.0), jnp.zeros(12)).any()


@pytest.mark.parametrize(
    ("flag", "function", "cause"),
    [
        ("defence", lambda x: x[::2], r"must return shape \(6, 6, 3\) .* shape \(3, 6, 3\)"),
        ("defence", lambda x: jnp.log(x - 0.5), "returns NaN"),
        ("defence", lambda x: 255 * x, r"pixels in \[0, 1\]"),
        ("defence", lambda x: Image.fromarray(np.uint8(x)), "cannot be traced by JAX"),
        ("defence", lambda x: x + np.random.default_rng().normal(size=3), "take a JAX key"),
        ("defence", lambda x: None, "must return one array, but returns NoneType"),
        ("detector", lambda x: x.mean(axis=(0, 1)), "must return one number"),
        ("detector", lambda x: x.mean() > 0.5, "must return floats, but returns bool"),
        ("detector", lambda x: 1.0 if x.mean() > 0.5 else -1.0, "cannot be traced by JAX"),
        ("detector", lambda x: {}["weights"], "fails on an input .* KeyError: 'weights'"),
        ("detector", coin, "cannot be random"),
        ("gate", lambda x: x.max(), r"must return shape \(24,\)"),
        ("gate", lambda key, x: jnp.sqrt(-1 - x[0] ** 2), "returns NaN"),
        ("gate", lambda x: x[..., 0] + jax.random.normal(KEY, x.shape[:-1]), "take a JAX key"),
    ],
)
def test_a_bad_defence_gets_one_line(config, monkeypatch, flag, function, cause):  # noqa: F811
    monkeypatch.setattr(sys.modules[__name__], "bad", function, raising=False)
    with pytest.raises(ValueError, match=f"^--{flag}={own('bad')} .*{cause}") as caught:
        run(config, **{flag: own("bad")})
    assert "\n" not in str(caught.value) and not config.out.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"detector": "d1"}, "only a shape"),
        ({"detector": "cifar100-lite", "attack": "square"}, "add --oblivious"),
        ({"gate": own("coin"), "attack": "natural_selection"}, "coin is random"),
    ],
)
def test_what_does_not_go_together_is_named(config, flags, message):  # noqa: F811
    with pytest.raises(ValueError, match=message):
        run(config, **flags)


@pytest.mark.parametrize("flag", ["defence", "detector"])
def test_a_run_does_not_resume_from_an_earlier_version_of_the_module(
    config,  # noqa: F811
    tmp_path,
    monkeypatch,
    flag,
):
    flags = {flag: f"edited_{flag}:f", "attack": "sign_noise", "precision": "8bit", "out": None}
    body = {"defence": "x * {}", "detector": "x.mean() - {}"}[flag]
    monkeypatch.syspath_prepend(tmp_path)

    def write(number):
        sys.modules.pop(f"edited_{flag}", None)
        (tmp_path / f"edited_{flag}.py").write_text(f"def f(x): return {body.format(number)}\n")

    def interrupt(*arguments):
        raise KeyboardInterrupt

    write(0.001)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(attack.Campaign, "row", interrupt)
        run(config, **flags)
    write(1.0)
    (row,) = run(config, **flags).rows
    assert row["defended_clean_accuracy"] == 1 if flag == "defence" else row["clean_flagged"] == 0
    assert Inputs(attack.Config).modules(flags) == (f"edited_{flag}",)
