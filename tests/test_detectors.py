"""Stored detectors, their commands, their export, and the attacker that knows them."""

import csv
import io
import json
import shutil

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors
import safetensors.numpy
from PIL import Image

import attacks
import qes
from experiments import classifiers, datasets, detect, detectors, export, train_detector
from experiments.datasets.demo import load_demo
from experiments.detectors import detection
from experiments.papers.flags import Config
from experiments.papers.robustedge import tables
from experiments.papers.robustedge.lab import Lab


@pytest.fixture(scope="module")
def crops():
    return load_demo().test.sample(250, 0).images


@pytest.fixture(scope="module")
def victim():
    return classifiers.load("cifar100-edge")


def noisy(images, levels):
    signs = np.random.default_rng(0).choice([-levels, levels], images.shape)
    return np.clip(images + signs, 0, 255).astype(np.uint8)


def scores_in(result):
    return list(csv.DictReader(io.StringIO(result.files["scores.csv"].decode())))


@pytest.mark.slow
def test_a_folder_trains_a_detector_that_then_scores_it(photo_folder, tmp_path, crops):
    config = train_detector.Config(detector="lite", images=photo_folder, out=tmp_path / "lite")
    rows = train_detector.run(config).rows
    assert [row["attack"] for row in rows] == [
        "none",
        *detectors.EDIT_TITLES,
        *["pgd"] * 4,
        "aware_pgd",
    ]
    oblivious, aware = rows[-2:]
    assert oblivious["roc_auc"] > 0.97 and oblivious["evaded"] < 0.1 and aware["evaded"] > 0.7

    shutil.copytree(photo_folder, tmp_path / "mixed")
    for index, image in enumerate(noisy(crops[:20], 8)):
        Image.fromarray(image).save(tmp_path / "mixed" / f"attacked-{index}.png")
    scores = scores_in(
        detect.run(detect.Config(detector=tmp_path / "lite", images=tmp_path / "mixed"))
    )
    assert list(scores[0]) == ["file", "score", "adversarial", "exit_layer"] and len(scores) == 260
    assert all((float(each["score"]) > 0) == (each["adversarial"] == "1") for each in scores)
    flagged = {each["file"] for each in scores if each["adversarial"] == "1"}
    assert sum("attacked" in name for name in flagged) >= 18 and len(flagged) < 60
    assert not any(each["file"].startswith("=") for each in scores)

    refit = train_detector.Config(
        detector=tmp_path / "lite",
        images=photo_folder,
        false_positive_rate=0.3,
        out=tmp_path / "lax",
    )
    assert train_detector.run(refit).rows[0]["flagged"] == pytest.approx(0.3, abs=0.15)
    before, after = (detectors.load(tmp_path / name).detector for name in ("lite", "lax"))
    np.testing.assert_array_equal(before.layers[0].kernel, after.layers[0].kernel)
    assert after.boundaries.middle < before.boundaries.middle


def test_pictures_on_a_canvas_score_as_they_do_alone(crops):
    stored = detectors.load("cifar100-d1").detector
    last_exit = stored._replace(boundaries=qes.Boundaries(*np.outer([0, 1, 9], np.ones(3, "f"))))
    pictures = crops[:2, :21, :13] / 255
    canvas = np.pad(pictures, [(0, 0), (0, 3), (0, 7), (0, 0)])
    found = qes.detect(last_exit, canvas, np.array([[21, 13]] * 2))
    alone = qes.decide(last_exit.boundaries, qes.layer_scores(stored.layers, pictures))
    assert (found.exit_layer == 3).all()
    np.testing.assert_allclose(found.score, alone.score, atol=1e-5)


def test_each_picture_is_scored_on_its_own_pixels_whatever_lies_beside_it(tmp_path, crops):
    wide = noisy(np.tile(crops[0], (1, 33, 1)), 4)
    pictures = {"a.png": crops[0], "b.png": wide, "c.png": noisy(crops[1], 4)[:21]}
    for name, image in pictures.items():
        Image.fromarray(image).save(tmp_path / name)
    result = detect.run(detect.Config(detector="cifar100-lite", images=tmp_path))
    lite = detectors.load("cifar100-lite").detector
    judged = (pictures | {"b.png": wide[:, 16:-16]}).values()
    expected = [detection.detect(lite, image[None]).score[0] for image in judged]
    np.testing.assert_allclose(
        [float(each["score"]) for each in scores_in(result)], expected, atol=1e-4
    )
    assert "2 images are not 32x32" in str(result.summary)

    Image.fromarray(crops[0][:2]).save(tmp_path / "sliver.png")
    with pytest.raises(ValueError, match=r"sliver\.png is too small"):
        detect.run(detect.Config(images=tmp_path))


@pytest.mark.parametrize(
    ("name", "bits"), [("cifar100-d1", 16), ("cifar100-d1", 6), ("cifar100-lite", 8)]
)
def test_the_export_has_integer_weights_and_decides_as_jax_does(name, bits, crops, tmp_path):
    stored = detectors.load(name)
    layers = [qes.Layer(**vars(layer) | {"bits": bits}) for layer in stored.detector.layers]
    detector = detection.with_boundaries(layers, crops)
    (tmp_path / "file").write_bytes(detectors.to_bytes(stored._replace(detector=detector)))
    content = export.run(export.Config(detector=tmp_path / "file")).files["detector.onnx"]

    graph = onnx.load_from_string(content).graph
    (kernel,) = (each for each in graph.initializer if list(each.dims[1:]) == [3, 3, 3])
    weights = onnx.numpy_helper.to_array(kernel)
    assert weights.dtype.kind == "i" and np.abs(weights).max() == 2 ** (bits - 1) - 1
    assert [node.op_type for node in graph.node].count("Conv") == 1  # The others are under an If.

    session, images = (
        onnxruntime.InferenceSession(content),
        np.concatenate([crops, noisy(crops, 1)]),
    )
    score, flagged, exit_layer = np.transpose([session.run(None, {"image": x}) for x in images])
    expected = detection.detect(detector, images)
    assert set(exit_layer) == set(range(1, len(layers) + 1)) and 0 < flagged.mean() < 1
    assert np.mean((flagged == expected.adversarial) & (exit_layer == expected.exit_layer)) >= 0.996
    assert np.median(np.abs(score - expected.score)) < 1e-3


