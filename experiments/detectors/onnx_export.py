"""A detector as an ONNX graph of standard operators, with integer weights and its early exit."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

import qes
from experiments.storage.onnx_graphs import OnnxGraph

FORMAT = 1
_OUTPUTS = {"score": TensorProto.FLOAT, "exit_layer": TensorProto.INT64}


def to_onnx(detector: qes.Detector) -> onnx.ModelProto:
    """A graph from one uint8 `image` [H, W, 3] to `score`, `adversarial` and `exit_layer`."""
    graph = OnnxGraph()
    planes = graph.add("Transpose", "image", perm=(2, 0, 1))
    floats = graph.add("Cast", graph.add("Unsqueeze", planes, np.array([0])), to=TensorProto.FLOAT)
    score, exit_layer = _from_layer(graph, detector, 0, floats)
    graph.add("Identity", score, name="score")
    graph.add("Greater", score, 0.0, name="adversarial")
    graph.add("Identity", exit_layer, name="exit_layer")
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3])
    outputs = {"score": TensorProto.FLOAT, "adversarial": TensorProto.BOOL} | _OUTPUTS
    return graph.model(outputs, [image], format=FORMAT, bits=detector.bits)


def _from_layer(graph: OnnxGraph, detector: qes.Detector, index: int, signal: str) -> list[str]:
    """Adds this layer and, under a condition, the later ones. Returns the names of `_OUTPUTS`."""
    layer = detector.layers[index]
    lower, middle, upper = (boundary[index] for boundary in detector.boundaries)
    outputs = _respond(graph, layer, signal, unit=1.0 if index else 1 / 255)
    score = _score(graph, layer, outputs)

    def leave(graph: OnnxGraph) -> list[str]:
        distance = graph.add(
            "Div", graph.add("Sub", score, middle), detector.boundaries.span[index]
        )
        return [distance, graph.add("Identity", np.int64(index + 1))]

    if index == len(detector.layers) - 1:
        return leave(graph)
    onward, out = OnnxGraph(graph.numbers), OnnxGraph(graph.numbers)
    branches: dict[str, Any] = {
        role: branch.finish(dict(zip(names, _OUTPUTS.values(), strict=True)))
        for role, branch, names in (
            ("then_branch", onward, _from_layer(onward, detector, index + 1, outputs)),
            ("else_branch", out, leave(out)),
        )
    }
    above, below = graph.add("GreaterOrEqual", score, lower), graph.add("LessOrEqual", score, upper)
    goes_on, results = graph.add("And", above, below), [graph.new_name(n) for n in _OUTPUTS]
    graph.nodes.append(helper.make_node("If", [goes_on], results, **branches))
    return results


def _respond(graph: OnnxGraph, layer: qes.Layer, signal: str, unit: float) -> str:
    """Pre-activations from inputs that count in `unit`s."""
    step = float(qes.activation_step(layer.ceiling, layer.bits_read))
    scale, most = unit / step, round(float(layer.ceiling) / step)
    if unit == 1:
        signal = graph.add("Clip", graph.add("Mul", signal, scale), 0.0, float(most))
        signal = graph.add("Round", signal)
    elif most % 255 == 0:  # At 8 and 16 bits, pixels are already on the grid.
        step = unit
    else:
        signal = graph.add("Round", graph.add("Mul", signal, scale))
    whole, weight_step = _integers(layer.kernel, int(layer.bits))
    kernel = graph.add("Cast", whole.transpose(3, 2, 0, 1), to=TensorProto.FLOAT)
    kernel = graph.add("Mul", kernel, (weight_step * step).reshape(-1, 1, 1, 1))
    return graph.add("Conv", signal, kernel, layer.bias, pads=[len(whole) // 2 * layer.padded] * 4)


def _score(graph: OnnxGraph, layer: qes.Layer, outputs: str) -> str:
    magnitudes = graph.add("Abs", outputs)
    if np.isfinite(float(layer.limit)):
        magnitudes = graph.add("Clip", magnitudes, 0.0, layer.limit)
    means = graph.add("GlobalAveragePool", magnitudes)
    if layer.head is not None:
        whole, step = _integers(layer.head[:, None], int(layer.bits))
        head = graph.add("Mul", graph.add("Cast", whole[..., None], to=TensorProto.FLOAT), step)
        means = graph.add("Mul", means, head)
    return graph.add("ReduceMean", means, keepdims=0)


def _integers(weights: Any, bits: int) -> tuple[np.ndarray, np.ndarray]:
    step = np.asarray(qes.weight_step(weights, bits))
    whole = np.round(np.asarray(qes.quantise_weights(weights, bits)) / step)
    return whole.astype(np.int8 if bits <= 8 else np.int16), step
