import csv
import io
import itertools
from pathlib import Path

import numpy as np
import pytest
from reference_sizes import D1_WEIGHTS

import hwmodel
import qes
from experiments import energy
from experiments.hardware import workloads

TRAFFIC = {
    "natural_exits": "0.5,0.25,0.25",
    "natural_pass_rate": 0.9,
    "adversarial_exits": "1,0,0",
    "adversarial_pass_rate": 0.0,
}


def run(**flags):
    return energy.run(energy.Config(**flags))


def lines(content):
    return list(csv.DictReader(io.StringIO(content.decode())))


def test_d1_has_the_published_arithmetic():
    """RobustEdge's Table I prices a 16-bit MAC at 0.92 pJ."""
    result = run()
    (row,) = result.rows
    assert row["macs"] == D1_WEIGHTS * 32**2
    assert row["mac_energy_pj"] == pytest.approx(row["macs"] * 0.92)
    by_layer = [float(line["detection_energy_pj"]) for line in lines(result.files["layers.csv"])]
    assert sum(by_layer) == pytest.approx(row["detection_energy_pj"])


def test_large_counts_are_exact():
    (row,) = run(image_size=4099).rows
    assert row["macs"] == D1_WEIGHTS * 4099**2 > 2**31


@pytest.mark.parametrize("name", qes.ARCHITECTURES)
def test_a_detectors_workload_follows_from_its_shape(name):
    architecture = qes.ARCHITECTURES[name]
    layers = workloads.of_detector(architecture, 40)
    assert [layer.macs for layer in layers] == architecture.macs(40)
    assert layers[0].lookups == name.startswith("lite")


def test_wider_pixels_are_priced_as_slices_of_the_datapaths_width(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shapes.py").write_text(
        "import qes\nwide = qes.Architecture((3, 8, 16), input_bits=8)"
    )
    first, second = qes.Architecture((3, 8, 16)).macs(32)
    grid = run(detector="shapes:wide", grid="bits=4,8,16").files["designs.csv"]
    in_grid = {int(each["bits"]): each for each in lines(grid)}
    for bits, slices in {4: 2, 8: 1, 16: 1}.items():
        (row,) = run(detector="shapes:wide", bits=bits).rows
        assert row["macs"] == int(in_grid[bits]["macs"]) == slices * first + second
        (plain,) = run(detector="3,8,16", bits=bits).rows
        assert (row["detection_energy_pj"] > plain["detection_energy_pj"]) == (slices > 1)


@pytest.mark.parametrize(
    ("model", "weights", "giga_macs"),
    [("resnet18", 11_166_912 + 512 * 100, 1.81), ("mobilenetv2", 2_189_760 + 1280 * 100, 0.30)],
)
def test_a_classifiers_workload_has_torchvisions_published_size(model, weights, giga_macs):
    """Its `_ops` in the weights' metadata, and its kernels' sizes with a head for 100 classes."""
    layers, _ = workloads.of_classifier(model, 224)
    assert sum(layer.weights for layer in layers) == weights
    assert round(sum(layer.macs for layer in layers) / 1e9, 2) == giga_macs


def test_the_system_is_priced_for_each_placement():
    """RobustEdge's Table I has 6.8 mJ to send an image. Its 30 KB queue holds ten."""
    (row,) = run(**TRAFFIC, battery_wh=2, frames_per_s=10).rows
    layers = np.cumsum([row[f"layer_{n}_energy_pj"] for n in (1, 2, 3)])
    detection_pj = layers @ [0.75, 0.125, 0.125]
    totals = [row[f"total_{name}_pj"] for name in hwmodel.PLACEMENTS]
    assert totals == pytest.approx([6.8e9, 6.8e9 + detection_pj, 0.45 * 6.8e9 + detection_pj])
    assert row["system_energy_pj"] == row["total_edge_pj"]
    assert row["battery_hours_cloud"] == row["battery_hours_none"] == pytest.approx(2 / 0.068)
    assert row["queue_images"] == 10
    assert row["lossless_frames_per_s"] == pytest.approx(1000 / row["latency_ms"])


