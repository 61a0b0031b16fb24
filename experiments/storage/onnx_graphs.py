"""Builds the ONNX files that offgate writes."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from experiments import __version__

_OPSET, _IR_VERSION = 13, 8  # Old enough for the runtimes that small boards have.


class OnnxGraph:
    """A graph that is built node by node. Its outputs are scalars."""

    def __init__(self, numbers: itertools.count | None = None) -> None:
        # Shared with its branches, whose names must differ from its own.
        self.numbers = numbers or itertools.count()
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

    def model(self, outputs: Mapping[str, int], inputs: Any, **metadata: Any) -> onnx.ModelProto:
        """The finished graph as a checked model."""
        model = helper.make_model(
            self.finish(outputs, inputs),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="offgate",
            producer_version=__version__,
        )
        helper.set_model_props(model, {name: str(value) for name, value in metadata.items()})
        onnx.checker.check_model(model, full_check=True)
        return model
