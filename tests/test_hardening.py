"""Adversarial training, and its guard against catastrophic overfitting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from experiments import classifiers, datasets, train_classifier
from experiments.classifiers import hardening

EPSILON = 8 / 255


def test_on_a_linear_loss_each_attack_takes_its_closed_form():
    slope = np.random.default_rng(0).normal(size=(4, 16, 16, 3)).astype("f")
    images = jnp.full(slope.shape, 0.5)

    def gain(steps):
        loss = lambda x: jnp.vdot(slope, x)  # noqa: E731
        moved = hardening.perturbed(jax.random.key(0), loss, images, EPSILON, steps)
        return np.asarray(moved - images) * np.sign(slope) / EPSILON

    np.testing.assert_allclose(gain(hardening.SAFE_STEPS), 1, atol=1e-4)
    # One budget up the slope, from noise that is uniform over two budgets each way.
    quantiles = np.quantile(gain(hardening.FAST_STEPS), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quantiles, [-1, 0, 1, 2, 3], atol=0.15)


def test_behind_a_detector_the_attack_takes_what_passes():
    """The loss rises with every pixel, and the detector flags a rise in four of them."""
    images, labels = jnp.full((2, 8, 8, 3), 128 / 255), jnp.zeros(2, int)

    def model(x):
        return jnp.stack([0 * x[:, 0, 0, 0], x.mean(axis=(1, 2, 3))], axis=1)

    def levels(suspicion):
        key, batch = jax.random.key(0), (images, labels)
        moved = hardening.past_detector(key, model, suspicion, batch, EPSILON, 30)
        return np.round((moved - images) * 255)

    np.testing.assert_array_equal(levels(lambda x: 0 * x.sum() - 1), 8)
    watched = levels(lambda x: x[4:, 0, 0].sum() - 4 * 128 / 255)
    assert watched[:, 4:, 0, 0].max() <= 2 and (watched[:, :4] == 8).all()


def test_a_teacher_softens_a_label_but_never_outvotes_it():
    taught = np.array([[0.6, 0.3, 0.1], [0.1, 0.8, 0.1], [0.0005, 0.999, 0.0005]])
    targets = np.eye(3)[[0, 0, 0]]
    # At the end its weight is 0.95, less the lead that it gives to a wrong class.
    weights = np.array([[0.95], [0.25], [0]])
    softened = hardening.softened(targets, np.log(taught), 1.0)
    np.testing.assert_allclose(softened, weights * taught + (1 - weights) * targets, atol=1e-6)
    assert (hardening.softened(targets, np.log(taught), 0.0).argmax(axis=1) == 0).all()


def polynomial_model(coefficients, images):
    """Class 0 leads by a polynomial of the change in brightness, counted in budgets."""
    lead = jnp.polyval(coefficients, (images.mean(axis=(1, 2, 3)) - 128 / 255) / EPSILON)
    return jnp.stack([lead, 0 * lead], axis=1)


@pytest.mark.parametrize(
    ("coefficients", "overfitted"),
    [
        ((0, -1, 2.0), False),  # Robust.
        ((0, -1, 0.5), False),  # Weak, and one step shows it.
        ((8, -6.4, 0.28), True),  # One step jumps over the weak spot at 0.4.
    ],
)
def test_the_guard_sees_a_model_that_withstands_only_the_full_step(coefficients, overfitted):
    model = Partial(polynomial_model, jnp.array(coefficients))
    batch = datasets.Batch(np.full((4, 4, 4, 3), 128, np.uint8), np.zeros(4, int))
    assert hardening.has_overfitted(model, batch, EPSILON) == overfitted


@pytest.mark.parametrize("budget", ["8", "-0.1", "much"])
def test_an_impossible_budget_is_named(budget):
    with pytest.raises(ValueError, match="--adversarial_epsilon"):
        train_classifier.run(train_classifier.Config(adversarial_epsilon=budget))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"detector": "cifar100-d1"}, "need an --adversarial_epsilon"),
        ({"adversarial_steps": 3}, "need an --adversarial_epsilon"),
        ({"detector": "d1", "adversarial_epsilon": 0.03}, "only a shape"),
        (
            {"detector": "cifar100-d1", "adversarial_epsilon": 0.03, "adversarial_steps": 1},
            "with a --detector",
        ),
    ],
)
def test_flags_that_do_not_go_together_are_named(flags, cause):
    with pytest.raises(ValueError, match=cause):
        train_classifier.run(train_classifier.Config(**flags))


@pytest.mark.slow
def test_the_shipped_hardened_model_withstands_what_the_plain_one_does_not(data_dir):
    test = datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=data_dir)).test
    few = datasets.Split(*test.sample(200, 0))
    plain, hardened = (
        train_classifier._pgd_accuracy(classifiers.load(name), few, EPSILON, 0)
        for name in ("cifar100-edge", "cifar100-edge-robust")
    )
    assert plain < 0.01 and hardened == pytest.approx(0.177, abs=0.07)  # The manual's figure.


@pytest.mark.slow
def test_training_behind_a_detector_learns_and_is_on_record(photo_folder, tmp_path):
    flags = {"model": "convnet-s", "images": photo_folder, "epochs": 3, "batch_size": 16}
    flags |= {"adversarial_epsilon": "8/255", "detector": "cifar100-lite", "out": tmp_path}
    flags |= {"self_distil": True}
    (row,) = train_classifier.run(train_classifier.Config(**flags)).rows
    assert row["pgd_accuracy"] > 0.6  # Chance is a third.
    origin = classifiers.load(tmp_path).origin
    assert (origin["detector"], origin["adversarial_steps"]) == ("cifar100-lite", 10)


@pytest.mark.slow
def test_hardening_buys_accuracy_under_attack_even_after_a_collapse(
    photo_folder, tmp_path, monkeypatch, capsys
):
    flags = {"model": "convnet-s", "images": photo_folder, "epochs": 12, "batch_size": 16}
    train_classifier.run(train_classifier.Config(**flags, out=tmp_path))
    test = datasets.load(datasets.DataConfig(images=photo_folder)).test
    plain = train_classifier._pgd_accuracy(classifiers.load(tmp_path), test, 16 / 255, 0)

    checked = []
    monkeypatch.setattr(
        hardening, "has_overfitted", lambda *_: checked.append(None) or len(checked) == 2
    )
    (row,) = train_classifier.run(
        train_classifier.Config(**flags, adversarial_epsilon="16/255")
    ).rows
    assert "Going on from the last sound weights" in capsys.readouterr().err and len(checked) == 2
    assert row["test_accuracy"] >= row["pgd_accuracy"] > plain + 0.2
