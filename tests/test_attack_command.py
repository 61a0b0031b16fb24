import dataclasses
import inspect
import re
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from linear_models import IMAGES, LABELS, MODEL, WEIGHTS
from PIL import Image

import attacks
from experiments import attack, attackers, classifiers
from experiments.attackers import campaign, streaming
from experiments.common.batching import to_float, to_uint8

pytestmark = pytest.mark.usefixtures("quick_compilation")
GATE = {"gate": "margin", "threshold": 0.3}


@pytest.fixture
def config(tmp_path):
    """The linear model's images, a folder for each class. One name is a formula."""
    for n, (image, label) in enumerate(zip(to_uint8(IMAGES), LABELS, strict=True)):
        (tmp_path / "in" / f"={label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "in" / f"={label}" / f"{n}.png")
    return attack.Config(model=MODEL, images=tmp_path / "in", out=tmp_path / "out")


def run(config, **changes):
    return attack.run(dataclasses.replace(config, **changes))


def read(folder):
    paths = sorted(folder.rglob("*.*"), key=lambda path: int(path.name.split(".")[0]))
    return [p.relative_to(folder) for p in paths], np.stack([Image.open(p) for p in paths])


@pytest.mark.parametrize("flags", [{"attack": "MI-FGSM"}, GATE])
def test_the_first_row_is_what_the_saved_files_do(config, flags):
    saved, unsaved = run(config, epsilon="3/255", **flags).rows
    (names, clean), (saved_names, sent) = read(config.images), read(config.out / "images")
    assert names == saved_names and np.abs(sent.astype(int) - clean).max() == 3
    logits = MODEL(to_float(sent))
    offloaded = attacks.Gate("margin", saved["threshold"]).offloads(logits)
    assert saved["attacked_offload"] == pytest.approx(offloaded.mean())
    assert saved["attacked_accuracy"] == pytest.approx(np.mean(logits.argmax(1) == LABELS))
    assert saved["success_low"] < saved["success"] < saved["success_high"] < 1
    assert (saved["precision"], unsaved["precision"], saved["clean_accuracy"]) == (
        "8bit",
        "float",
        1,
    )
    table = pd.read_csv(config.out / "images.csv")
    assert table.file.str.startswith("'=").all() and table.success.mean() == saved["success"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"attack": "sign_noise"},
        {"attack": "square_l2", "epsilon": 1.5, "queries": 50},
        {"attack": "universal", "steps": 5, **GATE},
        {"detector": "test_attack_command:never_flags"},
    ],
)
def test_only_the_patch_changes_and_a_mask_of_it_does_the_same(config, flags, tmp_path):
    config = dataclasses.replace(config, precision="8bit", **({"epsilon": 1} | flags))
    inside = np.zeros((6, 6), bool)
    inside[2:5, 1:3] = True
    Image.fromarray(inside).save(tmp_path / "mask.png")
    run(config, patch="1,2,2,3")
    run(config, mask=tmp_path / "mask.png", out=tmp_path / "masked")
    names, sent = read(config.out / "images")
    clean = np.stack([Image.open(config.images / name) for name in names])
    np.testing.assert_array_equal((sent != clean).any(axis=(0, 3)), inside)
    np.testing.assert_array_equal(read(tmp_path / "masked" / "images")[1], sent)


@pytest.mark.parametrize(
    ("pixels", "message"), [(np.ones((6, 7), bool), "is 7x6"), (np.ones((6, 6), "u1"), "no white")]
)
def test_a_mask_that_cannot_be_meant_is_refused(config, tmp_path, pixels, message):
    Image.fromarray(pixels).save(tmp_path / "mask.png")
    with pytest.raises(ValueError, match=message):
        run(config, mask=tmp_path / "mask.png")


def never_flags(image):
    return image.mean() - 2


def test_a_budget_under_one_level_is_float_only(config):
    (row,) = run(config, epsilon="0.5/255").rows
    assert row["precision"] == "float" and not (config.out / "images").exists()
    assert row["max_linf"] == pytest.approx(0.5 / 255, rel=1e-3)


def test_a_universal_perturbation_is_saved_and_reapplied(config, tmp_path):
    for n in range(24, 60):
        noise = np.random.default_rng(n).integers(40, 216, (6, 6, 3), dtype=np.uint8)
        Image.fromarray(noise).save(config.images / "=0" / f"{n}.png")
    (held_out,) = run(config, attack="universal", steps=20, **GATE).rows
    assert held_out["images"] < 20
    (again,) = run(config, perturbation=config.out, out=tmp_path / "again", **GATE).rows
    assert again["images"] == 60 and again["max_linf"] == pytest.approx(8 / 255, rel=1e-3)
    (names, clean), (_, sent) = read(config.images), read(tmp_path / "again" / "images")
    assert (np.ptp(sent.astype(int) - clean, axis=0) == 0).all()
    first_names, first = read(config.out / "images")
    np.testing.assert_array_equal(first, sent[[names.index(name) for name in first_names]])


def test_natural_selection_changes_no_pixel(config):
    (row,) = run(config, attack="natural_selection", queries=30, **GATE).rows
    assert row["max_linf"] == 0 and row["attacked_offload"] == 1 > 2 * row["clean_offload"]
    assert row["attacked_accuracy"] == 1
    assert (
        attacks.Gate("margin", 0.3).offloads(MODEL(to_float(read(config.out / "images")[1]))).all()
    )


