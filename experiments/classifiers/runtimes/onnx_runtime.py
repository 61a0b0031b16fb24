"""An ONNX file in onnxruntime."""

from pathlib import Path, PurePath

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from jax.tree_util import Partial
from onnx import external_data_helper, numpy_helper

import queueing
from experiments.classifiers import class_lists
from experiments.classifiers.graphs import graph, onnx_import
from experiments.classifiers.runtimes.interface import Levels, Port, Runtime
from experiments.storage.files import files_of

_SILENT = 4  # Its errors are raised, and need not be logged as well.
_LARGEST_MESSAGE = 2**31 - 2**20  # Protobuf's limit. A larger model is read from its files.
_DTYPES: dict[str, type] = {"float": np.float32, "float16": np.float16, "double": np.float64}
_DTYPES |= {"uint8": np.uint8, "int8": np.int8}
_RESHAPING = ("Identity", "Reshape", "Transpose")


class OnnxRuntime(Runtime):
    """One output of an ONNX file, on onnxruntime's CPU provider with its usual optimisations."""

    name = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, path: Path, output: str | None) -> None:
        self.path, self.source = path, str(path)
        model = _read(path)
        self._session = _session(path, model)
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1:
            raise ValueError(f"{path} has {len(inputs)} inputs, but a classifier has one")
        if (dtype := _dtype(inputs[0])) is None:
            raise ValueError(f"{path} takes a {inputs[0].type}, not floats or 8-bit integers")
        port = Port.of(path, inputs[0].name, inputs[0].shape, dtype)
        self.port = port._replace(levels=_input_levels(model.graph, port) or port.levels)
        self.outputs = tuple(each.name for each in outputs)
        makers = {name: node for node in model.graph.node for name in node.output}
        levels = {name: _levels(model.graph, makers.get(name), "Quantize") for name in self.outputs}
        floats = (np.float16, np.float32, np.float64)
        self.choose_output(
            output, [x.name for x in outputs if _dtype(x) in floats or levels[x.name]]
        )
        self._output_levels = levels[self.output]
        self.class_names = class_lists.from_metadata({x.key: x.value for x in model.metadata_props})
        self.approximate = any("QuantizeLinear" in node.op_type for node in model.graph.node)

    def __fingerprint__(self) -> tuple:
        return self.name, files_of(self.path), self.output

    def call(self, fed: np.ndarray) -> np.ndarray:
        try:
            (scores,) = self._session.run([self.output], {self.port.name: fed})
        except Exception as error:  # Its errors share no other base.
            raise ValueError(f"onnxruntime cannot run {self.path}: {error}") from None
        levels = self._output_levels
        return levels.scale * (scores.astype(np.float32) - levels.zero) if levels else scores

    def differentiable(self, unsquashed: bool) -> tuple[Partial, bool]:
        nodes, constants = onnx_import.translate(_read(self.path))
        port, output = self.port, self.output
        if port.levels and np.issubdtype(port.dtype, np.integer):
            nodes.insert(0, graph.quantising(port.levels, f"{port.name} as real values", port.name))
            port = port._replace(name=nodes[0].inputs[0])
        if self._output_levels:
            output = f"{output} as real values"
            nodes.append(graph.dequantising(self._output_levels, self.output, output))
        return graph.imported(nodes, constants, port, output, unsquashed)


def _dtype(declared: onnxruntime.NodeArg) -> type | None:
    return _DTYPES.get(declared.type.removeprefix("tensor(").removesuffix(")"))


def _read(path: Path) -> onnx.ModelProto:
    """The model with its external data, which may lie behind links, as in the hub's cache."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"cannot read the ONNX model {path}: {error}") from None
    if not model.graph.output:
        raise ValueError(f"{path} holds no ONNX graph")
    attributes = (each.t for node in model.graph.node for each in node.attribute)
    for tensor in (*model.graph.initializer, *attributes):
        if external_data_helper.uses_external_data(tensor):
            entry = {each.key: each.value for each in tensor.external_data}
            place = PurePath(entry.get("location", ""))
            if place.is_absolute() or ".." in place.parts:
                raise ValueError(f"{path} keeps weights in {place}, outside its own folder")
            with (path.parent / place).open("rb") as file:
                file.seek(int(entry.get("offset", 0)))
                tensor.raw_data = file.read(int(entry.get("length", -1)))
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
    return model


def _session(path: Path, model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _SILENT, queueing.cores()
    # Its idle threads would otherwise keep spinning on the cores that the gradient needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    small = sum(each.stat().st_size for each in files_of(path)) < _LARGEST_MESSAGE
    try:
        content = model.SerializeToString() if small else path
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise ValueError(f"onnxruntime cannot load {path}: {error}") from None


def _input_levels(declared: onnx.GraphProto, port: Port) -> Levels | None:
    """The scale of an integer input, or that to which a float one is quantised at once."""
    name = port.name
    for node in (node for node in declared.node if name in node.input[:1]):
        if node.op_type not in _RESHAPING:
            return _levels(declared, node, "Dequantize" if port.levels else "Quantize")
        name = node.output[0]
    return None


def _levels(declared: onnx.GraphProto, node: onnx.NodeProto | None, verb: str) -> Levels | None:
    """Those of `node`, if it is the operator VERBLinear with one stored scale and zero point."""
    if node is None or node.op_type != f"{verb}Linear":
        return None
    stored = {
        x.name: numpy_helper.to_array(x) for x in declared.initializer if x.name in node.input
    }
    scale, zero = (stored.get(name) for name in (*node.input, "")[1:3])
    if scale is None or zero is None or scale.size != 1 or zero.dtype.kind not in "iu":
        return None
    return Levels(float(scale.item()), int(zero.item()), zero.dtype.type)
