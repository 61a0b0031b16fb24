"""The exported gate, and the manual's device before a real gateway."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import processes
import pytest
from gateways import Upstream, running
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.special import softmax

import attacks
import queueing
from experiments import classifiers, export
from experiments.classifiers.gate_export import gate_to_onnx

MANUAL = Path(__file__).parent.parent / "docs" / "device.md"
EDGE_MODEL = """<ir_version: 7, opset_import: ["" : 13]>
edge (float[1, 3, 32, 32] x) => (float[1, 3] logits) <float ten = {10}> {
    colours = ReduceMean <axes = [2, 3], keepdims = 0> (x)
    logits = Mul (colours, ten)
}"""


@settings(max_examples=25)
@given(
    st.sampled_from(attacks.GATES),
    st.sampled_from(["logits", "probabilities"]),
    st.sampled_from([0.5, 1.0, 2.1]),
    st.sampled_from([0.125, 0.375, 1.0]),
    st.integers(0, 10**6),
)
def test_the_exported_gate_and_ration_decide_as_the_libraries(rule, kind, temperature, rate, seed):
    logits = np.random.default_rng(seed).normal(0, 2, (100, 10)).astype(np.float32)
    threshold = {"margin": 0.3, "max_softmax": 0.5, "entropy": 1.3}[rule]
    gate, ration = attacks.Gate(rule, threshold, temperature), queueing.Ration(rate, 3.0)
    session = onnxruntime.InferenceSession(gate_to_onnx(gate, ration, kind).SerializeToString())
    credit, decisions = np.array(0.5, np.float32), []
    for scores in logits if kind == "logits" else softmax(logits, 1):
        offload, credit, wanted = session.run(None, {kind: scores, "credit": credit})
        decisions.append((bool(offload), bool(wanted)))
    wanted = gate.offloads(logits)
    (left,), offloaded = ration.decide_all(np.float32([0.5]), np.zeros(100, int), wanted)
    assert decisions == list(zip(offloaded.tolist(), wanted.tolist(), strict=True))
    assert credit == left


def test_a_gate_comes_from_flags_over_a_plan_or_from_a_model(tmp_path):
    (plan := tmp_path / "plan.toml").write_text(
        '[admission]\npolicy = "earned"\n[device]\ngate = "entropy"\nthreshold = 1.5\nration = 0.5'
    )
    _, gate = export.run(export.Config(plan=plan, ration=0.25)).rows
    assert (gate["gate"], gate["threshold"], gate["ration"]) == ("entropy", 1.5, 0.25)
    _, gate = export.run(export.Config(model="cifar100-edge")).rows
    model = classifiers.load("cifar100-edge")
    assert gate["threshold"] == model.thresholds["margin"]
    assert gate["temperature"] == model.temperature
    with pytest.raises(ValueError, match="no threshold"):
        export.run(export.Config(ration=0.5))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('format = 2\n[admission]\npolicy = "earned"', "has format 2"),
        ("threshold = 0.5", "is not a plan.toml"),
        ("[admission]\n[devise]\nthreshold = 0.5", r"\[devise\]"),
        ("[admission]\n[device]\ntreshold = 0.5", "treshold"),
    ],
)
def test_a_wrong_plan_is_refused_by_name(tmp_path, text, cause):
    (plan := tmp_path / "plan.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        export.run(export.Config(plan=plan))


def test_the_manuals_device_takes_every_path(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(code.splitlines()) <= 40
    (tmp_path / "device.py").write_text(f"import random; random.seed(1)\n{code}")  # Credit 0.13.
    onnx.save(onnx.parser.parse_model(EDGE_MODEL), tmp_path / "edge.onnx")
    kit = {"detector": "cifar100-lite", "threshold": 0.5, "ration": 0.5, "out": tmp_path / "edge"}
    export.run(export.Config(**kit))

    # The upstream echoes, and these pixels read as the number 1, after 3,071 zeros.
    doubtful = np.frombuffer(b"1".zfill(32 * 32 * 3), np.uint8).reshape(32, 32, 3)
    green = np.broadcast_to(np.uint8([90, 150, 90]), doubtful.shape)
    noisy = (green + np.random.default_rng(0).choice([-8, 8], green.shape)).astype(np.uint8)
    for name, image in {"doubtful": doubtful, "green": green, "noisy": noisy}.items():
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    files = ["noisy.png", "green.png", *["doubtful.png"] * 4]
    once = {"policy": "per_source", "source_rate_per_s": 0.001, "source_depth": 1.0}
    with Upstream() as upstream, running(tmp_path, upstream.url, **once) as client:
        settings = {"CLOUD_URL": f"http://127.0.0.1:{client.port}/", "DEVICE_ID": "one"}
        environment = os.environ | settings | {"no_proxy": "*"}
        command = [sys.executable, "device.py", *files]
        printed = processes.run(command, check=True, cwd=tmp_path, env=environment).stdout
    assert [line.split(maxsplit=1)[1] for line in printed.splitlines()] == [
        *("1 flagged", "1 edge", "1 cloud", "2 edge", "2 fallback", "2 edge")
    ]