@pytest.mark.slow
def test_targets_surrogates_caps_and_defences(config):
    def first(**flags):
        return run(config, out=None, precision="8bit", **flags).rows[0]

    assert first(target="=2", epsilon=0.15)["success"] == 1
    assert first(target="random", epsilon=0.15)["attacked_accuracy"] == 0
    transfer = first(attack="transfer", surrogate=lambda x: 2 * MODEL(x))
    assert transfer["max_queries"] == 0 and transfer["success"] > 0.5
    assert first(attack="square", queries=9, epsilon="1/255")["max_queries"] == 9
    assert first(attack="square", queries=50, defence="noise_2", **GATE)["max_queries"] <= 50
    aware, unaware = (first(defence="median", oblivious=o, epsilon=0.1, **GATE) for o in (0, 1))
    assert aware["success"] == 1 > unaware["success"]
    assert aware["defended_clean_accuracy"] < aware["clean_accuracy"]


def test_an_interrupted_run_resumes_but_not_on_changed_images(config, monkeypatch, tmp_path):
    monkeypatch.setattr(streaming, "BATCHES_PER_CALL", 1)
    monkeypatch.setattr("experiments.common.batching._PIXELS_IN_A_CPU_BATCH", 1)
    monkeypatch.setattr("experiments.common.batching._PIXELS_IN_A_GPU_BATCH", 1)
    whole, written = run(config, out=tmp_path / "whole"), []

    def write(folder, names, images, rows):
        written.append(rows[0])
        if written[-3:] == [0, 8, 16] and len(written) in (3, 7):
            raise KeyboardInterrupt
        streaming.write_pngs(folder, names, images, rows)

    monkeypatch.setattr(campaign, "write_pngs", write)
    with pytest.raises(KeyboardInterrupt):
        run(config)
    assert not config.out.exists()
    assert run(config).rows == whole.rows and written == [0, 8, 16, 16]
    np.testing.assert_array_equal(
        read(config.out / "images")[1], read(tmp_path / "whole/images")[1]
    )
    with pytest.raises(KeyboardInterrupt):
        run(config, overwrite=True)
    Image.new("RGB", (6, 6)).save(next(config.images.rglob("*.png")))
    run(config, overwrite=True)
    assert written[7:] == [0, 8, 16]


def test_a_model_that_cannot_be_hashed_runs_but_says_that_it_cannot_resume(config, capsys):
    lock = threading.Lock()

    def model(images):
        with lock:
            return MODEL(images)

    assert run(config, model=model, out=None).rows == run(config, out=None).rows
    assert "cannot be resumed: cannot fingerprint a _thread.lock" in capsys.readouterr().err


def test_pictures_keep_their_own_size_and_names_without_labels(tmp_path):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8))
    (tmp_path / "in").mkdir()
    for name in ("a.jpg", "a.PNG", "b.bmp"):
        picture.save(tmp_path / "in" / name)
    config = attack.Config(model="cifar100-edge", images=tmp_path / "in", out=tmp_path / "out")
    row, _ = run(config, attack="fgsm").rows
    assert row["clean_accuracy"] is None and row["threshold"] == pytest.approx(
        classifiers.load("cifar100-edge").thresholds["margin"]
    )
    saved = {path.name: np.asarray(Image.open(path), int) for path in config.out.glob("images/*")}
    assert set(saved) == {"a.jpg.png", "a.PNG", "b.png"}
    assert np.abs(saved["b.png"] - picture).max() == 8


def test_no_folder_of_the_users_is_replaced(config):
    shutil.copytree(config.images, config.out / "images")
    with pytest.raises(FileExistsError, match="is not from offgate attack"):
        run(config, overwrite=True)
    shutil.rmtree(config.out)
    run(config, test_images=3)
    with pytest.raises(ValueError, match="would replace those"):
        run(config, images=config.out / "images", overwrite=True)
    run(config, test_images=2, overwrite=True)
    assert len(read(config.out / "images")[0]) == 2
    run(config, test_images=2, overwrite=True, precision="float")
    assert not list((config.out / "images").iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"attack": "deepfool"}, "--attack must be one of"),
        ({"attack": "stealthy"}, "add --gate"),
        ({"attack": "cw", **GATE}, "leave out --gate"),
        ({"attack": "fgsm", "steps": 3}, "--steps does not apply"),
        ({"attack": "transfer"}, "--surrogate"),
        ({"patch": "1,2,3"}, "LEFT,TOP,WIDTH,HEIGHT"),
        ({"patch": "4,0,3,3"}, "not inside the images' 6x6"),
        ({"patch": "0,0,3,3", "mask": __file__}, "not both"),
        ({"mask": __file__}, "cannot read the image"),
        ({"queries": 50}, "--queries caps"),
        ({"epsilon": 8}, "write 8/255"),
        ({"epsilon": "0.5/255", "precision": "8bit"}, "under 1/255"),
        ({"defence": "jpeg"}, "--defence must be one of"),
        ({"attack": "natural_selection", "defence": "noise_1", **GATE}, "is random"),
        ({"target": "cat"}, "not among the classes"),
        ({"perturbation": __file__}, "is no perturbation"),
        ({"model": None}, "name the --model"),
        ({"model": lambda x: MODEL.func(WEIGHTS[:, :3], x)}, "has 3 outputs"),
    ],
)
def test_a_mistake_is_named(config, flags, message):
    with pytest.raises(ValueError, match=message):
        run(config, **flags)
    assert not config.out.exists()


def test_every_name_in_the_help_is_an_attack_and_none_is_missing():
    text = inspect.getsource(attack.Config).split("On the label:")[1].split("or your")[0]
    names = {*attackers.LABEL_ATTACKS, *attackers.GATE_ATTACKS}
    listed = set(re.findall(r"\b([a-z]\w+)[,.;]", text))
    in_l2 = re.findall(r"\w+", text.split("_l2,")[1].split(".")[0])
    assert listed | {f"{n}_l2" for n in in_l2} == {n for n in names if "plain" not in n}
