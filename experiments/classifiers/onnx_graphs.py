"""A user's ONNX classifier as a JAX function, with gradients."""

import contextlib
import inspect
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from jax import Array
from jax.tree_util import Partial
from onnx import numpy_helper

from experiments.classifiers.onnx_operators import OPERATORS

_OLDEST_OPSET = 11
_LARGEST_CONSTANT = 16  # Larger float tensors are weights: arguments, and not compiled in.


class Graph:
    """An ONNX file as a function from weights and NHWC images to logits, less a final softmax."""

    def __init__(self, path: Path) -> None:
        self.path, model = path, _read(path)
        graph = model.graph
        self.opset = max(
            (o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0
        )
        if self.opset < _OLDEST_OPSET:
            raise ValueError(
                f"{path} has opset {self.opset}; export it with {_OLDEST_OPSET} or later"
            )
        self.tensors = {tensor.name: _array(tensor) for tensor in graph.initializer}
        self.output, self.nodes = graph.output[0].name, []
        for node in _needed(graph.node, self.output):
            attributes = {each.name: _attribute(each) for each in node.attribute}
            if node.op_type == "Constant":
                self.tensors[node.output[0]] = np.asarray(*attributes.values())
            else:
                self.nodes.append((node, attributes))
        unknown = {
            n.op_type
            for n, _ in self.nodes
            if n.op_type not in OPERATORS or n.domain not in ("", "ai.onnx")
        }
        if unknown:
            raise ValueError(f"{path} uses unsupported operators: {', '.join(sorted(unknown))}")
        while self.nodes and self.nodes[-1][0].op_type in ("Identity", "Softmax", "LogSoftmax"):
            self.output = self.nodes.pop()[0].input[0]
        inputs = [each for each in graph.input if each.name not in self.tensors]
        if len(inputs) != 1:
            raise ValueError(f"{path} has {len(inputs)} inputs, but a classifier has one")
        self._read_input(inputs[0])

    def backbone(self) -> Partial:
        names = [
            n for n, t in self.tensors.items() if t.dtype.kind == "f" and t.size > _LARGEST_CONSTANT
        ]
        return Partial(self, jax.device_put({name: self.tensors.pop(name) for name in names}))

    def __call__(self, weights: dict[str, Array], images: Array) -> Array:
        inputs = images.transpose(0, 3, 1, 2) if self.channels_first else images
        if not self.batch:
            return self._evaluate(weights, inputs)
        # The graph fixes its batch size, so it is mapped over batches of that size.
        filled = jnp.pad(inputs, [(0, -len(inputs) % self.batch)] + [(0, 0)] * 3)
        logits = jax.vmap(self._evaluate, (None, 0))(
            weights, filled.reshape(-1, self.batch, *inputs.shape[1:])
        )
        return jnp.concatenate(logits)[: len(images)]

    def _read_input(self, declared: onnx.ValueInfoProto) -> None:
        kind = declared.type.tensor_type
        shape = [max(dimension.dim_value, 0) for dimension in kind.shape.dim]  # 0 where it is free.
        self.input, self.channels_first = declared.name, shape[1:2] == [3]
        sides = shape[2:] if self.channels_first else shape[1:3]
        if len(shape) != 4 or not (self.channels_first or shape[3] == 3) or sides[0] != sides[1]:
            raise ValueError(f"{self.path} takes {shape}, not square RGB images in NCHW or NHWC")
        if onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).kind != "f":
            raise ValueError(
                f"{self.path} takes integers, which have no gradient; export it in floats"
            )
        self.batch, self.image_size = shape[0], sides[0]

    def _evaluate(self, weights: dict[str, Array], inputs: Array) -> Array:
        values: dict[str, Any] = {**self.tensors, **weights, self.input: inputs}
        for node, attributes in self.nodes:
            arguments = [values[name] if name else None for name in node.input]
            # What does not depend on the image, such as arithmetic on shapes, is worked out now.
            concrete = all(isinstance(each, np.ndarray | None) for each in arguments)
            with jax.ensure_compile_time_eval() if concrete else contextlib.nullcontext():
                result = self._apply(node, arguments, attributes)
            outputs = result if isinstance(result, list) else [result]
            values |= zip(
                node.output, map(np.asarray, outputs) if concrete else outputs, strict=False
            )
        return jnp.reshape(values[self.output], (len(inputs), -1))

    def _apply(self, node: onnx.NodeProto, arguments: list[Any], attributes: dict[str, Any]) -> Any:
        operator = OPERATORS[node.op_type]
        if node.op_type == "Split":
            attributes = {"num_outputs": len(node.output)} | attributes
        if any(each is None for each in arguments):  # An omitted input takes its default.
            defaults = (p.default for p in inspect.signature(operator).parameters.values())
            arguments = [d if a is None else a for a, d in zip(arguments, defaults, strict=False)]
        try:
            if "Softmax" in node.op_type and self.opset < 13:
                rank = arguments[0].ndim  # Before opset 13 it spans every axis from `axis` on.
                attributes = {"axis": tuple(range(attributes.get("axis", 1) % rank, rank))}
            return operator(*arguments, **attributes)
        except (NotImplementedError, TypeError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise ValueError(
                f"{self.path}: cannot run the operator {node.op_type}: {reason}"
            ) from None


def _read(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"cannot read the ONNX model {path}: {error}") from None
    if not model.graph.output:
        raise ValueError(f"{path} holds no ONNX graph")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _needed(nodes: Any, output: str) -> list[onnx.NodeProto]:
    """The nodes on which `output` depends, in order."""
    wanted, needed = {output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            needed.append(node)
    return needed[::-1]


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    array = numpy_helper.to_array(tensor)
    if array.dtype == np.int64:  # JAX would wrap the "to the end" of a slice round to -1.
        return np.asarray(array.clip(-(2**31) + 1, 2**31 - 1))
    return array.astype(np.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value
