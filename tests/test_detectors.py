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
from experiments.detectors import cameras, detection, edits, sources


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
        *(f"pgd_jpeg_{quality}" for quality in (95, 90, 75)),
        *("grey_pgd", "smooth_pgd", "square"),
        "aware_pgd",
    ]
    last = {row["attack"]: row for row in rows}
    oblivious, aware = last["pgd"], last["aware_pgd"]
    assert last["pgd_jpeg_95"]["roc_auc"] > 0.85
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


def test_pictures_unlike_those_of_the_boundaries_are_noticed(tmp_path, crops):
    fitted, fresh = crops[:200], crops[200:]
    stored = detectors.load("cifar100-lite")._replace(usual=sources.usual_ranges(fitted))
    (tmp_path / "file").write_bytes(detectors.to_bytes(stored))

    def summary(name, images):
        (tmp_path / name).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / name / f"{index}.png")
        config = detect.Config(detector=tmp_path / "file", images=tmp_path / name)
        return str(detect.run(config).summary)

    assert "unlike" not in summary("same", fresh)
    assert "have more colour noise" in summary("noisy", noisy(fresh, 8))
    assert "100% have less fine detail" in summary("blank", 0 * fresh)


@pytest.mark.parametrize(
    ("name", "bits", "input_bits"),
    [
        ("cifar100-d1", 16, None),
        ("cifar100-d1", 6, None),
        ("cifar100-d1", 6, 8),
        ("cifar100-lite", 8, None),
    ],
)
def test_the_export_has_integer_weights_and_decides_as_jax_does(
    name, bits, input_bits, crops, tmp_path
):
    stored = detectors.load(name)
    layers = [qes.Layer(**vars(layer) | {"bits": bits}) for layer in stored.detector.layers]
    layers[0] = qes.Layer(**vars(layers[0]) | {"input_bits": input_bits})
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
        (file_with(card | {"format": 3}, tensors), "needs a newer offgate"),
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
        ({"detector": "lite", "input_bits": 7}, "--input_bits must be one of"),
        ({"detector": "cifar100-lite", "input_bits": 8}, "needs a shape to train"),
        ({"percentiles": "92,30,9"}, "--percentiles must be"),
        ({"traffic": "png"}, "--traffic must be one of"),
        ({"percentiles": "92"}, "--percentiles must be"),
        ({"epsilon": "0.5/255"}, "under 1/255"),
        ({"false_positive_rate": 5}, "--false_positive_rate must be"),
    ],
)
def test_bad_flags_are_named(flags, cause):
    with pytest.raises(ValueError, match=cause):
        train_detector.run(train_detector.Config(**flags))


def test_only_the_tinted_tactic_wins_where_grey_steps_fall_short():
    """The goal needs 80% of the best linear gain, and grey steps can reach under 60% of it."""
    slope = np.random.default_rng(0).normal(size=(8, 8, 3)).astype("f")
    slope[4:, :, 1:] = slope[4:, :, :1] * [0.1, -0.9]
    slope[:4] = np.abs(slope[:4, :, :1]) * [1, -0.5, -0.1]
    best, clean = np.abs(slope).sum() * 8 / 255, np.full((1, 8, 8, 3), 128 / 255, "f")
    assert np.abs(slope.sum(axis=-1)).sum() < 0.6 * np.abs(slope).sum()

    def goal(key, image, label):
        lead = jax.numpy.vdot(slope, image - clean[0]) / best - 0.8
        return attacks.Progress(lead, lead > 0)

    def wins(tactic):
        attack = attacks.aware_attack(goal, lambda x: x.var() - 1, 8 / 255, 20, tactics=[tactic])
        return bool(goal(None, attacks.run(attack, jax.random.key(0), clean).images[0], 0).reached)

    assert [tactic for tactic in attacks.TACTICS if wins(tactic)] == ["tinted"]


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
def test_the_shipped_lossless_detectors_meet_their_targets(name, data_dir, victim):
    dataset = datasets.load(datasets.DataConfig(dataset=name, data_dir=data_dir))
    test = dataset.test
    images = test.sample(250, 0).images
    batch = datasets.Batch(images, victim.logits(images).argmax(axis=1))
    floors = {"d1": {4: 0.99}, "lite": {4: 0.99, 2: 0.98, 1: 0.95}}
    attacked = {
        n: detection.attacked("pgd", attacks.pgd(victim.model, n / 255), batch, 0)
        for n in (1, 2, 4)
    }
    for source, by_level in floors.items():
        detector = detectors.load(f"cifar100-{source}-lossless").detector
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
@pytest.mark.parametrize("name", ["cifar100", "cifar10"])
def test_the_shipped_detectors_see_attacks_that_were_saved_as_jpeg(name, data_dir, victim):
    test = datasets.load(datasets.DataConfig(dataset=name, data_dir=data_dir)).test
    images = test.sample(250, 0).images
    batch = datasets.Batch(images, victim.logits(images).argmax(axis=1))
    attacked = detection.attacked("pgd", attacks.pgd(victim.model, 8 / 255), batch, 0)
    # Each floor is the manual's figure, less what so few images leave to chance.
    for source, floors in {"lite": {95: 0.97, 90: 0.93}, "d1": {95: 0.955, 90: 0.885}}.items():
        detector = detectors.load(f"cifar100-{source}").detector
        for quality, floor in floors.items():
            clean, sent = (
                detection.detect(detector, edits.as_jpeg(x, quality)) for x in (images, attacked)
            )
            assert qes.roc_auc(clean.score, sent.score) > floor
            assert clean.adversarial.mean() < 0.1


def test_only_the_perturbation_tells_a_cameras_pair_apart(crops):
    natural, lossless = np.clip(crops[:40], 64, 191), np.arange(40) < 20
    same = cameras.as_sent(natural, natural, lossless, seed=0)
    np.testing.assert_array_equal(*same)
    assert len(np.unique(same[0], axis=0)) > 2 * len(natural)

    perturbed = noisy(natural, 8)
    clean, sent = (x.astype(int) for x in cameras.as_sent(natural, perturbed, lossless, seed=0))
    exact = (sent - clean == np.tile(perturbed - natural.astype(int), (4, 1, 1, 1))).all((1, 2, 3))
    stayed = np.tile(lossless, 4)
    assert exact[stayed].all() and 0 < exact[~stayed].mean() < 0.3


def test_grey_pgd_moves_colours_together_and_the_smooth_one_neighbours(crops):
    weights = np.random.default_rng(0).normal(size=(32 * 32 * 3, 2)).astype("f") / 100
    others = cameras.other_attacks(lambda x: x.reshape(len(x), -1) @ weights, 8 / 255)
    images = np.clip(crops[:2], 8, 247) / np.float32(255)
    grey, smooth = (
        np.round(
            255 * (attacks.run(others[name], jax.random.key(0), images, [0, 1]).images - images)
        )
        for name in ("grey_pgd", "smooth_pgd")
    )
    assert np.abs(grey).mean() > 7 and np.ptp(grey, axis=-1).max() == 0
    assert np.mean(np.diff(grey, axis=1) == 0) < 0.6 < 0.8 < np.mean(np.diff(smooth, axis=1) == 0)
