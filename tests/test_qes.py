import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference_sizes import D1_BIASES, D1_WEIGHTS, LITE_MACS_AT_32
from scipy import ndimage
from sklearn import metrics

import attacks
import qes
from experiments.common.batching import to_float
from experiments.datasets.demo import load_demo
from qes import boundaries, convolution, published, quantisation, squeezers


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
    """RobustEdge gives it as 12 KB at 16 bits."""
    size = sum(layer.kernel.size + layer.bias.size for layer in detector.layers)
    assert size == D1_WEIGHTS + D1_BIASES and round(2 * size / 1000) == 12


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


@pytest.mark.parametrize(("size", "padded"), [(3, True), (5, False)])
def test_each_faster_score_is_that_of_the_layers_outputs(size, padded):
    rng = np.random.default_rng(0)
    kernel, bias, head = (rng.normal(size=s).astype("f") for s in ((size, size, 3, 2), 2, 2))
    layer, image = qes.Layer(kernel, bias, 1.0, 6, 2.0, head, padded), rng.random((9, 13, 3), "f")
    fused, plain = jax.jit(lambda x: (layer.scorer()(x), layer.score(layer(x))))(image)
    np.testing.assert_allclose(fused, plain, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(layer.score_inputs)(image[None]), [plain], rtol=1e-5)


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


