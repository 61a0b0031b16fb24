"""A detector as an ONNX graph of standard operators, with integer weights and its early exit."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import qes
from experiments import __version__

FORMAT = 1
_OPSET, _IR_VERSION = 13, 8  # Old enough for the runtimes that small boards have.
_OUTPUTS = {"score": TensorProto.FLOAT, "exit_layer": TensorProto.INT64}


def to_onnx(detector: qes.Detector) -> onnx.ModelProto:
    """A graph from one uint8 `image` [H, W, 3] to `score`, `adversarial` and `exit_layer`."""
    graph = _Graph(itertools.count())
    planes = graph.add("Transpose", "image", perm=(2, 0, 1))
    floats = graph.add("Cast", graph.add("Unsqueeze", planes, np.array([0])), to=TensorProto.FLOAT)
    score, exit_layer = _from_layer(graph, detector, 0, floats)
    graph.add("Identity", score, name="score")
    graph.add("Greater", score, 0.0, name="adversarial")
    graph.add("Identity", exit_layer, name="exit_layer")
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["height", "width", 3])
    outputs = {"score": TensorProto.FLOAT, "adversarial": TensorProto.BOOL} | _OUTPUTS
    model = helper.make_model(
        graph.finish(outputs, [image]),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="offgate",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"format": str(FORMAT), "bits": str(detector.bits)})
    onnx.checker.check_model(model, full_check=True)
    return model


class _Graph:
    def __init__(self, numbers: itertools.count) -> None:
        self.numbers = numbers  # Shared with its branches, whose names must differ from its own.
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """The name of a new node's output. Inputs that are not names become constants."""
        name = name or self.new_name(operator)
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, self.new_name("constant")))
        return self.constants[-1].name

    def new_name(self, stem: str) -> str:
        return f"{stem.lower()}_{next(self.numbers)}"

    def finish(self, outputs: Mapping[str, int], inputs: Any = ()) -> onnx.GraphProto:
        scalars = [helper.make_tensor_value_info(name, kind, []) for name, kind in outputs.items()]
        return helper.make_graph(
            self.nodes, self.new_name("graph"), inputs, scalars, self.constants
        )


def _from_layer(graph: _Graph, detector: qes.Detector, index: int, signal: str) -> list[str]:
    """Adds this layer and, under a condition, the later ones. Returns the names of `_OUTPUTS`."""
    layer = detector.layers[index]
    lower, middle, upper = (boundary[index] for boundary in detector.boundaries)
    outputs = _respond(graph, layer, signal, unit=1.0 if index else 1 / 255)
    score = _score(graph, layer, outputs)

    def leave(graph: _Graph) -> list[str]:
        distance = graph.add(
            "Div", graph.add("Sub", score, middle), detector.boundaries.span[index]
        )
        return [distance, graph.add("Identity", np.int64(index + 1))]

    if index == len(detector.layers) - 1:
        return leave(graph)
    onward, out = _Graph(graph.numbers), _Graph(graph.numbers)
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


def _respond(graph: _Graph, layer: qes.Layer, signal: str, unit: float) -> str:
    """Pre-activations from inputs that count in `unit`s."""
    step = float(qes.activation_step(layer.ceiling, layer.bits))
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


def _score(graph: _Graph, layer: qes.Layer, outputs: str) -> str:
    magnitudes = graph.add("Abs", outputs)
    if np.isfinite(layer.limit):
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
