"""Audits of toy models: their limits, their files and their report."""

import csv
import dataclasses
import functools
import json
import re
import shutil
import sys

import browser
import numpy as np
import pytest
import test_onnx
from PIL import Image
from reference_sizes import LITE_MACS_AT_32
from test_audit import QUICK, only_try

from experiments import audit, classifiers, command, datasets
from experiments.auditing.findings import Findings
from experiments.classifiers import cascades

HOSTILE = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.slow


def findings_in(folder):
    return Findings(json.loads((folder / "results.json").read_text())["rows"])


@pytest.fixture(scope="module", autouse=True)
def small_stand_ins():
    with pytest.MonkeyPatch.context() as patch:
        stand_ins = dict.fromkeys(("edge", "cloud"), ("convnet-s", 4000))
        patch.setattr(cascades, "_STAND_INS", stand_ins)
        yield


def test_the_demo_says_what_it_is_and_meets_a_limit_with_a_policy(tmp_path):
    limits = {"deployed_policy": "earned", "max_p99_ms": 100.0, "max_offload": 0.9}
    limits |= {"max_refused": "0.01,0.25"}
    flags = QUICK | {"test_images": 32, "detector": "cifar100-lite-lossless", "gate": "entropy"}
    flags |= {"preprocessing": "bits_5", "seeds": 6}  # A limit is judged at its interval's end.
    result = audit.run(audit.Config(out=tmp_path, **limits, **flags))
    report, found = (tmp_path / "report.html").read_text(), findings_in(tmp_path)
    assert "This is the demo" in report and "This is the demo" in str(result.summary)
    assert {url[:5] for url in re.findall(r'(?:src|href)="([^"#]+)', report)} == {"data:"}
    assert report.count("image/svg+xml") == 7
    gate = found.one("attack", attack="gate_pgd", gate="margin")
    assert gate["clean_accuracy"] > 0.8 and gate["attacked_offload"] > gate["clean_offload"] + 0.3
    assert found.one("energy", attack="none")["macs"] == LITE_MACS_AT_32
    assert not result.broken_limits and len(found.select("limit", broken=False)) == 4
    assert found.one("joint", defence="none", attack="aware")["p99_benign_ms"] > 100
    assert "Holds:" in report


def test_only_a_change_beyond_the_traffic_repeats_the_work_on_images(
    photo_folder, tmp_path, monkeypatch
):
    modules = {
        "own_gate": "def doubt(key, logits): return 1e-4 * jax.random.normal(key) - logits.max()",
        "own_filter": "def coarse(image): return jax.numpy.round(31 * image) / 31",
        "own_detector": "def bright(image): return image.mean() - 0.4",
    }
    for name, code in modules.items():
        (tmp_path / f"{name}.py").write_text(f"import jax\n{code}\n")
    monkeypatch.syspath_prepend(tmp_path)
    images = tmp_path / "images"
    images.mkdir()
    for path in photo_folder.glob("*/*.png"):
        shutil.copy(path, images)
    edge = classifiers.load("cifar100-edge")
    largest = edge.logits(np.stack([Image.open(path) for path in images.iterdir()])).max(axis=1)
    threshold = -float(np.quantile(largest, 0.8)) / 2  # It offloads four fifths.
    flags = QUICK | {
        "images": images,
        "edge_model": "cifar100-edge",
        "cloud_model": "cifar100-edge",
    }
    flags |= {"gate": "own_gate:doubt", "threshold": threshold, "temperature": 2.0}
    flags |= {"test_images": 32, "detector": "own_detector:bright"}
    flags |= {"preprocessing": "own_filter:coarse", "hardened_model": "cifar100-edge"}
    result = audit.run(audit.Config(**flags))
    first, report = Findings(result.rows), result.files["report.html"].decode()
    tested = datasets.load(datasets.DataConfig(images=images)).test.sample(32, 0).images
    bright = np.mean(tested.mean(axis=(1, 2, 3)) >= 0.4 * 255)
    assert 0 < first.one("detect", attack="none")["flagged"] == pytest.approx(bright)
    assert first.one("attack", attack="gate_pgd", gate="doubt")["stop"] == "full_budget"
    assert first.one("energy", attack="none")["detection_energy_pj"] is None
    assert "The energy of your detector is unknown" in report and "spends all its steps" in report
    gate = first.one("calibrate", gate="doubt")
    assert (gate["threshold"], gate["temperature"]) == (threshold, 2)
    assert gate["offload_rate"] == pytest.approx(0.8, abs=0.15)
    assert first.one("screen", attack="none")["offloaded"] == gate["offload_rate"]
    # The "hardened" model is the same one, behind the same gate, and no harder to fool.
    none, detector, hardened, both = first.select("label")
    assert none["offload_rate"] == hardened["offload_rate"] == gate["offload_rate"]
    assert detector["offload_rate"] == both["offload_rate"] < gate["offload_rate"]
    assert both["wrong_unflagged"] < hardened["wrong_unflagged"] == pytest.approx(1, abs=0.1)
    assert both["edge_accuracy"] is None and "with both" in report

    monkeypatch.setattr("experiments.auditing.from_images.set_up", lambda config: 1 / 0)
    faster = Findings(audit.run(audit.Config(**flags, service_ms=20.0, attacker_fraction=0.4)).rows)
    assert faster.select("attack") == first.select("attack")
    assert faster.one("energy", attack="pgd")["adversarial_share"] == pytest.approx(25 / 55)
    assert faster.one("saturation")["throughput_per_s"] == pytest.approx(50)
    with pytest.raises(ZeroDivisionError):
        audit.run(audit.Config(**flags, epsilon="4/255"))
    for name in modules:
        code = (tmp_path / f"{name}.py").read_text()
        (tmp_path / f"{name}.py").write_text(f"{code}changed = True\n")
        with pytest.raises(ZeroDivisionError):
            audit.run(audit.Config(**flags))
        (tmp_path / f"{name}.py").write_text(code)
    next(images.iterdir()).unlink()
    with pytest.raises(ZeroDivisionError):
        audit.run(audit.Config(**flags))


