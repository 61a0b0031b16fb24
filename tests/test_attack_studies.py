import shutil
from functools import partial

import pytest
from PIL import Image

import attacks
from experiments import attackers, bench, classifiers, datasets, train_classifier
from experiments.benchmarks import attack_strength
from experiments.papers.flags import Config
from experiments.papers.gatedrain import attacks_part, budgets, setting


def test_a_victim_is_trained_once_for_each_recipe_and_set_of_images(
    monkeypatch, photo_folder, tmp_path
):
    shutil.copytree(photo_folder, tmp_path / "photos")
    data = datasets.DataConfig(images=tmp_path / "photos")
    trained = partial(train_classifier.trained_once, data, model="convnet-s", epochs=1)
    first = trained()
    monkeypatch.setattr(classifiers, "train", lambda *_: pytest.fail("trained"))
    assert trained().thresholds == first.thresholds
    with pytest.raises(pytest.fail.Exception, match="trained"):
        trained(seed=1)
    Image.new("RGB", (32, 32)).save(next(data.images.rglob("*.png")))
    with pytest.raises(pytest.fail.Exception, match="trained"):
        trained()


@pytest.mark.slow
def test_gatedrains_attack_tables_on_a_few_images(data_dir, monkeypatch):
    edge = classifiers.load("cifar100-edge")
    data = datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=data_dir))
    test = data.test.sample(8, 0)
    images = setting.ImageSplits(test.images, test.images, test, test)
    models = dict.fromkeys(("edge", "surrogate", "cloud"), edge)
    monkeypatch.setattr(attacks_part, "load", lambda config: (models, images))
    monkeypatch.setattr(budgets, "_LEVELS", (0, 0.5, 16))
    monkeypatch.setattr(attackers, "fit_universal", partial(attackers.fit_universal, steps=5))
    defences = {name: attacks.DEFENCES[name] for name in ("jpeg_50", "noise_2")}
    monkeypatch.setattr(attacks, "DEFENCES", defences)
    sections = {s.rows[0]["experiment"]: s for s in attacks_part.sections(Config())}
    assert all(b"<svg" in plot() for section in sections.values() for plot in section.plots)
    clean, _, _, stealthy = sections["damage"].rows
    assert stealthy["attacked_accuracy"] == clean["attacked_accuracy"]
    assert [row["attacked_offload"] for row in sections["preprocessing"].rows] == [1, 1]
    _, small, large = sections["budgets"].rows
    assert (
        clean["attacked_offload"] == small["pgd_8bit"] < small["plain_float"] <= large["pgd_8bit"]
    )
    assert sections["budget_replay"].rows[1]["attacker_offload"] == small["plain_float"]


@pytest.mark.slow
def test_label_attacks_are_as_strong_as_torchattacks(data_dir, monkeypatch):
    cases = {name: attack_strength._CASES[name] for name in ("fgsm", "bim", "mi_fgsm", "apgd_ce")}
    monkeypatch.setattr(attack_strength, "_CASES", cases)
    config = bench.Config(suite="strength", dataset="cifar100", data_dir=data_dir, test_images=100)
    for row in bench.run(config).rows:
        assert 0.3 < row["peer_success"] < 0.9 and row["lead"] > -0.011
