"""A calibrated gate and its ration as an ONNX graph of standard operators."""

import numpy as np
import onnx
from onnx import TensorProto, helper

import attacks
import queueing
from experiments.storage.onnx_graphs import OnnxGraph

FORMAT = 1
_TINY = np.finfo(np.float32).tiny


def gate_to_onnx(gate: attacks.Gate, ration: queueing.Ration, kind: str) -> onnx.ModelProto:
    """A graph from one image's scores and the `credit` to `offload`, `next_credit` and `wanted`.

    The scores are [classes], and their input is named `logits` or `probabilities`, as `kind` is.
    `wanted` is the gate's decision before the ration's.
    """
    graph, scores = OnnxGraph(), kind
    if kind == "probabilities" and gate.temperature == 1:  # Rounded ones are read as they are.
        probabilities = scores
    else:
        logits = scores if kind == "logits" else _log(graph, scores)
        probabilities = graph.add("Softmax", graph.add("Div", logits, float(gate.temperature)))
    compare = "GreaterOrEqual" if gate.name == "entropy" else "LessOrEqual"
    signal = graph.add("ReduceSum", _terms(graph, gate.name, probabilities), keepdims=0)
    wanted = graph.add(compare, signal, float(gate.threshold), name="wanted")

    credit = graph.add("Min", graph.add("Add", "credit", float(ration.rate)), float(ration.depth))
    offload = graph.add("And", wanted, graph.add("GreaterOrEqual", credit, 1.0), name="offload")
    graph.add("Sub", credit, graph.add("Cast", offload, to=TensorProto.FLOAT), name="next_credit")
    return graph.model(
        {"offload": TensorProto.BOOL, "next_credit": TensorProto.FLOAT, "wanted": TensorProto.BOOL},
        [
            helper.make_tensor_value_info(kind, TensorProto.FLOAT, ["classes"]),
            helper.make_tensor_value_info("credit", TensorProto.FLOAT, []),
        ],
        format=FORMAT,
        gate=gate.name,
        threshold=gate.threshold,
        temperature=gate.temperature,
        ration=ration.rate,
        ration_depth=ration.depth,
    )


def _terms(graph: OnnxGraph, rule: str, probabilities: str) -> str:
    """The numbers whose sum is the gate's signal."""
    if rule == "entropy":
        return graph.add("Neg", graph.add("Mul", probabilities, _log(graph, probabilities)))
    largest, places = graph.new_name("largest"), graph.new_name("places")
    inputs = [probabilities, graph.constant([2])]
    graph.nodes.append(helper.make_node("TopK", inputs, [largest, places]))
    return graph.add("Mul", largest, [1.0, -1.0 if rule == "margin" else 0.0])


def _log(graph: OnnxGraph, probabilities: str) -> str:
    return graph.add("Log", graph.add("Max", probabilities, _TINY))