def test_damaged_and_foreign_files_are_named(tmp_path):
    source, path = detectors.SHIPPED["cifar100-lite"], tmp_path / "detector.safetensors"
    with safetensors.safe_open(source, "numpy") as file:
        card = json.loads(file.metadata()["offgate_detector"])
    tensors = safetensors.numpy.load_file(source)

    def file_with(card, tensors):
        return safetensors.numpy.save(tensors, {"offgate_detector": json.dumps(card)})

    for content, cause in (
        (source.read_bytes()[:-9], "cannot read the detector"),
        (
            classifiers.SHIPPED["cifar100-edge"].read_bytes(),
            "not written by offgate train_detector",
        ),
        (file_with(card | {"format": 2}, tensors), "needs a newer offgate"),
        (file_with(card, tensors | {"0/bias": tensors["0/bias"] * np.nan}), "0/bias is damaged"),
        (file_with(card, tensors | {"0/head": tensors["0/head"][:2]}), "0/head is damaged"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            detectors.load(tmp_path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"detector": "d9"}, "--detector=d9 is neither"),
        ({"detector": "4,8"}, "the image's 3 channels"),
        ({"bits": 7}, "--bits must be one of"),
        ({"detector": "cifar100-d1", "bits": 8}, "was trained at 16 bits"),
        ({"detector": "lite", "method": "published"}, "cannot train lite"),
        ({"percentiles": "92,30,9"}, "--percentiles must be"),
        ({"percentiles": "92"}, "--percentiles must be"),
        ({"epsilon": "0.5/255"}, "under 1/255"),
        ({"false_positive_rate": 5}, "--false_positive_rate must be"),
    ],
)
def test_bad_flags_are_named(flags, cause):
    with pytest.raises(ValueError, match=cause):
        train_detector.run(train_detector.Config(**flags))


def test_orthogonal_steps_leave_the_other_aim_alone():
    def goal(key, image, label):
        return attacks.Progress(image[0] + image[1] - 1, image[0] + image[1] > 1)

    tactic = attacks.TACTICS["orthogonal_colour"]
    objective = attacks.evading(goal, lambda image: image[0] - 0.5, tactic)
    slope = jax.grad(lambda image: objective(None, image, None), has_aux=True)
    for point, direction, reached in (
        ((0.2, 0.2), (0, 1), False),  # Toward the goal, at the same suspicion.
        ((0.8, 0.8), (-0.5, 0.5), False),  # Away from the detector, at the same loss.
        ((0.3, 0.9), (-0.5, 0.5), True),
    ):
        gradient, met = slope(np.array(point, "f"))
        np.testing.assert_allclose(gradient, direction, atol=1e-6)
        assert met == reached


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cifar100", "cifar10"])
def test_the_shipped_detectors_meet_their_targets(name, data_dir, victim):
    dataset = datasets.load(datasets.DataConfig(dataset=name, data_dir=data_dir))
    test = dataset.test
    images = test.sample(250, 0).images
    batch = datasets.Batch(images, victim.logits(images).argmax(axis=1))
    floors = {"cifar100-d1": {4: 0.99}, "cifar100-lite": {4: 0.99, 2: 0.98, 1: 0.95}}
    attacked = {
        n: detection.attacked("pgd", attacks.pgd(victim.model, n / 255), batch, 0)
        for n in (1, 2, 4)
    }
    for source, by_level in floors.items():
        detector = detectors.load(source).detector
        natural = detection.detect(detector, test.images)
        if name == "cifar10":  # A rate holds for the source to which it was fitted.
            refitted = detection.with_boundaries(detector.layers, dataset.validation.images, 0.05)
            flagged = detection.detect(refitted, test.images).adversarial
        else:
            flagged = natural.adversarial
        assert flagged.mean() == pytest.approx(0.05, abs=0.015)
        for levels, floor in by_level.items():
            assert (
                qes.roc_auc(natural.score, detection.detect(detector, attacked[levels]).score)
                >= floor
            )


@pytest.mark.slow
def test_a_study_keeps_its_images_and_reports_the_aware_attacker(data_dir, monkeypatch):
    lab = Lab(Config(data_dir=data_dir))
    lab.scale = lab.scale._replace(test_images=48)
    monkeypatch.setattr(lab, "detector", lambda data: detectors.load("cifar100-lite").detector)
    monkeypatch.setattr(lab, "victim", lambda *_: classifiers.load("cifar100-edge"))
    cifar100 = lab.dataset("cifar100")
    monkeypatch.setattr(lab, "dataset", lambda data: cifar100)
    section = tables.figure_3(lab)
    (row,) = section.rows
    assert (
        max(row["natural_median"], row["aware_median"]) < row["middle"] < row["adversarial_median"]
    )
    assert b"<svg" in section.plots[0]()
    monkeypatch.setattr(detection, "attacked", None)
    assert tables.figure_3(lab).rows == section.rows
