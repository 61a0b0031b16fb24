"""Every experiment of both papers at a tiny scale, and their scorecards."""

import numpy as np
import pytest

import attacks
import qes
from experiments import classifiers, datasets, reproduce
from experiments.auditing.findings import Findings
from experiments.classifiers import hub
from experiments.detectors import detection
from experiments.papers.gatedrain import attacks_part, budgets, setting
from experiments.papers.robustedge import comparison, energy_part, settings, studies, tables
from experiments.papers.robustedge.lab import Lab
from experiments.papers.scorecard import Claim, ExperimentRows


def tables_of(result):
    return Findings([row | {"stage": row["experiment"]} for row in result.rows])


def assert_whole(result, experiments):
    names = list(dict.fromkeys(row["experiment"] for row in result.rows))
    assert names == ["scorecard", *(each.__name__ for each in experiments)]
    assert result.summary[0] == "Scorecard"
    assert all(row["figure"] is not None for row in tables_of(result).select("scorecard"))


@pytest.mark.parametrize(
    ("sense", "ours", "shown", "holds"),
    [
        ("about", [95, 109], 109, True),
        ("about", [89, 109], 89, False),
        ("at least", [90, 500], 90, True),
        ("at least", [89, 500], 89, False),
        ("at most", [0, 110], 110, True),
        ("at most", [0, 111], 111, False),
        ("at most", [0, None], None, False),
    ],
)
def test_a_claim_is_judged_by_our_worst_figure(sense, ours, shown, holds):
    row = Claim("", sense, 100, ours, ".0f").row
    assert (row["figure"], row["holds"]) == (shown, holds)


def test_a_claim_cannot_hold_for_want_of_rows():
    rows = [{"experiment": "a", "k": k, "x": x} for k, x in enumerate((3, 7, 5))]
    ours = ExperimentRows(rows)
    assert ours("a", "x", k=(0, 2)) == [3, 5]
    assert [ours.lead("a", "x", k=k) for k in range(3)] == [[-4], [2], [-2]]
    with pytest.raises(LookupError):
        ours("a", "x", k=3)


@pytest.mark.slow
@pytest.mark.parametrize(("paper", "part"), [("robustedge", "energy"), ("gatedrain", "attacks")])
def test_a_missing_checkpoint_is_named_before_any_training(paper, part, data_dir, monkeypatch):
    def only_mobilenets(name, file):
        if "mobilenet" not in name:
            raise ConnectionError
        return file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", only_mobilenets)
    monkeypatch.setattr(hub, "_fetched", hub._fetched.__wrapped__)
    with pytest.raises(OSError, match=r"cannot get config.json of timm/(resnet18|tf_efficientnet)"):
        reproduce.run(reproduce.Config(paper=paper, part=part, data_dir=data_dir))


@pytest.fixture
def tiny_robustedge(data_dir, monkeypatch):
    """A little of CIFAR-100 and one model stand for every data set and victim."""
    whole = datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=data_dir))
    splits = {n: datasets.Split(*getattr(whole, n).sample(80, 0)) for n in whole._fields[3:6]}
    monkeypatch.setattr(datasets, "load", lambda _: whole._replace(**splits))
    usual = settings.SCALES["cpu"]
    tiny = usual._replace(
        victims={
            data: dict.fromkeys(names, "cifar100-edge") for data, names in usual.victims.items()
        },
        test_images=20,
        attacked_images=dict.fromkeys(usual.victims, (20, 20)),
        published=qes.Published(epochs=1, batches=2),
        rival_steps=16,
        aware_steps=10,
        search={"steps": 5, "descents": 1},
        seeds=1,
    )
    monkeypatch.setitem(settings.SCALES, "cpu", tiny)
    monkeypatch.setattr(qes.training, "_STEPS", (60, 2))
    monkeypatch.setattr(qes.training, "_STEPS_WITH_A_HEAD", (60, 2))
    for name in ("d2", "d3"):  # Each shape costs a dozen compilations.
        monkeypatch.setitem(qes.ARCHITECTURES, name, qes.ARCHITECTURES["d1"])


@pytest.mark.slow
def test_robustedges_main_tables(tiny_robustedge):
    """They stay in the cache, which keeps the next test within its time limit."""
    lab = Lab(reproduce.Config())
    assert all(experiment(lab).table.cells for experiment in tables.EXPERIMENTS)


@pytest.mark.slow
def test_robustedge(tiny_robustedge, monkeypatch):
    config = reproduce.Config(paper="robustedge")
    result = reproduce.run(config)

    parts = (tables, comparison, studies, energy_part)
    assert_whole(result, [each for part in parts for each in part.EXPERIMENTS])
    found = tables_of(result)
    strong, aware = (
        found.one("table_2", data="cifar100", bits=16, attack=name) for name in ("pgd16", "aware")
    )
    assert strong["roc_auc"] > 0.9 and strong["undefended_error"] == 1
    assert aware["error"] > strong["error"]
    published = found.select("table_2_as_published", data="cifar100", attack="pgd4")
    assert [row["paper_balanced_accuracy"] for row in published] == [0.965, 0.963]
    # Four steps of Algorithm 1 teach it nothing, and the scorecard must say so.
    assert not found.select("scorecard")[0]["holds"]
    assert found.one("table_4", data="cifar10", detector="squeezing")["relative_macs"] > 100
    monkeypatch.setattr(detection, "attacked", None)  # Whatever is costly was kept.
    assert reproduce.run(config).rows == result.rows


@pytest.mark.slow
def test_gatedrains_attacks(data_dir, monkeypatch):
    edge = classifiers.resized(classifiers.load("cifar100-edge"), 36)
    monkeypatch.setattr(
        setting, "_CHECKPOINTS", dict.fromkeys(setting._CHECKPOINTS, "cifar100-edge")
    )
    monkeypatch.setattr(setting, "trained_once", lambda *_, **flags: edge)
    tiny = setting.SCALES["cpu"]._replace(images=(8,) * 4, universal_steps=5, steps_with_eot=40)
    monkeypatch.setitem(setting.SCALES, "cpu", tiny)
    monkeypatch.setattr(budgets, "_LEVELS", (0, 0.5, 16))
    defences = {name: attacks.DEFENCES[name] for name in ("jpeg_50", "noise_2")}
    monkeypatch.setattr(attacks, "DEFENCES", defences)
    config = reproduce.Config(paper="gatedrain", part="attacks", data_dir=data_dir)
    training, validation, held_out, test = setting.load(config)[1]
    assert test.images.shape == (8, 36, 36, 3)  # At the model's size, and not at CIFAR's.
    assert len(np.unique(np.concatenate([training, validation, held_out.images]), axis=0)) == 24

    result = reproduce.run(config)
    assert_whole(result, attacks_part.EXPERIMENTS)
    found = tables_of(result)
    clean, _, _, stealthy = found.select("damage")
    assert stealthy["attacked_accuracy"] == clean["attacked_accuracy"]
    assert [row["attacked_offload"] for row in found.select("preprocessing")] == [1, 1]
    _, small, large = found.select("budgets")
    assert (
        clean["attacked_offload"] == small["pgd_8bit"] < small["plain_float"] <= large["pgd_8bit"]
    )
    assert found.select("budget_replay")[1]["attacker_offload"] == small["plain_float"]
