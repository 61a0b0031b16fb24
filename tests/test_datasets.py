import numpy as np
import pytest
from PIL import Image

from experiments import classifiers, datasets
from experiments.datasets import demo, folder

RNG = np.random.default_rng(0)


def test_the_demos_splits_share_no_pixel():
    numbered = np.arange(300 * 451).reshape(300, 451, 1)
    train, validation, test = (
        set(np.unique(crops)) for crops in demo.crops_by_split(numbered, RNG)
    )
    assert not (train & validation or train & test or validation & test)


def write_cifar(path, records):
    path.mkdir()
    (path / "fine_label_names.txt").write_text("\n".join(f"c{i}" for i in range(100)))
    records[:300].tofile(path / "train.bin")
    records[300:].tofile(path / "test.bin")
    return datasets.DataConfig(dataset="cifar100", data_dir=path)


def test_cifar_is_read_by_its_format_and_split_alike_in_any_order(tmp_path):
    records = RNG.integers(0, 100, (320, 3074), dtype=np.uint8)
    one = datasets.load(write_cifar(tmp_path / "a", records))
    shuffled = np.concatenate([RNG.permutation(records[:300]), records[300:][::-1]])
    other = datasets.load(write_cifar(tmp_path / "b", shuffled))
    for split in ("train", "validation", "test"):
        np.testing.assert_array_equal(getattr(one, split).images, getattr(other, split).images)
    assert len(one.train.images) + len(one.validation.images) == 300
    image, label = one.test.take(0)
    (record,) = [r for r in records if (r[2:34] == image[0, :, 0]).all()]
    assert (label, image[3, 5, 2]) == (record[1], record[2 + 2 * 1024 + 3 * 32 + 5])


def test_damaged_or_missing_cifar_is_named(tmp_path):
    config = write_cifar(tmp_path / "a", RNG.integers(0, 100, (320, 3073), dtype=np.uint8))
    with pytest.raises(ValueError, match=r"train\.bin is damaged"):
        datasets.load(config)
    with pytest.raises(FileNotFoundError, match="unpack"):
        datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=tmp_path))


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    grey = RNG.integers(0, 256, (16, 16), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "print.tif")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(folder.read_image(path, 16), np.dstack([grey] * 3), path.name)
    Image.new("RGBA", (40, 20), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (folder.read_image(tmp_path / "clear.png", 16) == 255).all()


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "broken.JPG").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(ValueError, match=r"broken\.JPG"):
        datasets.load(datasets.DataConfig(images=tmp_path))


def test_classes_are_matched_by_name(photo_folder):
    loaded = datasets.load(datasets.DataConfig(images=photo_folder))
    matched = classifiers.relabel(loaded, ["Rocket", "other", "<b>cat", "=stars"])
    np.testing.assert_array_equal(matched.test.labels, np.array([2, 3, 0])[loaded.test.labels])
    with pytest.raises(ValueError, match="'=stars', which the model does not know"):
        classifiers.relabel(loaded, ["rocket", "<b>cat"])
