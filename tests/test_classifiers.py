import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from experiments import classifiers, datasets, train_classifier
from experiments.classifiers import layers

RNG = np.random.default_rng(0)


def test_the_fast_convolution_has_the_gradients_of_the_plain_one():
    images, kernel = (
        RNG.normal(size=(2, 5, 6, 3)).astype("f"),
        RNG.normal(size=(3, 3, 3, 5)).astype("f"),
    )

    def plain(x, k):
        return jax.lax.conv_general_dilated(
            x, k, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    with jax.default_matmul_precision("highest"):
        fast, expected = (
            jax.grad(lambda x, k, f=f: (f(x, k) ** 2).sum(), (0, 1))(images, kernel)
            for f in (layers.convolve, plain)
        )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), fast, expected)


def test_folding_is_batch_norm_with_its_stored_statistics():
    images = RNG.normal(size=(4, 6, 6, 3)).astype("f")
    params = layers.ConvNorm(5, True).init(jax.random.key(0), images)["params"]
    params["norm"] = {
        "scale": RNG.normal(size=5).astype("f"),
        "bias": RNG.normal(size=5).astype("f"),
    }
    with jax.default_matmul_precision("highest"):
        raw = layers.convolve(images, params["kernel"])
        stats = {"norm": {"mean": raw.mean((0, 1, 2)), "var": raw.var((0, 1, 2))}}
        trained, _ = layers.ConvNorm(5, True).apply(
            {"params": params, "batch_stats": stats}, images, mutable=True
        )
        folded = layers.ConvNorm(5, False).apply({"params": layers.fold(params, stats)}, images)
    np.testing.assert_allclose(folded, trained, atol=1e-4)


@pytest.mark.parametrize(("name", "least"), [("cifar100-edge", 0.55), ("cifar100-cloud", 0.68)])
def test_shipped_models_keep_their_accuracy(data_dir, name, least):
    cifar = datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=data_dir))
    model, test = classifiers.load(name), cifar.test.sample(2000, 0)
    assert model.class_names == cifar.class_names
    assert np.mean(model.logits(test.images).argmax(1) == test.labels) >= least


def test_a_trained_model_is_stored_whole_and_can_be_tuned_further(photo_folder, tmp_path):
    flags = {"images": photo_folder, "batch_size": 16}
    (row,) = train_classifier.run(
        train_classifier.Config(model="convnet-s", epochs=8, out=tmp_path, **flags)
    ).rows
    model, test = (
        classifiers.load(tmp_path),
        datasets.load(datasets.DataConfig(images=photo_folder)).test,
    )
    assert np.mean(model.logits(test.images).argmax(1) == test.labels) == row["test_accuracy"] > 0.8
    assert (model.temperature, model.thresholds["entropy"]) == (
        row["temperature"],
        row["entropy_threshold"],
    )
    tuning = train_classifier.Config(model=str(tmp_path), epochs=1, learning_rate=0.0, **flags)
    assert train_classifier.run(tuning).rows[0]["test_accuracy"] > 0.8


def test_foreign_damaged_and_future_files_are_refused(tmp_path):
    path, tensors = tmp_path / "model.safetensors", {"x": np.zeros(1)}
    for content, cause in [
        (safetensors.numpy.save(tensors), "not written by offgate"),
        (safetensors.numpy.save(tensors, {"offgate": json.dumps({"format": 2})}), "newer offgate"),
        (classifiers.SHIPPED["cifar100-edge"].read_bytes()[:-9], "cannot read"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            classifiers.load(path)
