"""Audits of the shipped models. To compile little, they keep to few shapes and one process."""

import shutil

import pytest

from experiments import audit, bench, cloud, joint, reproduce
from experiments.auditing import worst_case
from experiments.auditing.findings import Findings
from experiments.papers import joint_study

QUICK = {"seeds": 2, "worst_case_images": 0, "joint_images": 32, "gate_steps": 20, "aware_steps": 5}
QUICK |= {"attacker_requests_per_s": 25.0, "duration_s": 100.0}


def only_try(patch, *names):
    """Deals the worst case's attacks to the audits here, so that each is compiled once."""
    for goal, options in list(worst_case._OPTIONS.items()):
        patch.setitem(worst_case._OPTIONS, goal, {n: options[n] for n in options if n in names})


@pytest.fixture(scope="module")
def cifar100(data_dir):
    flags = {
        "worst_case_images": 32,
        "joint_images": 32,
        "seeds": 3,
        "detector": "cifar100-d1-lossless",
    }
    with pytest.MonkeyPatch.context() as patch:
        only_try(patch, "sign_noise", "natural_selection", "square", "pgd", "apgd_ce", "apgd_t")
        result = audit.run(audit.Config(dataset="cifar100", data_dir=data_dir, **flags))
    return Findings(result.rows)


@pytest.mark.slow
def test_cifar100_meets_its_targets_and_each_stage_feeds_the_next(cifar100):
    found = cifar100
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
    assert found.one("screen", attack="aware_pgd")["passed_and_offloaded"] > 0.8

    gate, flood = (
        found.one("attack", attack="gate_pgd", gate="margin"),
        found.select("simulate", attack="gate_pgd"),
    )
    assert len(flood) == 7
    offered_per_s = 25 * (gate["clean_offload"] + gate["attacked_offload"])
    assert flood[0]["offloads_per_s"] == pytest.approx(offered_per_s, rel=0.01)
    exits, energy = (found.one(stage, attack="none") for stage in ("detect", "energy"))
    layers = [energy[f"layer_{n}_energy_pj"] for n in (1, 2, 3)]
    expected = sum(exits[f"exit_at_layer_{n}"] * sum(layers[:n]) for n in (1, 2, 3))
    assert energy["early_exit_energy_pj"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_advice_on_the_label_agrees_with_the_other_stages(cifar100):
    none, detector = cifar100.select("label")
    clean = cifar100.one("calibrate", gate="margin")
    for key in ("edge_accuracy", "combined_accuracy", "offload_rate"):
        assert detector[key] < none[key] == pytest.approx(clean[key])
    energy = cifar100.one("energy", attack="none")
    assert none["system_energy_pj"] == pytest.approx(energy["undefended_energy_pj"])
    assert detector["system_energy_pj"] == pytest.approx(energy["system_energy_pj"])
    assert none["wrong_unflagged"] == 1 and detector["wrong_unflagged"] > 0.8
    assert "aware_pgd" in detector["attacks"] and "square" in detector["attacks"]


@pytest.mark.slow
def test_on_cifar100_only_admission_control_stops_an_aware_attacker(cifar100):
    choice, clean = (
        cifar100.one("choice", recommended=True),
        cifar100.one("calibrate", gate="margin"),
    )
    assert choice["defence"] == "admission"
    for name, (_, controlled, _) in joint.STACKS.items():
        rows = {
            row["attack"]: row["p99_benign_ms"] for row in cifar100.select("joint", defence=name)
        }
        assert rows.keys() == {
            "none",
            "natural_selection",
            "aware_same_volume",
            "aware",
            *joint.OBLIVIOUS,
        }
        times_the_target = rows["aware"] / choice["target_p99_ms"]
        assert times_the_target <= 1 if controlled else times_the_target > 3, name
        assert rows["aware"] >= 0.9 * max(rows.values())
    blocked = cifar100.one("joint", defence="detector_local", attack="full_budget_8")
    assert blocked["attacker_offload"] < 0.1 and blocked["p99_benign_ms"] < 150
    faint = cifar100.one("screen", attack="full_budget_0.5")["offloaded"]
    assert (
        clean["offload_rate"] < faint < cifar100.one("screen", attack="full_budget_8")["offloaded"]
    )
    calm = cifar100.one("joint", defence="none", attack="none")
    assert calm["accuracy_benign"] == pytest.approx(clean["combined_accuracy"], abs=1e-4)
    # The two stages price the detector in different ways.
    guarded = cifar100.one("joint", defence="detector_local", attack="none")
    system_pj = cifar100.one("energy", attack="none")["system_energy_pj"]
    assert guarded["energy_mj"] == pytest.approx(system_pj / 1e9, rel=1e-5)


@pytest.mark.slow
def test_the_joint_study_resumes_and_has_intervals_over_its_seeds(data_dir, monkeypatch):
    monkeypatch.setattr(joint_study, "SEEDS", 2)
    monkeypatch.setattr(joint_study, "IMAGES", 250)
    monkeypatch.setattr(
        joint_study,
        "QUEUE",
        cloud.FloodConfig(seeds=1, duration_s=100.0, attacker_requests_per_s=25.0),
    )
    monkeypatch.setitem(joint_study.ATTACKED, "cpu", 32)
    real, seeds = joint.contest, []

    def contest(queue, *others):
        seeds.append(queue.seed)
        if len(seeds) == 2:
            raise KeyboardInterrupt
        return real(queue, *others)

    monkeypatch.setattr(joint, "contest", contest)
    config = reproduce.Config(paper="joint", data_dir=data_dir)
    with pytest.raises(KeyboardInterrupt):
        reproduce.run(config)
    found = Findings(reproduce.run(config).rows)
    assert seeds == [0, 1, 1]
    rows = found.select("joint")
    assert len(rows) == 9 * 16 and {row["seeds"] for row in rows} == {2}
    assert found.one("joint", defence="none", attack="aware")["p99_benign_ms_ci95"] > 0
    assert found.one("screen", attack="aware_selection")["passed_and_offloaded"] == 1


@pytest.mark.slow
def test_a_folder_without_labels_leaves_accuracy_out(photo_folder, tmp_path):
    for path in photo_folder.glob("*/*.png"):
        shutil.copy(path, tmp_path)
    both = {"edge_model": "cifar100-edge", "cloud_model": "cifar100-edge"}
    flags = QUICK | {"test_images": 32, "detector": "cifar100-d1-lossless"}
    rows = audit.run(audit.Config(images=tmp_path, **both, **flags)).rows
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


@pytest.mark.slow
def test_both_sides_of_the_queues_race_compute_the_same():
    raced = bench.run(bench.Config(suite="queue", repeats=1, duration_s=1000))
    ciw, simpy, ours, *_ = raced.rows
    assert (
        f"| Ciw | {ciw['offloads_per_cpu_s']:,.0f} | - |" in raced.files["benchmarks.md"].decode()
    )
    for peer in (ciw, simpy):
        assert ours["p99_benign_ms"] == pytest.approx(peer["p99_benign_ms"], rel=0.05)


@pytest.mark.slow
def test_both_sides_of_the_attacks_race_compute_the_same(data_dir):
    config = bench.Config(
        suite="attack", dataset="cifar100", data_dir=data_dir, test_images=50, repeats=1
    )
    assert [row["attacked_offload"] for row in bench.run(config).rows] == [1, 1, 1]
