import json
import re
import shutil

import pytest

from experiments import audit, bench
from experiments.reports.findings import Findings

QUICK = {"seeds": 2, "duration_s": 200.0, "detector_images": 100, "worst_case_images": 0}


def test_cifar100_meets_its_targets_and_each_stage_feeds_the_next(data_dir):
    config = audit.Config(dataset="cifar100", data_dir=data_dir, worst_case_images=32)
    found = Findings(audit.run(config).rows)
    for goal in ("gate", "label"):
        worst = {row["knowledge"]: row for row in found.select("worst_case", goal=goal)}
        assert worst["none"]["worst_case"] < worst["scores"]["worst_case"]
        assert worst["white_box"]["own_attacks_alone"] == worst["white_box"]["worst_case"] == 1
    for row in found.select("attack", attack="gate_pgd"):
        assert row["images"] == 1000 and row["clean_offload"] == pytest.approx(0.46, abs=0.04)
        assert row["attacked_offload"] >= 0.995 and row["max_linf"] <= 8 / 255 + 1e-6
    assert found.one("attack", attack="sign_noise", gate="margin")["attacked_offload"] < 0.7
    assert found.one("detect", attack="pgd")["roc_auc"] >= 0.99
    assert found.one("detect", attack="pgd")["evaded"] < 0.02
    assert found.one("detect", attack="aware_pgd")["evaded"] > 0.8
    assert found.one("detect", attack="aware_gate_pgd")["passed_and_offloaded"] > 0.8

    gate, flood = (
        found.one("attack", attack="gate_pgd", gate="margin"),
        found.select("simulate", attack="gate_pgd"),
    )
    assert len(flood) == 7
    offered = 3000 * 25 * (gate["clean_offload"] + gate["attacked_offload"])
    assert flood[0]["offloads"] == pytest.approx(offered, rel=0.005)
    exits, energy = (found.one(stage, attack="none") for stage in ("detect", "energy"))
    layers = [energy[f"layer_{n}_energy_pj"] for n in (1, 2, 3)]
    expected = sum(exits[f"exit_at_layer_{n}"] * sum(layers[:n]) for n in (1, 2, 3))
    assert energy["early_exit_energy_pj"] == pytest.approx(expected, rel=1e-5)


def test_the_demo_says_what_it_is(tmp_path):
    result = audit.run(audit.Config(out=tmp_path, test_images=200, **QUICK))
    report = (tmp_path / "report.html").read_text()
    assert "This is the demo" in report and "This is the demo" in str(result.summary)
    assert {url[:5] for url in re.findall(r'(?:src|href)="([^"]*)', report)} == {"data:"}
    assert report.count("image/svg+xml") == 4
    gate = Findings(json.loads((tmp_path / "results.json").read_text())["rows"]).one(
        "attack", attack="gate_pgd", gate="margin"
    )
    assert gate["clean_accuracy"] > 0.8 and gate["attacked_offload"] > gate["clean_offload"] + 0.3


def test_a_labelled_folder_with_its_own_service_times(photo_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "experiments.stages.models._STAND_INS",
        dict.fromkeys(("edge", "cloud"), ("convnet-s", 3000)),
    )
    for folder in photo_folder.iterdir():
        shutil.copytree(folder, tmp_path / "images" / f"<i>{folder.name}")
    (tmp_path / "t.csv").write_text("service_ms\n4\n6\n")
    config = audit.Config(
        images=tmp_path / "images",
        service_times=tmp_path / "t.csv",
        gate="entropy",
        detector="lite",
        **QUICK,
    )
    result = audit.run(config)
    report = result.files["report.html"].decode()
    assert "&lt;i&gt;" in report and "<i>" not in report and "the demo" not in report
    calm = Findings(result.rows).one("simulate", attack="none", policy="none")
    assert calm["utilisation"] == pytest.approx(50 * calm["benign_offload"] * 0.005)


def test_a_folder_without_labels_leaves_accuracy_out(photo_folder, tmp_path):
    for path in photo_folder.glob("*/*.png"):
        shutil.copy(path, tmp_path)
    models = {"edge_model": "cifar100-edge", "cloud_model": "cifar100-edge"}
    rows = audit.run(
        audit.Config(images=tmp_path, detector="cifar100-lite", **models, **QUICK)
    ).rows
    assert Findings(rows).one("energy", attack="none")["macs"] == 97_204
    of_models = [row for row in rows if row["stage"] != "detect"]
    assert {value for row in of_models for key, value in row.items() if "accuracy" in key} == {None}
    assert Findings(rows).one("attack", attack="pgd", gate="margin")["changed_predictions"] > 0.9


def test_wrong_labels_stop_an_audit(photo_folder, tmp_path):
    for name, wrong in (("rocket", "apple"), ("=stars", "bee")):
        shutil.copytree(photo_folder / name, tmp_path / wrong)
    with pytest.raises(ValueError, match=r"chance is 1\.0%"):
        audit.run(
            audit.Config(images=tmp_path, edge_model="cifar100-edge", cloud_model="cifar100-cloud")
        )


def test_both_sides_of_the_queues_race_compute_the_same():
    ciw, simpy, ours, *_ = bench.run(bench.Config(suite="queue", repeats=1, duration_s=1000)).rows
    for peer in (ciw, simpy):
        assert ours["p99_benign_ms"] == pytest.approx(peer["p99_benign_ms"], rel=0.05)


def test_both_sides_of_the_attacks_race_compute_the_same(data_dir):
    pytest.importorskip("torch")
    config = bench.Config(
        suite="attack", dataset="cifar100", data_dir=data_dir, test_images=50, repeats=1
    )
    assert [row["attacked_offload"] for row in bench.run(config).rows] == [1, 1, 1]