@pytest.mark.parametrize(
    ("shape", "kind", "cause"),
    [
        ((1, 8, 8, 3), np.uint8, "must be floats"),
        ((1, 3, 8, 8), float, r"must be \[N, H, W, 3\]"),
        ((1, 8, 8, 1), float, r"must be \[N, H, W, 3\]"),
        ((1, 8, 2, 3), float, "too small"),
    ],
)
def test_images_that_would_be_misread_are_refused(shape, kind, cause):
    images, unpadded = np.zeros(shape, kind), qes.Architecture((3, 4), padded=False)
    layers = (qes.Layer(np.ones((3, 3, 3, 4)), np.ones(4), 1.0, 8, padded=False),)
    for call in (
        lambda: qes.detect(qes.Detector(layers, None), images),
        lambda: qes.suspicion(qes.Detector(layers, None), images[0]),
        lambda: qes.layer_scores(layers, images),
        lambda: qes.train(None, unpadded, 8, images, images),
        lambda: qes.train_as_published(None, unpadded, 8, images, images),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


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


def test_sizes_follow_from_the_shapes():
    d1, lite = (qes.ARCHITECTURES[name] for name in ("d1", "lite"))
    assert (d1.parameters, sum(d1.macs(32))) == (D1_WEIGHTS + D1_BIASES, D1_WEIGHTS * 32**2)
    assert sum(lite.macs(32)) == LITE_MACS_AT_32
    assert sum(qes.ARCHITECTURES["lite10"].macs(32)) <= D1_WEIGHTS * 32**2 / 25


@pytest.mark.parametrize(
    ("shape", "size", "filters", "padded"),
    [
        ((5, 7, 3), 3, 4, False),
        ((6, 9, 3), 3, 8, True),
        ((8, 7, 2), 5, 11, True),
        ((3, 3, 1), 1, 40, True),
    ],
)
def test_the_grouped_convolution_and_its_gradients_are_the_plain_ones(shape, size, filters, padded):
    rng = np.random.default_rng(0)
    image, kernel = (
        rng.normal(size=s).astype("f") for s in (shape, (size, size, shape[2], filters))
    )

    def plain(x, k, padded):
        layout, padding = ("NHWC", "HWIO", "NHWC"), "SAME" if padded else "VALID"
        return jax.lax.conv_general_dilated(x[None], k, (1, 1), padding, None, None, layout)[0]

    @jax.jit(static_argnums=0)
    def with_gradients(convolve):
        outputs, pull_back = jax.vjp(lambda x, k: convolve(x, k, padded), image, kernel)
        return outputs, *pull_back(jnp.sin(outputs))

    for ours, expected in zip(
        with_gradients(convolution.convolve), with_gradients(plain), strict=True
    ):
        np.testing.assert_allclose(ours, expected, atol=2e-4)


@given(st.integers(3, 16), st.integers(0, 100))
def test_rounding_that_keeps_sums_stays_on_the_grid(bits, seed):
    kernel = np.random.default_rng(seed).normal(size=(3, 3, 3, 4)).astype("f")
    kernel -= kernel.mean(axis=(0, 1))
    rounded, step = quantisation.quantise_keeping_sums(kernel, bits), qes.weight_step(kernel, bits)
    np.testing.assert_allclose(
        qes.quantise_weights(rounded, bits) / step, rounded / step, atol=0.02
    )
    assert np.abs((rounded - kernel) / step).max() <= 1.02
    assert np.mean(np.abs(rounded.sum(axis=(0, 1)) / step) < 0.1) >= 0.75


@pytest.mark.slow
def test_pixels_can_be_read_more_finely_than_the_weights_are_stored():
    """Levels 119 and 121 both round to 7 of 15, so only finer pixels tell these kinds apart."""
    natural = np.full((32, 8, 8, 3), 119 / 255, "f")
    adversarial = natural + np.random.default_rng(0).integers(0, 2, natural.shape) * 2 / 255
    shape, kinds = qes.Architecture((3, 4, 4), input_bits=8), (natural, adversarial.astype("f"))
    layers = qes.train(jax.random.key(0), shape, 4, *kinds, [qes.Schedule(0.9, steps=250)] * 2)
    assert [layer.bits_read for layer in layers] == [8, 4]
    assert qes.roc_auc(*(qes.layer_scores(layers, kind)[:, 0] for kind in kinds)) == 1
    coarse = qes.Layer(np.ones((3, 3, 3, 1), "f"), np.zeros(1, "f"), 1.0, 4)
    np.testing.assert_array_equal(*map(coarse, kinds))


def test_later_layers_do_not_run_after_an_exit(detector, images):
    if jax.default_backend() != "cpu":
        pytest.skip("a GPU runs every layer")
    runs = []

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Counted(qes.Layer):
        def __call__(self, inputs):
            jax.debug.callback(lambda: runs.append(len(self.bias)))
            return super().__call__(inputs)

    layers = tuple(Counted(**vars(layer)) for layer in detector.layers)
    exits = qes.detect(detector._replace(layers=layers), images[2][0]).exit_layer
    jax.effects_barrier()
    assert [runs.count(n) for n in (16, 32)] == [(exits >= n).sum() for n in (2, 3)]
    assert 0 < runs.count(16) < len(exits) / 2


@given(st.integers(0, 1000))
def test_the_distance_from_passing_is_negative_exactly_for_what_passes(seed):
    rng = np.random.default_rng(seed)
    limits, scores = qes.Boundaries(*jnp.sort(rng.random((3, 3)), axis=0)), rng.random((50, 3))
    distances = jax.jit(jax.vmap(boundaries.distance_from_passing, (None, 0)))(limits, scores)
    np.testing.assert_array_equal(distances > 0, qes.decide(limits, scores).adversarial)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
@pytest.mark.parametrize("likeness", [0.0, 3.0])
def test_a_requested_rate_holds_over_all_exits_on_other_images(rate, likeness):
    rng = np.random.default_rng(0)
    fitted, held_out = rng.normal(size=(2, 10_000, 3)) + likeness * rng.normal(size=(2, 10_000, 1))
    flagged = qes.decide(qes.fit_to_rate(fitted, rate), held_out).adversarial.mean()
    assert flagged == pytest.approx(rate, rel=0.1, abs=0.003)


def test_training_many_at_once_is_training_each(images):
    def train(key, target):
        schedules = [qes.Schedule(target, steps=5)]
        return qes.train(key, qes.Architecture((3, 4)), 16, *images[0], schedules)[0].kernel

    keys, targets = jax.random.split(jax.random.key(0), 2), jnp.array([0.5, 1.5])
    together, alone = jax.vmap(train)(keys, targets), train(keys[1], targets[1])
    # Adam's first step is a gradient's sign, which rounding can flip for a whole filter.
    gaps = np.abs(together - alone).max(axis=(1, 2, 3)) / np.abs(alone).max()
    assert np.sort(gaps[1])[-2] < 0.02 and gaps[0].min() > 0.2


@pytest.mark.slow
def test_algorithm_1_takes_the_steps_that_pytorch_takes(images):
    import torch

    batch, targets = np.concatenate([kind[:10] for kind in images[0]]), np.repeat([0.1, 0.9], 10)
    start = ours = published.random_layer(jax.random.key(0), qes.Architecture((3, 8)), 16)
    kernel, bias = (
        torch.tensor(np.array(x), requires_grad=True) for x in (start.kernel, start.bias)
    )
    sgd = torch.optim.SGD([kernel, bias], 0.005, momentum=0.6, weight_decay=5e-4)
    velocity = published.SGD.init((start.kernel, start.bias))
    for _ in range(8):
        sgd.zero_grad()
        inputs = torch.tensor(batch).permute(0, 3, 1, 2)
        outputs = torch.conv2d(inputs, kernel.permute(3, 2, 0, 1), bias, padding=1)
        ((outputs.abs().mean((1, 2, 3)) - torch.tensor(targets)) ** 2).sum().backward()
        sgd.step()
        weights, velocity = jax.jit(published.step)(ours, velocity, batch, targets, 0.005, 20)
        ours = dataclasses.replace(ours, kernel=weights[0], bias=weights[1])
    assert np.abs(ours.kernel - start.kernel).max() > 5e-3
    np.testing.assert_allclose(ours.kernel, kernel.detach(), atol=2e-5)
    np.testing.assert_allclose(ours.bias, bias.detach(), atol=2e-5)


@pytest.mark.slow
def test_algorithm_1_learns_with_a_summed_loss_and_recovers_from_too_high_a_rate(images):
    def pair(split):
        natural = split[0][:, :8, :8]
        return natural, attacks.sign_noise(jax.random.key(0), natural, 24 / 255)

    def roc_auc(batch_size, rate):
        settings = qes.Published(40, learning_rates=[rate])
        shape, key = qes.Architecture((3, 8, 4)), jax.random.key(0)
        layers = qes.train_as_published(key, shape, 12, *pair(images[0]), settings, batch_size)
        return qes.roc_auc(*(qes.layer_scores(layers, x)[:, -1] for x in pair(images[2])))

    assert roc_auc(1, 0.005) < 0.7  # The mean's step, which the paper's text has.
    assert min(roc_auc(200, 0.005), roc_auc(200, 1.0)) > 0.95


def test_the_squeezers_are_the_usual_ones(images):
    image = images[2][1][0]
    depth, median, smoothed = (np.asarray(x[0]) for x in squeezers.squeezed(image[None]))
    assert len(np.unique(depth)) <= 32 and np.abs(depth - image).max() <= 0.5 / 31 + 1e-6
    np.testing.assert_array_equal(median, ndimage.median_filter(image, (2, 2, 1)))

    faint = 0.5 + np.random.default_rng(0).normal(size=(32, 32, 3)).astype("f") / 255
    smoothed = squeezers.squeezed(faint[None])[2][0]
    windows = np.lib.stride_tricks.sliding_window_view(faint[9:24, 9:24], (3, 3), (0, 1))
    weights = np.exp(-((windows - windows[6, 6]) ** 2).mean(axis=(2, 3, 4)) / (2 / 255) ** 2)
    expected = np.tensordot(weights, faint[10:23, 10:23], 2) / weights.sum()
    np.testing.assert_allclose(smoothed[16, 16], expected, atol=1e-5)


def test_a_rivals_head_learns_from_the_layer_that_moves_most(images):
    def layers(x):
        return [
            x,
            jnp.abs(x[:, 1:, :, :1] - x[:, 1:, :, 1:2] - x[:, :-1, :, :1] + x[:, :-1, :, 1:2]),
        ]

    assert qes.rivals.most_sensitive(*map(layers, images[0])) == 1
    features = jax.tree_util.Partial(lambda x: layers(x)[1])
    pair = [jnp.asarray(kind) for kind in images[0]]
    scorer = qes.rivals.train_on_features(
        jax.random.key(0), qes.rivals.Sterneck(), features, *pair, 100
    )
    assert qes.roc_auc(*map(jax.jit(scorer), images[2])) > 0.9
