"""Today's code opens what the released commit stored. released/README.md says how that was made."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import processes
import pytest
import safetensors.numpy
from PIL import Image

from experiments import attack, classifiers, detect, simulate

RELEASED = Path(__file__).parent / "released"
SWEEP_TABLES = ("points.csv", "report.html", "results.csv", "results.json")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


def document(folder):
    return json.loads(Path(folder, "results.json").read_text())


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def pixels(folder):
    return np.stack([Image.open(Path(folder, f"{index}.png")) for index in range(8)])


def points(folder):
    with contextlib.closing(sqlite3.connect(Path(folder, "points.sqlite"))) as database:
        found = database.execute("SELECT key, rows FROM points WHERE error IS NULL")
        return {key: json.loads(rows) for key, rows in found}


def assert_gives_again(rows, released_rows):
    """Today's rows may have further keys, and another processor rounds differently."""
    assert released_rows
    for row, released in zip(rows, released_rows, strict=True):
        for key, value in released.items():
            near = pytest.approx(value, rel=1e-3, abs=1e-3) if isinstance(value, float) else value
            assert row[key] == near, key


def assert_same_table(path, expected_path):
    expected = pd.read_csv(expected_path)
    pd.testing.assert_frame_equal(pd.read_csv(path)[expected.columns], expected, atol=1e-3)


@pytest.mark.parametrize("path", ["model", "model/model.safetensors"])
def test_the_model_gives_the_same_logits_and_keeps_its_gates(path):
    model, (trained,) = classifiers.load(path), document("model")["rows"]
    expected = np.loadtxt("expected/logits.csv", delimiter=",")
    np.testing.assert_allclose(model.model(pixels("images") / 255), expected, atol=1e-4)
    predictions = [model.class_names[label] for label in expected.argmax(axis=1)]
    assert predictions == pd.read_csv("expected/images.csv").clean_prediction.tolist()
    gates = classifiers.gates(model)
    for name in ("margin", "max_softmax", "entropy"):
        stored = (trained[f"{name}_threshold"], trained["temperature"])
        assert (gates[name].threshold, gates[name].temperature) == pytest.approx(stored)


def test_the_detector_gives_the_same_scores():
    detect.run(detect.Config(detector="detector", images=Path("images"), out=Path("scored")))
    assert_same_table("scored/scores.csv", "expected/scores.csv")


def test_the_perturbation_is_added_and_has_the_same_effect():
    file = Path("universal/universal.safetensors")
    flags = {"model": "model", "images": Path("images"), "gate": "margin"}
    attack.run(attack.Config(**flags, perturbation=file, out=Path("applied")))
    levels = np.round(255 * safetensors.numpy.load_file(file)["delta"])
    expected = np.clip(pixels("images") + levels, 0, 255)
    np.testing.assert_array_equal(pixels("applied/images"), expected)
    assert_same_table("applied/images.csv", "expected/images.csv")


@pytest.mark.slow
def test_the_same_sweep_runs_in_its_folder_and_loses_nothing():
    released_points, released_files = points("sweep"), contents("sweep")
    assert len(released_points) == 2 * 2 * 2  # Policies, capacities and seeds.
    processes.run([*processes.OFFGATE, "sweep", "sweep.toml", "--out=sweep"], check=True)

    *rows, full_deadline, roomy_deadline = document("sweep")["rows"]
    *released_rows, released_full, released_roomy = document(RELEASED / "sweep")["rows"]
    assert_gives_again([*rows, roomy_deadline], [*released_rows, released_roomy])
    # In a full cloud, `deadline` now gives an untrusted request's place to a trusted one.
    assert full_deadline["refused_trusted"] < released_full["refused_trusted"] / 10
    assert released_points.items() <= points("sweep").items()
    # The code has changed since, so the points were run again and the tables replaced.
    (earlier,) = Path("sweep").glob("earlier-*")
    assert contents(earlier) == {name: released_files[name] for name in SWEEP_TABLES}


def test_a_sweep_that_leaves_out_stored_points_is_refused():
    done = processes.run([*processes.OFFGATE, "sweep", "sweep.toml", "--capacity=4", "--out=sweep"])
    assert done.returncode == 1 and "--overwrite" in done.stderr
    for name in SWEEP_TABLES:
        assert Path("sweep", name).read_bytes() == (RELEASED / "sweep" / name).read_bytes()


def test_the_result_is_kept_until_asked_and_its_config_gives_its_rows_again():
    released = document("result")
    assert released["config"]["out"] == "result"
    with pytest.raises(FileExistsError, match="--overwrite"):
        simulate.run(simulate.Config(**released["config"]))
    assert contents("result") == contents(RELEASED / "result")

    simulate.run(simulate.Config(**released["config"] | {"overwrite": True}))
    assert document("result")["config"]["overwrite"]
    assert_gives_again(document("result")["rows"], released["rows"])