def test_a_grid_equals_its_designs_one_by_one_and_finds_both_fronts(tmp_path):
    quality = tmp_path / "quality.csv"
    quality.write_text(
        "detector;bits;roc_auc;exit_at_layer_1;exit_at_layer_2;exit_at_layer_3\n"
        "d1;16;0,99;0,5;0,5;0\nd1;8;0,9\nlite;8;0,95;1\n"
    )
    grid = "detector=d1,lite bits=8,16 processing_elements=32:96:64"
    result = run(grid=grid, quality=quality, out=tmp_path / "out")
    designs = lines(result.files["designs.csv"])
    keys = ("detector", "bits", "processing_elements")
    expected = itertools.product(("d1", "lite"), ("8", "16"), ("32", "96"))
    assert [tuple(map(line.get, keys)) for line in designs] == list(expected)
    whole, early = run(bits=8).rows[0], run().rows[0]
    assert float(designs[0]["energy_pj"]) == pytest.approx(whole["detection_energy_pj"])
    assert float(designs[0]["latency_ms"]) == pytest.approx(whole["latency_ms"])
    for key in ("macs", "mac_energy_pj", "detection_energy_pj"):
        assert float(designs[2][key]) == pytest.approx(early[key])
    early_pj = early["layer_1_energy_pj"] + early["layer_2_energy_pj"] / 2
    assert float(designs[2]["energy_pj"]) == pytest.approx(early_pj)
    best = [(row["detector"], row["bits"]) for row in result.rows if row["on_quality_front"]]
    assert best == [("lite", 8), ("d1", 16)]
    assert {row["detector"] for row in result.rows if row["on_latency_front"]} == {"lite"}
    assert result.files["report.html"].count(b"<img") == 2


def test_the_shipped_lite_costs_a_fifth_of_the_shipped_d1_with_their_measured_exits():
    d1, lite = (run(detector=f"cifar100-{name}-lossless").rows[0] for name in ("d1", "lite"))
    assert (d1["bits"], lite["bits"], d1["adversarial_share"]) == (16, 8, 0.5)
    assert "PGD at 8/255" in d1["rates_from"]
    assert lite["early_exit_energy_pj"] <= d1["early_exit_energy_pj"] / 5
    assert d1["early_exit_energy_pj"] < d1["detection_energy_pj"]
    assert "system_energy_pj" not in run(detector="cifar100-d1", bits=8).rows[0]
    cheapest = run(grid="detector=cifar100-d1,cifar100-lite").rows[0]
    assert cheapest["on_quality_front"] and cheapest["bits"] == 8


def test_a_platform_file_sets_prices_and_its_name_stays_text(tmp_path):
    path = tmp_path / "<b>chip.toml"
    path.write_text("dram_pj = 0\nmac_pj = [1, 1, 1, 1, 2]")
    result = run(platform=str(path), out=tmp_path / "out")
    (row,) = result.rows
    assert (row["dram_energy_pj"], row["mac_energy_pj"]) == (0, 2 * D1_WEIGHTS * 32**2)
    assert b"&lt;b&gt;chip" in result.files["report.html"]
    path.write_text('format = 1\nbase = "raspberry_pi_4"\nsupply_v = 5')
    (row,) = run(platform=str(path)).rows
    by_hand_pj = 5 * 0.120 * 1.3e9  # The current and the time are in RobustEdge's Table V.
    assert (row["detection_energy_pj"], row["mac_energy_pj"]) == (pytest.approx(by_hand_pj), None)


@pytest.mark.parametrize(
    ("flags", "content", "cause"),
    [
        ({"bits": 7}, "", "--bits must be one of"),
        ({"image_size": 0}, "", "--image_size must be between"),
        ({"detector": "lite", "image_size": 2}, "", "at least 3"),
        ({"model": "convnet-l", "image_size": 2}, "", "cannot run on images of 2"),
        ({"detector": "lite", "model": "vgg19"}, "", "not both"),
        (TRAFFIC | {"natural_exits": "0.5,0.5"}, "", "3 shares that sum to 1"),
        (TRAFFIC | {"natural_exits": "nan,0,1"}, "", "3 shares that sum to 1"),
        ({"natural_pass_rate": 1}, "", "needs --adversarial_pass_rate"),
        ({"platform": "file"}, "cache_pj = -1", "cannot be negative"),
        ({"platform": "file"}, "processing_elements = 0", "whole number"),
        ({"platform": "file"}, "cache_pj = [1, 2, 3]", "one number"),
        ({"platform": "file"}, "mac_pj = 1", "each of the bit widths"),
        ({"platform": "file"}, "colour = 3", "colour is not"),
        ({"platform": "file"}, "format = 2", "its format is 2"),
        ({"grid": "bits=7,8"}, "", "bits must be one of"),
        ({"grid": "scratchpad_bytes=0:8:4"}, "", "scratchpad_bytes must be a whole number"),
        ({"grid": "dram_pj=-1,1"}, "", "cannot be negative"),
        ({"grid": "dram_pj=1:1e15:1"}, "", "over the limit"),
        ({"grid": "dram_pj=9:1:1"}, "", "first:last:step"),
        ({"grid": "colour=1"}, "", "cannot vary 'colour'"),
        ({"grid": "bits=8", "quality": "file"}, "detector,bits,roc_auc\nd1,8,99", "line 2"),
        ({"grid": "bits=8", "quality": "file"}, "detector,bits,roc_auc\nd1,8,1\nd1,8,0", "twice"),
    ],
)
def test_bad_input_names_its_cause(flags, content, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text(content)
    with pytest.raises(ValueError, match=cause):
        run(**flags)
