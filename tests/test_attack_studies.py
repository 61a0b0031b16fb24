import shutil
from functools import partial

import pytest
from PIL import Image

from experiments import bench, classifiers, datasets, train_classifier
from experiments.benchmarks import attack_strength, photographs


@pytest.mark.slow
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
def test_label_attacks_are_as_strong_as_torchattacks(data_dir, monkeypatch):
    cases = {name: attack_strength._CASES[name] for name in ("fgsm", "bim", "mi_fgsm", "apgd_ce")}
    monkeypatch.setattr(attack_strength, "_CASES", cases)
    config = bench.Config(suite="strength", dataset="cifar100", data_dir=data_dir, test_images=100)
    for row in bench.run(config).rows:
        assert 0.3 < row["peer_success"] < 0.9 and row["lead"] > -0.011


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_both_sides_of_the_race_on_photographs_take_the_same_step(monkeypatch):
    monkeypatch.setattr(photographs, "_MODELS", ("resnet18", "never_reached"))
    monkeypatch.setattr(photographs, "_SIDE", 32)
    config = bench.Config(suite="photographs", short=True, repeats=1, race_images=10)
    assert [row["origin"] for row in bench.run(config).rows] == ["timm", "ONNX"]
