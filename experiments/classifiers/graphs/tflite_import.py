"""A TFLite model's nodes and constants, for `graph.imported`.

Every tensor holds real values, and is named by its number. A quantised one is rounded to its levels
as soon as it is made.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from experiments.classifiers.graphs.graph import Node, constant, dequantising, quantising
from experiments.classifiers.graphs.quantisation import dequantise
from experiments.classifiers.graphs.tflite_operators import OPERATORS
from experiments.classifiers.runtimes.interface import Levels


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_OPERATOR_NAMES, _TYPE_NAMES = _names(schema.BuiltinOperator), _names(schema.TensorType)
_ACTIVATION_NAMES = _names(schema.ActivationFunctionType)


def translate(content: bytes) -> tuple[list[Node], dict[str, np.ndarray]]:
    """The operators of the model's main graph in order, and the tensors that it holds."""
    model = schema.ModelT.InitFromPackedBuf(content)
    tensors, nodes = model.subgraphs[0].tensors, []
    constants = {
        str(number): _stored(tensor, data)
        for number, tensor in enumerate(tensors)
        if len(data := _data(model.buffers[tensor.buffer], content)) or _is_empty(tensor)
    }
    for operator in model.subgraphs[0].operators:
        name = _name(model, operator)
        inputs = [str(number) if number >= 0 else "" for number in operator.inputs]
        function = OPERATORS.get(name)
        options = (
            _dtype(tensors[operator.outputs[0]]) if name == "CAST" else operator.builtinOptions
        )
        function = function and functools.partial(_apply, function, options)
        nodes.append(Node(name, function, inputs, [f"{n} unrounded" for n in operator.outputs]))
        for number in operator.outputs:
            nodes += rounded_to(_levels(tensors[number]), f"{number} unrounded", str(number))
    return nodes, constants


def rounded_to(levels: Levels | None, source: str, target: str) -> list[Node]:
    """The nodes that round a tensor to `levels`, or pass it on if there are none."""
    if levels is None:
        return [Node("Identity", lambda x: x, [source], [target])]
    whole = f"{target} as levels"
    return [quantising(levels, source, whole), dequantising(levels, whole, target)]


def input_levels(content: bytes) -> Levels | None:
    """Those to which the model quantises a float input at once, if it does."""
    model = schema.ModelT.InitFromPackedBuf(content)
    main = model.subgraphs[0]
    for operator in main.operators or ():
        if _name(model, operator) == "QUANTIZE" and operator.inputs[0] == main.inputs[0]:
            return _levels(main.tensors[operator.outputs[0]])
    return None


def _name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return code.customCode.decode() if code.customCode else _OPERATOR_NAMES.get(number, str(number))


def _apply(function: Callable, options: Any, *arguments: Any) -> Any:
    result = function(options, *arguments)
    activation = _ACTIVATION_NAMES[getattr(options, "fusedActivationFunction", 0)]
    return result if activation == "NONE" else OPERATORS[activation](None, result)


def _data(buffer: Any, content: bytes) -> Any:
    """A large model keeps its buffers after the flatbuffer."""
    if buffer.offset > 1:
        return memoryview(content)[buffer.offset : buffer.offset + buffer.size]
    return b"" if buffer.data is None else buffer.data


def _is_empty(tensor: Any) -> bool:
    return tensor.shape is not None and 0 in tensor.shape


def _dtype(tensor: Any) -> np.dtype:
    name = _TYPE_NAMES[tensor.type].lower()
    if tensor.sparsity or not name.endswith(("bool", "int8", "16", "32", "64")):
        raise ValueError(f"unsupported tensors: {'sparse' if tensor.sparsity else name}")
    return np.dtype(name)


def _is_quantised(tensor: Any) -> bool:
    scale = tensor.quantization and tensor.quantization.scale
    return scale is not None and len(scale) > 0 and _dtype(tensor).kind in "iu"


def _stored(tensor: Any, data: Any) -> np.ndarray:
    shape = () if tensor.shape is None else tuple(tensor.shape)
    array, given = np.frombuffer(data, _dtype(tensor)).reshape(shape), tensor.quantization
    if not _is_quantised(tensor):
        return constant(array)
    return constant(dequantise(array, given.scale, given.zeroPoint, axis=given.quantizedDimension))


def _levels(tensor: Any) -> Levels | None:
    if not _is_quantised(tensor):
        return None
    given = tensor.quantization
    return Levels(float(given.scale[0]), int(given.zeroPoint[0]), _dtype(tensor).type)
