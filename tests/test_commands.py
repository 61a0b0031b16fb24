import csv
import json
import os

import numpy as np
import processes
import pytest
from scipy import stats

from experiments import attack, audit, calibrate, command, energy, measure, sweep
from experiments.classifiers import class_lists
from experiments.common import intervals
from experiments.storage import results


def offgate(folder, *arguments):
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / ".cache"), "JAX_PLATFORMS": "cpu"}
    return processes.run([*processes.OFFGATE, *arguments], cwd=folder, env=environment)


def test_calibrate_gives_edgeboosts_published_figures(data_dir):
    """Computed apart from this code from ds-kiel/EdgeBoost's records, which GateDrain also uses."""
    files = {
        "scores": "mobnetv3smalluncal_cifar100_predictions",
        "reference": "mobnetv3cal_cifar100_predictions",
        "cloud_scores": "efficientnetv2_predictions",
        "labels": "cifar_test_labels",
    }
    paths = {flag: data_dir / "edgeboost" / f"{name}.npy" for flag, name in files.items()}
    (row,) = calibrate.run(calibrate.Config(**paths, threshold=0.72)).rows
    published = {
        "temperature": "2.127",
        "ece_before": "0.14757",
        "ece_after": "0.02296",
        "offload_rate": "0.459875",
        "edge_accuracy": "0.7425",
        "cloud_accuracy": "0.9081",
        "combined_accuracy": "0.89825",
        "edge_accuracy_when_local": "0.94747",
        "cloud_accuracy_when_offloaded": "0.84045",
        "edge_accuracy_when_offloaded": "0.50177",
        "best_of_8_offload_rate": "0.9928",
    }
    assert {key: f"{row[key]:.{len(text) - 2}f}" for key, text in published.items()} == published
    (fitted,) = calibrate.run(calibrate.Config(**paths, gate="entropy")).rows
    assert (fitted["images"], fitted["offload_rate"]) == (4000, pytest.approx(0.46, abs=0.03))


def test_a_command_writes_its_folder_and_never_replaces_one_unasked(tmp_path):
    assert offgate(tmp_path, "energy", "--bits=8").returncode == 0
    (folder,) = (tmp_path / "results").iterdir()
    written = {path.name for path in folder.iterdir()}
    assert written == {"layers.csv", "report.html", "results.csv", "results.json"}
    document = json.loads((folder / "results.json").read_text())
    assert (document["format"], document["command"], document["config"]["bits"]) == (1, "energy", 8)
    (line,) = csv.DictReader((folder / "results.csv").read_text().splitlines())
    assert line == {key: str(value) for key, value in document["rows"][0].items()}
    with pytest.raises(FileExistsError, match="--overwrite"):
        energy.run(energy.Config(out=folder))
    assert json.loads((folder / "results.json").read_text()) == document
    energy.run(energy.Config(out=folder, overwrite=True))
    assert json.loads((folder / "results.json").read_text())["rows"][0]["bits"] == 16


def test_a_clash_found_on_saving_loses_neither_file(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="this result is in"):
        energy.run(energy.Config(out=tmp_path))
    assert (tmp_path / "results.csv").read_text() == "mine"
    assert len(list(tmp_path.glob("unsaved-*/results.json"))) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["audi"], "unknown command"),
        (["energy", "--bits=7"], "--bits must be one of"),
        (["energy", "--bits=many"], "--bits"),
        (["energy", "--colour=red"], "colour"),
        (["energy", "d2"], "unexpected argument"),
        (["simulate", "--policy=best"], "unknown policy"),
        (["simulate", "--duration_s=1e8"], "exceeds the limit"),
        (["calibrate", "--scores=missing.npy"], "missing.npy"),
        (["audit", "--dataset=cifar100", "--data_dir=."], "unpack"),
        (["audit", "--epsilon=0.5/255"], "under 1/255"),
    ],
)
def test_a_mistake_gets_one_line_and_no_files(tmp_path, arguments, cause):
    done = offgate(tmp_path, *arguments)
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0 and cause in line
    assert not (tmp_path / "results").exists()


PIPELINE = """
seed = 7
epsilon = "2/255"
images = "pictures"

[edge]
model = "cifar100-edge"
mean = [0.5, 0.25, 0.125]
classes = ["a, b", "c"]
stretch = true

[cloud]
model = "cloud.onnx"

[energy]
bits = 8
detector = "d2"
"""


def test_one_file_describes_a_pipeline_to_every_command(tmp_path):
    (file := tmp_path / "offgate.toml").write_text(PIPELINE)
    (tmp_path / "cloud.onnx").touch()
    audited, attacked, measured = (
        command.with_its_files(module.Config(config=file, seed=3), module.__name__.split(".")[1])
        for module in (audit, attack, measure)
    )
    assert audited.edge_model == attacked.model == "cifar100-edge" and attacked.stretch is True
    assert audited.cloud_model == measured.model == str(tmp_path / "cloud.onnx")
    assert (audited.images, audited.epsilon, audited.seed) == (tmp_path / "pictures", "2/255", 3)
    assert attacked.mean == "0.5,0.25,0.125"
    assert class_lists.from_flag(attacked.classes) == ("a, b", "c")
    swept = sweep.run(sweep.Config(command="energy", config=file, flags={"bits": [4, 6]})).rows
    assert [(each["detector"], each["bits"]) for each in swept] == [("d2", 4), ("d2", 6)]


def test_a_flag_overrides_the_file_even_with_its_default(tmp_path):
    (tmp_path / "offgate.toml").write_text(PIPELINE)
    assert not offgate(
        tmp_path, "energy", "--seed=0", "--config=offgate.toml", "--out=o"
    ).returncode
    used = json.loads((tmp_path / "o/results.json").read_text())["config"]
    assert (used["seed"], used["bits"], used["detector"]) == (0, 8, "d2")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bist = 8", "sets bist, which no command takes; try bits"),
        ("[edge]\nmaen = 1", "sets edge_maen, which no command takes"),
        ("[energy]\nepsilon = 1", "sets epsilon, which energy does not take"),
        ("[enrgy]\nbits = 8", r"has \[enrgy\]"),
        ("config = 'other.toml'", "sets config"),
        ("bits = 'many'", "--bits"),
        ("bits = 2027-01-01", "give text, a number or a list"),
        ("bits = ", "not a TOML file"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (tmp_path / "offgate.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        energy.run(energy.Config(config=tmp_path / "offgate.toml"))


def test_text_stays_text_in_a_spreadsheet():
    assert results.to_csv([{"name": "=1+1", "x": -1.5}]).splitlines()[1] == b"'=1+1,-1.5"


def test_intervals_agree_with_scipy():
    samples = np.array([3.0, 1, 4, 1, 5])
    mean, half_width = intervals.mean_interval(np.append(samples, np.nan))
    assert (mean - half_width, mean + half_width) == pytest.approx(
        stats.ttest_1samp(samples, 0).confidence_interval()
    )
    wilson = stats.binomtest(999, 1000).proportion_ci(method="wilson")
    assert intervals.rate_interval(0.999, 1000) == pytest.approx(wilson)