def test_the_demos_shipped_models_serve_only_the_split_that_they_learned_from(monkeypatch):
    monkeypatch.setattr(cascades, "_STAND_INS", dict.fromkeys(cascades.ROLES, ("convnet-s", 1)))
    shipped, other = (cascades.prepare(cascades.ModelsConfig(split_seed=n), seed=0) for n in (0, 1))
    images, labels = shipped.dataset.test.sample(200, seed=0)
    assert np.mean(shipped.cloud.logits(images).argmax(axis=1) == labels) > 0.9
    assert shipped.facts["edge_model"] == "demo-edge"
    assert "trained for this audit" in other.facts["edge_model"]


def test_a_labelled_folder_without_models_gets_two(photo_folder):
    cascade = cascades.prepare(cascades.ModelsConfig(images=photo_folder), seed=0)
    images, labels = cascade.dataset.test.sample(50, seed=0)
    assert "trained for this audit" in cascade.facts["cloud_model"]
    assert np.mean(cascade.edge.logits(images).argmax(axis=1) == labels) > 0.8


@pytest.fixture(scope="module")
def own(photo_folder, tmp_path_factory):
    """Flags for an ONNX file and a function, and their accuracy. Every name is hostile.

    Both tell the three photographs apart by their mean colour, in different class orders.
    """
    folder = tmp_path_factory.mktemp("own")
    images, times = folder / f"={HOSTILE}", folder / f"{HOSTILE}.csv"
    for each in photo_folder.iterdir():
        shutil.copytree(each, images / f"<i>{HOSTILE}{'W' * 60}{each.name}")
    times.write_text("service_ms\n4\n6\n")
    paths = sorted(images.glob("*/*.png"))
    names, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    inputs = ((np.stack([Image.open(path) for path in paths]) / 255 - 0.5) / 0.25).astype("f")
    centres = np.stack([inputs[labels == label].mean((0, 1, 2)) for label in range(3)])
    weights = {"w": centres, "c": -(centres**2).sum(1) / 2}
    body = f"h = Identity(x) {test_onnx.HEAD}"
    edge = test_onnx.save(folder / f"={HOSTILE}.onnx", body, "1, 3, 32, 32", weights=weights)
    answers = test_onnx.reference(edge, inputs.transpose(0, 3, 1, 2)).argmax(1)

    def cloud(images):
        return ((images.mean((1, 2)) - 0.5) / 0.25 @ centres.T + weights["c"])[:, ::-1]

    flags = QUICK | {"images": images, "edge_model": edge, "cloud_model": cloud}
    flags |= {"edge_mean": "0.5", "edge_std": "0.25,0.25,0.25"}
    flags |= {"cloud_classes": ",".join(names[::-1]), "service_times": times}
    flags |= {"attacker_requests_per_s": 225.0, "duration_s": 100.0, "max_p99_ms": 30.0}
    flags |= {"detector": "lite", "detector_images": 100, "worst_case_images": 32}
    flags |= {"test_images": 32, "preprocessing": "bits_5"}
    return flags, np.mean(answers == labels)


