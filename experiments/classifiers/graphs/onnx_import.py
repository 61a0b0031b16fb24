"""An ONNX model's nodes and constants, for `graph.imported`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import numpy_helper

from experiments.classifiers.graphs import layers
from experiments.classifiers.graphs.graph import Node, constant
from experiments.classifiers.graphs.layout import with_channels_last
from experiments.classifiers.graphs.onnx_operators import ONNXRUNTIME_OPERATORS, OPERATORS

_DOMAINS = {"": OPERATORS, "ai.onnx": OPERATORS, "com.microsoft": ONNXRUNTIME_OPERATORS}


def translate(model: onnx.ModelProto) -> tuple[list[Node], dict[str, np.ndarray]]:
    """The model's operators in order, and the tensors that it holds, by name."""
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    opset, nodes = max(versions, default=1), []
    constants = {each.name: _array(each) for each in model.graph.initializer}
    for node in model.graph.node:
        attributes = {each.name: _attribute(each) for each in node.attribute}
        if node.op_type == "Constant" and "sparse_value" not in attributes:
            constants[node.output[0]] = constant(*attributes.values())
            continue
        operator = _DOMAINS.get(node.domain, {}).get(node.op_type)
        if node.op_type == "Resize" and opset < 11:  # It had other inputs, and no stated rounding.
            operator = None
        elif node.op_type == "Split":
            attributes.setdefault("num_outputs", len(node.output))
        elif node.op_type in ("Softmax", "LogSoftmax"):
            attributes["opset"] = opset
        inputs, outputs = tuple(node.input), tuple(node.output)
        if operator is layers.conv:
            nodes += _split_conv(inputs, outputs[0], attributes)
            continue
        function = operator and functools.partial(_apply, operator, attributes)
        nodes.append(Node(node.op_type, function, inputs, outputs))
    return with_channels_last(nodes, constants), constants


def _split_conv(inputs: tuple[str, ...], output: str, attributes: dict[str, Any]) -> list[Node]:
    """A Conv as two nodes, so that the work on a constant kernel is done once."""
    x, kernel, bias = (*inputs, "")[:3]
    forms = [f"{output}: {form}" for form in ("kernel", "forward kernel", "backward kernel")]
    arrange, conv = (
        functools.partial(each, **attributes) for each in (layers.arrange, layers.arranged_conv)
    )
    return [
        Node("Arrange", arrange, [kernel], forms),
        Node("Conv", conv, [x, bias, *forms], [output]),
    ]


def _apply(operator: Callable, attributes: dict[str, Any], *arguments: Any) -> Any:
    if any(each is None for each in arguments):  # An omitted input takes its default.
        parameters = inspect.signature(operator).parameters.values()
        defaults = {n: p.default for n, p in enumerate(parameters) if p.kind != p.KEYWORD_ONLY}
        defaults = {n: each for n, each in defaults.items() if each is not inspect.Parameter.empty}
        arguments = tuple(defaults.get(n) if a is None else a for n, a in enumerate(arguments))
    return operator(*arguments, **attributes)


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    return constant(numpy_helper.to_array(tensor))


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    if attribute.name in ("to", "output_dtype"):  # 0 leaves a quantised type at its default.
        return onnx.helper.tensor_dtype_to_np_dtype(value or onnx.TensorProto.UINT8)
    return value.decode() if isinstance(value, bytes) else value
