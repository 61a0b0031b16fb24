import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from scipy.special import softmax

from experiments import classifiers, datasets, train_classifier
from experiments.classifiers import probing, training
from experiments.classifiers.starting_points import with_head
from experiments.storage.cache import Cache


@pytest.mark.slow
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


def test_an_interrupted_run_resumes_to_the_same_weights(photo_folder, monkeypatch, capsys):
    config = train_classifier.Config(
        model="convnet-s", images=photo_folder, epochs=3, batch_size=32
    )
    whole, write = train_classifier.run(config), Cache.write

    def write_and_stop(self, entry, checkpoint):
        write(self, entry, checkpoint)
        if checkpoint[0] == 6:
            raise KeyboardInterrupt

    monkeypatch.setattr(training, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Cache, "write", write_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train_classifier.run(config)
    resumed = train_classifier.run(config)
    assert "Resuming after step 6" in capsys.readouterr().err
    first, second = (safetensors.numpy.load(r.files["model.safetensors"]) for r in (whole, resumed))
    tolerance = 0 if jax.default_backend() == "cpu" else 0.05  # A GPU's sums vary in order.
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=tolerance), first, second)


def test_training_is_never_more_than_a_step_behind_its_progress(photo_folder, monkeypatch):
    states, waiting, make = [], [], training._State

    def remembered(*fields):
        waiting.append(sum(not jax.tree.leaves(each)[0].is_ready() for each in states[1:]))
        states.append(fields[0])
        return make(*fields)

    monkeypatch.setattr(training, "_State", remembered)
    flags = {"images": photo_folder, "epochs": 3, "batch_size": 32}
    train_classifier.run(train_classifier.Config(model="convnet-s", **flags))
    assert len(waiting) > 10 and not any(waiting)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"model": "cifar100-edge", "image_size": 24, "learning_rate": 0.01},  # With a new head.
        {"model": "resnet18", "width": 0.125, "optimiser": "adamw", "learning_rate": 0.003},
    ],
)
def test_other_starting_points_learn(photo_folder, tmp_path, flags):
    config = train_classifier.Config(
        images=photo_folder, epochs=8, batch_size=16, out=tmp_path, **flags
    )
    assert train_classifier.run(config).rows[0]["test_accuracy"] > 0.8
    assert classifiers.load(tmp_path).class_names == ("<b>cat", "=stars", "rocket")


@pytest.mark.slow
def test_a_head_alone_is_fitted_as_scikit_learn_fits_it(photo_folder, tmp_path):
    from sklearn.linear_model import LogisticRegression

    flags = {"model": "cifar100-edge", "images": photo_folder, "head_only": True}
    config = train_classifier.Config(**flags, train_images=60, test_images=30, out=tmp_path)
    (row,) = train_classifier.run(config).rows
    assert row["train_images"] == 60 and row["test_accuracy"] > 0.8

    train = datasets.load(datasets.DataConfig(images=photo_folder)).train.sample(60, 0)
    features = with_head(classifiers.load("cifar100-edge"), np.eye(96, dtype="f")).logits(train[0])
    spread = features.std(axis=0)
    features = (features - features.mean(axis=0)) / (spread + 0.1 * spread.mean())
    peer = LogisticRegression(alpha=60 * probing.PENALTY, tol=1e-8).fit(features, train.labels)
    ours = softmax(classifiers.load(tmp_path).logits(train.images), axis=1)
    np.testing.assert_allclose(ours, peer.predict_proba(features), atol=0.01)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({}, "needs a trained --model"),
        ({"model": "cifar100-edge", "epochs": 3}, "--epochs does not"),
    ],
)
def test_what_a_head_alone_would_ignore_is_refused(flags, cause):
    with pytest.raises(ValueError, match=cause):
        train_classifier.run(train_classifier.Config(head_only=True, **flags))
