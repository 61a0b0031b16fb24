import functools
import hashlib
import http.server
import os
import shutil
import struct
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from experiments import attack, classifiers, datasets
from experiments.datasets import contents, demo, folder, image_files, layouts, public

RNG = np.random.default_rng(0)
FRAMING = datasets.Framing(16)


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
    image, label = one.test.images[0], one.test.labels[0]
    (record,) = [r for r in records if (r[2:34] == image[0, :, 0]).all()]
    assert (label, image[3, 5, 2]) == (record[1], record[2 + 2 * 1024 + 3 * 32 + 5])


def test_damaged_or_missing_cifar_is_named(tmp_path):
    config = write_cifar(tmp_path / "a", RNG.integers(0, 100, (320, 3073), dtype=np.uint8))
    with pytest.raises(ValueError, match=r"train\.bin is damaged"):
        datasets.load(config)
    with pytest.raises(FileNotFoundError, match="unpack"):
        datasets.load(datasets.DataConfig(dataset="cifar100", data_dir=tmp_path))


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    grey = RNG.integers(0, 256, (16, 20), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    for name in ("turned.png", "turned.tif", "turned.webp"):
        Image.fromarray(np.rot90(grey)).convert("RGB").save(
            tmp_path / name, exif=exif, lossless=True
        )
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    Image.fromarray(grey).convert("CMYK").save(tmp_path / "print.tif")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(
            image_files.read_image(path), np.dstack([grey] * 3), path.name
        )
        assert image_files.shown_size(path) == grey.shape, path.name
    Image.new("RGBA", (40, 20), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert np.min(image_files.read_image(tmp_path / "clear.png")) == 255


def grey_tiff(pixels, bits, zero_is_white):
    """One row of pixels as the TIFF 6.0 specification lays it out, which Pillow cannot write."""
    row = int("".join(f"{pixel:0{bits}b}" for pixel in pixels), 2).to_bytes(len(pixels) * bits // 8)
    row = np.array(pixels, "<u2").tobytes() if bits == 16 else row
    tags = {256: len(pixels), 257: 1, 258: bits, 262: 1 - zero_is_white, 273: 8, 279: len(row)}
    entries = b"".join(struct.pack("<HHIHxx", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(row)) + row + b"\6\0" + entries + bytes(4)


@pytest.mark.parametrize(("bits", "zero_is_white"), [(12, 0), (16, 0), (8, 1), (16, 1)])
def test_a_tiffs_depth_and_polarity_are_heeded(tmp_path, bits, zero_is_white):
    shown = np.array([0, 51, 204, 255])
    stored = (255 - shown if zero_is_white else shown) * (2**bits - 1) // 255
    (tmp_path / "a.tif").write_bytes(grey_tiff(stored, bits, zero_is_white))
    np.testing.assert_array_equal(
        np.array(image_files.read_image(tmp_path / "a.tif"))[0, :, 0], shown
    )


def pictures(root, folders, each):
    """Each picture's first value is the place of its folder in `folders`."""
    for place, name in enumerate(folders):
        (root / name).mkdir(parents=True, exist_ok=True)
        for n in range(each):
            pixels = RNG.integers(0, 256, (4, 4, 3), dtype=np.uint8)
            pixels[0, 0, 0] = place
            Image.fromarray(pixels).save(root / name / f"{place}-{n}.png")


def folders_in(split):
    return split.images[:, 0, 0, 0]


def test_whatever_pillow_reads_is_read_and_the_rest_is_counted(tmp_path):
    grey = Image.new("L", (8, 8), 51)
    formats = {"a.jfif": "JPEG", "b.HEIC": "JPEG", "c.pgm": "PPM", "d": "PNG", "e.avif": "AVIF"}
    for name, kind in (formats | {"f.eps": "EPS"}).items():
        grey.save(tmp_path / name, kind)
    (tmp_path / "g.pgm").write_bytes(b"P5 8 8 1000\n" + (200).to_bytes(2) * 64)
    (tmp_path / "h.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    os.mkfifo(tmp_path / "pipe")
    found = datasets.read_folder(tmp_path, None)
    assert [name.name for name in found.names] == [*formats, "g.pgm"]
    np.testing.assert_allclose(found.images[np.arange(6)], 51, atol=1)
    assert found.notes == ["3 other files are skipped: 1 .eps, 1 .heic, 1 pipe."]


@pytest.mark.parametrize("middle", ["val", "valid", "Validation"])
def test_folders_of_splits_are_those_splits(tmp_path, middle):
    names = [f"{split}/{name}" for split in ("train", middle, "test") for name in ("ant", "bee")]
    pictures(tmp_path, [*names, "drafts/ant"], 4)
    loaded = datasets.load(datasets.DataConfig(images=tmp_path))
    assert loaded.class_names == ("ant", "bee") and "4 images outside" in loaded.description
    for index, split in enumerate((loaded.train, loaded.validation, loaded.test)):
        assert len(split.labels) == 8
        np.testing.assert_array_equal(folders_in(split), 2 * index + split.labels)
    whole = datasets.read_folder(tmp_path, None)
    assert {whole.names[row].parts[0] for row in whole.parts[2]} == {"test"}


def test_a_missing_or_unlabelled_split_comes_out_of_the_training_images(tmp_path):
    pictures(tmp_path, ["train/ant", "train/bee", "val/ant", "test"], 40)
    loaded = datasets.load(datasets.DataConfig(images=tmp_path))
    assert folders_in(loaded.validation).tolist() == [2] * 40
    assert set(folders_in(loaded.train)) == set(folders_in(loaded.test)) == {0, 1}
    assert len(loaded.train.labels) + len(loaded.test.labels) == 80
    assert "test out of training" in loaded.description
    assert "40 images without a label" in loaded.description


def test_a_class_may_be_called_train(tmp_path):
    pictures(tmp_path, ["bus", "freight_train", "train"], 1)
    assert datasets.read_folder(tmp_path, None).class_names == ("bus", "freight_train", "train")


@pytest.mark.parametrize(
    ("header", "line", "classes"),
    [
        ("file,label\n", "{name}.png,{word}\n", ("ant", "bee")),
        ("", "photos/{name}.png;{word}\n", ("ant", "bee")),
        ("breed,id\n", "{word},{name}\n", ("ant", "bee")),
        ("Photo,Species\n", "{name}.png,{word}\n", ("ant", "bee")),
        ("filename,ant,bee\n", "{name}.png,{other},{place}\n", ("ant", "bee")),
        ("image,class\n", "{name}.png,{number}\n", ("9", "10")),
    ],
)
def test_a_flat_folder_takes_its_labels_from_a_table(tmp_path, header, line, classes):
    pictures(tmp_path, ["", ""], 40)
    rows = [
        line.format(name=f"{k}-{n}", word=("ant", "bee")[k], place=k, other=1 - k, number=9 + k)
        for n in range(1, 43)
        for k in (1, 0)
    ]
    (tmp_path / "labels.csv").write_text(header + "".join(rows))
    loaded = datasets.load(
        datasets.DataConfig(images=tmp_path, image_labels=tmp_path / "labels.csv")
    )
    assert loaded.class_names == classes
    np.testing.assert_array_equal(loaded.train.labels, folders_in(loaded.train))
    assert "6 rows of labels.csv name no image" in loaded.description
    assert "2 images without a label" in loaded.description
    assert "--image_labels" in datasets.load(datasets.DataConfig(images=tmp_path)).description


def test_a_rare_spelling_of_a_label_is_a_slip_and_a_common_one_a_class(tmp_path):
    labels = ["cat"] * 6 + ["Cat.", "a", "a", "A", "A"]
    pictures(tmp_path, [""], len(labels))
    (tmp_path / "y.csv").write_text("".join(f"0-{n}.png,{x}\n" for n, x in enumerate(labels)))
    found = datasets.read_folder(tmp_path, None, tmp_path / "y.csv")
    assert found.class_names == ("A", "a", "cat") and "1 labels are taken" in found.notes[0]


def test_a_download_is_unpacked_only_within_its_folder(tmp_path):
    from experiments.datasets.tfds_builder import _unpack_tar

    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../outside"))
    with pytest.raises(ValueError, match="outside the destination"):
        _unpack_tar(tmp_path / "a.tar", tmp_path / "into")
    assert not (tmp_path / "outside").exists()


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "broken.JPG").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(ValueError, match=r"broken\.JPG"):
        datasets.load(datasets.DataConfig(images=tmp_path))


def test_a_loop_of_links_and_a_name_that_cannot_be_saved_are_named(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").symlink_to("a")
    Image.new("L", (9, 9)).save(tmp_path / "a/x.png")
    assert len(contents.find_images(tmp_path)[0]) == 2
    (tmp_path / "a/x.png").rename(tmp_path / "a" / os.fsdecode(b"caf\xe9.png"))
    with pytest.raises(ValueError, match=r"caf\\xe9\.png' is not in UTF-8"):
        contents.find_images(tmp_path)
    (tmp_path / "a/up").symlink_to("..")
    with pytest.raises(ValueError, match="up is a link to a folder that holds it"):
        contents.find_images(tmp_path)


def test_classes_are_matched_by_name(photo_folder):
    loaded = datasets.load(datasets.DataConfig(images=photo_folder))
    matched = classifiers.relabel(loaded, ["Rocket", "other", "<b>cat", "=stars"])
    np.testing.assert_array_equal(matched.test.labels, np.array([2, 3, 0])[loaded.test.labels])
    with pytest.raises(ValueError, match="'=stars', which the model does not know"):
        classifiers.relabel(loaded, ["rocket", "<b>cat"])


def test_a_changed_local_copy_is_read_afresh_and_without_tensorflow(tmp_path):
    records = RNG.integers(0, 99, (320, 3074), dtype=np.uint8)
    config = write_cifar(tmp_path / "a", records)
    before = datasets.load(config).test.labels
    records[:, 1] += 1
    records[300:].tofile(tmp_path / "a/test.bin")
    np.testing.assert_array_equal(datasets.load(config).test.labels, before + 1)
    assert "tensorflow" not in sys.modules


def test_a_download_is_kept_and_a_failed_one_says_what_to_put_where(tmp_path, monkeypatch):
    write_cifar(tmp_path / "cifar-100-binary", RNG.integers(0, 100, (320, 3074), dtype=np.uint8))
    archive = Path(
        shutil.make_archive(tmp_path / "c", "gztar", tmp_path, "cifar-100-binary")
    ).read_bytes()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    url, checksum = (
        f"http://127.0.0.1:{server.server_port}/c.tar.gz",
        (len(archive), hashlib.sha256(archive).hexdigest()),
    )
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, address in (("cifar10", f"{url}?other"), ("cifar100", url)):
        monkeypatch.setitem(
            layouts.LAYOUTS, name, layouts.LAYOUTS[name]._replace(url=address, checksum=checksum)
        )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        downloaded = datasets.load(datasets.DataConfig(dataset="cifar100"))
    finally:
        server.shutdown()
        server.server_close()
    assert datasets.load(datasets.DataConfig(dataset="cifar100")) is downloaded
    public._read.cache_clear()
    kept = datasets.load(datasets.DataConfig(dataset="cifar100"))
    assert len(kept.test.images) == 20 and kept.class_names == downloaded.class_names
    with pytest.raises(ConnectionError, match="holds cifar-10-batches-bin/ as --data_dir"):
        datasets.load(datasets.DataConfig(dataset="cifar10"))


@pytest.mark.slow
def test_cifar10_and_tiny_imagenet_agree_with_their_files(data_dir):
    cifar = datasets.load(datasets.DataConfig(dataset="cifar10", data_dir=data_dir))
    record = np.fromfile(data_dir / "cifar-10-batches-bin/test_batch.bin", np.uint8, 3073)
    found = (cifar.test.images == record[1:].reshape(3, 32, 32).transpose(1, 2, 0)).all((1, 2, 3))
    assert cifar.test.labels[found].tolist() == [record[0]] and cifar.class_names[3] == "cat"

    tiny = datasets.load(datasets.DataConfig(dataset="tiny_imagenet", data_dir=data_dir))
    first = Image.open(data_dir / "tiny-imagenet-200/val/images/val_0.JPEG").convert("RGB")
    (label,) = tiny.test.labels[(tiny.test.images == np.asarray(first)).all((1, 2, 3))]
    _, name, *_ = (data_dir / "tiny-imagenet-200/val/val_annotations.txt").read_text().split()
    assert (tiny.class_names[label], len(tiny.class_names)) == (name, 200)


def test_a_streamed_folder_is_the_same_and_splits_follow_their_seed(
    photo_folder, tmp_path, monkeypatch
):
    shutil.copytree(photo_folder, tmp_path / "a")
    Image.new("L", (50, 20)).save(tmp_path / "a/rocket/wide.JPG")
    for stray in ("notes.txt", "rocket/._wide.JPG"):
        (tmp_path / "a" / stray).write_text("no image")
    config = datasets.DataConfig(images=tmp_path / "a")
    kept = datasets.load(config, FRAMING)
    monkeypatch.setattr(folder, "BYTES_KEPT_IN_MEMORY", 0)
    streamed = datasets.load(config, FRAMING)
    assert (
        isinstance(streamed.train.images, image_files.ImageFiles)
        and "2 other files" in kept.description
    )
    np.testing.assert_array_equal(
        streamed.train.sample(500, 1).images, kept.train.sample(500, 1).images
    )
    files = [
        set(split.images.paths) for split in (streamed.train, streamed.validation, streamed.test)
    ]
    assert len(set.union(*files)) == sum(map(len, files)) == 241
    other = datasets.load(datasets.DataConfig(images=tmp_path / "a", split_seed=1), FRAMING)
    assert len(files[2] & set(other.test.images.paths)) < len(files[2]) / 2
    with pytest.raises(ValueError, match="--image_size"):
        datasets.load(config)


def test_an_attack_takes_the_test_folder_and_counts_what_it_skips(tmp_path):
    pictures(tmp_path, [f"{x}/{y}" for x in ("train", "val", "test") for y in ("a", "b")], 5)
    (tmp_path / "test/notes.txt").write_text("no image")

    def model(images):
        return images.mean((1, 2))[:, :2]

    config = attack.Config(model=model, images=tmp_path, attack="sign_noise", precision="8bit")
    result = attack.run(config)
    assert result.rows[0]["images"] == 10
    assert "1 other files are skipped: 1 .txt." in result.summary


def test_a_shipped_model_refuses_images_with_their_channels_first():
    with pytest.raises(ValueError, match=r"must be \[N, H, W, C\]"):
        classifiers.load("cifar100-edge").model(np.zeros((2, 3, 32, 32), np.float32))
