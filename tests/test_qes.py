import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn import metrics

import attacks
import qes
from experiments.batching import to_float
from experiments.datasets.demo import load_demo


@pytest.fixture(scope="module")
def images():
    """Natural and noisy crops, for training, boundaries and testing."""
    demo = load_demo()
    splits = [to_float(s.sample(203, 0).images) for s in (demo.train, demo.validation, demo.test)]
    return [(x, attacks.sign_noise(jax.random.key(i), x, 8 / 255)) for i, x in enumerate(splits)]


@pytest.fixture(scope="module")
def detector(images):
    schedules = [qes.Schedule(target, steps=120) for target in (0.9, 1.3, 2.0)]
    layers = qes.train(jax.random.key(0), qes.ARCHITECTURES["d1"], 8, *images[0], schedules)
    return qes.Detector(layers, qes.fit_boundaries(qes.layer_scores(layers, images[1][0])))


def test_d1_has_the_papers_size(detector):
    assert sum(layer.kernel.size + layer.bias.size for layer in detector.layers) == 6032


def test_training_separates_unseen_images(detector, images):
    quality = qes.quality(*(qes.detect(detector, x) for x in images[2]))
    assert quality.roc_auc > 0.97 and quality.true_positive_rate > 0.97
    assert quality.false_positive_rate < 0.2


def test_a_layer_is_the_convolution_that_scipy_computes(detector, images):
    layer, image = detector.layers[0], images[2][0][0]
    kernel = np.asarray(qes.quantise_weights(layer.kernel, 8), float)
    expected = [
        sum(
            ndimage.correlate(image[..., c].astype(float), kernel[..., c, f], mode="constant")
            for c in range(3)
        )
        for f in range(8)
    ]
    np.testing.assert_allclose(layer(image), np.stack(expected, -1) + layer.bias, atol=2e-4)


def test_early_exit_follows_the_papers_rule(detector, images):
    mixed = np.concatenate(images[2])
    # Bands that leave some images to each layer, however alike the layers' scores are.
    ranked = np.sort(qes.layer_scores(detector.layers, mixed), axis=0)
    cuts = (ranked[:-1] + ranked[1:]) / 2
    lower, middle, upper = cuts[[[40, 150, 0], [200, 200, 200], [360, 250, 400]], [0, 1, 2]]
    detector = detector._replace(boundaries=qes.Boundaries(lower, middle, upper))
    expected = []
    for scores in np.asarray(qes.layer_scores(detector.layers, mixed)):
        layer = next((i for i in (0, 1) if not lower[i] <= scores[i] <= upper[i]), 2)
        expected.append((layer + 1, scores[layer] > (middle if layer == 2 else upper)[layer]))
    detection = qes.detect(detector, mixed)
    assert (
        list(zip(detection.exit_layer.tolist(), detection.adversarial.tolist(), strict=True))
        == expected
    )
    assert set(detection.exit_layer.tolist()) == {1, 2, 3}
    assert (
        detection.score[detection.adversarial].min() > detection.score[~detection.adversarial].max()
    )


def test_boundaries_are_the_papers_percentiles():
    boundaries = qes.fit_boundaries(jnp.arange(101.0)[:, None])
    np.testing.assert_allclose(np.ravel(boundaries), [62, 92, 97], rtol=1e-6)


def test_a_score_does_not_depend_on_its_batch(detector, images):
    few = images[2][0][:3]
    beside_bright = qes.detect(detector, np.concatenate([few, np.ones((14, 32, 32, 3), "f")]))
    np.testing.assert_allclose(beside_bright.score[:3], qes.detect(detector, few).score, atol=1e-3)


@given(st.integers(2, 12), st.integers(0, 100))
def test_weights_land_on_the_nearest_level(bits, seed):
    weights = np.random.default_rng(seed).normal(size=(30, 2)).astype(np.float32)
    step = np.abs(weights).max(0) / (2 ** (bits - 1) - 1)
    levels = np.asarray(qes.quantise_weights(weights, bits)) / step
    np.testing.assert_allclose(levels, levels.round(), atol=1e-3)
    assert np.abs(levels - weights / step).max() <= 0.501


def test_quantisers_at_their_edges():
    zeros = jnp.zeros((3, 2))
    for quantise in (
        lambda x: qes.quantise_weights(x, 8),
        lambda x: qes.quantise_activations(x, 0.0, 8),
    ):
        value, slope = jax.jvp(quantise, (zeros,), (zeros + 1,))
        assert (value == 0).all() and (slope == 1).all()
    assert qes.quantise_activations(jnp.array([-1, 0.4, 1.7, 9]), 3.0, 2).tolist() == [0, 0, 2, 3]
    with pytest.raises(ValueError, match="bits must be"):
        qes.quantise_weights(zeros, 1)


@given(st.integers(0, 1000))
def test_metrics_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    natural, adversarial = rng.integers(-9, 4, 60), rng.integers(-4, 9, 45)  # With many ties.
    quality = qes.quality(*(qes.Detection(x, x > 0, x) for x in (natural, adversarial)))
    truth, scores = np.repeat([0, 1], [60, 45]), np.concatenate([natural, adversarial])
    fpr, tpr, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert quality.roc_auc == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-6)
    assert quality.tpr_at_5_fpr == pytest.approx(tpr[fpr <= 0.05].max(), abs=1e-6)
    assert quality.f1 == pytest.approx(metrics.f1_score(truth, scores > 0), abs=1e-6)
    balanced = metrics.balanced_accuracy_score(truth, scores > 0)
    assert quality.balanced_accuracy == pytest.approx(balanced, abs=1e-6)