@pytest.fixture(scope="module")
def audited(own, tmp_path_factory):
    """The exit status of its audit, and the results' folder."""
    out = tmp_path_factory.mktemp("out")

    @functools.wraps(audit.run)
    def run(config):  # A function cannot be named on a command line.
        return audit.run(dataclasses.replace(config, **own[0]))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as end:
        patch.setattr(sys, "argv", ["audit", f"--out={out}"])
        patch.setattr("qes.training._STEPS_WITH_A_HEAD", (200,))
        only_try(patch, "transfer", "decision_only", "universal", "apgd_t", "fab")
        command.launch(audit.Config, run)
    return end.value.code, out


def test_an_audit_of_an_onnx_file_and_a_function(own, audited):
    (flags, accuracy), found = own, findings_in(audited[1])
    setup = found.one("setup")
    assert setup["edge_folder_accuracy"] == setup["cloud_folder_accuracy"] == accuracy > 0.8
    assert "assumed" in setup["edge_input"] and "assumed" not in setup["cloud_input"]
    tried = {(row["goal"], row["knowledge"]): row["attacks"] for row in found.select("worst_case")}
    assert len(tried) == 5 and tried["label", "white_box"] == "fab"  # There are three classes.
    with pytest.raises(ValueError, match="--edge_mean, --edge_std or --edge_classes"):
        audit.run(audit.Config(**flags | {"edge_mean": "-5"}))
    with pytest.raises(ValueError, match="3 outputs, but there are 2 class names"):
        audit.run(audit.Config(**flags | {"edge_classes": "a,b"}))


def test_a_broken_limit_leaves_the_results_and_a_status_of_its_own(audited):
    status, found = audited[0], findings_in(audited[1])
    limit, attacked = (
        found.one("limit", flag="max_p99_ms"),
        found.one("joint", defence="none", attack="aware"),
    )
    assert status == 3 and limit["broken"] and limit["value"] >= attacked["p99_benign_ms"] > 30


def test_the_users_service_and_flood_are_simulated_and_priced(audited):
    found = findings_in(audited[1])
    calm = found.one("simulate", attack="none", policy="none")
    assert calm["utilisation"] == pytest.approx(50 * calm["benign_offload"] * 0.005)
    assert found.one("energy", attack="gate_pgd")["adversarial_share"] == pytest.approx(225 / 250)


def test_names_stay_text(audited):
    report = (audited[1] / "report.html").read_text()
    assert "&lt;i&gt;" in report and "<i>" not in report and "the demo" not in report
    with (audited[1] / "results.csv").open() as file:
        assert next(csv.DictReader(file))["edge_model"] == f"'={HOSTILE}.onnx"


@pytest.mark.parametrize(("width", "height"), [(375, 812), (1280, 720)])
def test_the_report_works_offline_in_a_browser(audited, width, height):
    path = audited[1] / "report.html"
    with browser.opened(path, width, height) as (page, events):
        page.click("summary")
        page.evaluate("scrollTo(0, 0)")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        drawn = page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)")
        assert len(drawn) >= 7 + 4 and np.all(drawn)
        assert page.locator("i, script, [onerror]").count() == 0
        for place in ("header", "figcaption", "ul"):
            assert HOSTILE in page.locator(place).first.inner_text()
        assert page.inner_text("h1").startswith("Exposed")
        assert "--max_p99_ms=30 is broken" in page.inner_text(".limit")
        boxes = [each.bounding_box() for each in page.locator(".figure").all()]
        assert len(boxes) == 4 and max(box["y"] + box["height"] for box in boxes) < height
        pictures = [each.bounding_box() for each in page.locator("figure img").all()[:4]]
        assert len({box["y"] for box in pictures}) == 1
        assert events == [path.as_uri()]
