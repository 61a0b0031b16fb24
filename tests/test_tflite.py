"""TFLite files, written here through LiteRT's schema and compared with LiteRT's interpreter."""

import zipfile

import flatbuffers
import numpy as np
import pytest
import toy_models
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from experiments import attack, classifiers, measure
from experiments.classifiers.graphs import graph, tflite_import, tflite_operators

RNG = np.random.default_rng(0)


class Writer:
    """A flatbuffer's tensors and operators. Each method returns a tensor's number."""

    def __init__(self):
        self.model, self.main = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.main]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.main.tensors, self.main.operators = [], []

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, value=None, axis=0):
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(shape), getattr(schema.TensorType, dtype.upper())
        tensor.name = f"t{len(self.main.tensors)}"
        if scale is not None:
            tensor.quantization = given = schema.QuantizationParametersT()
            given.scale, given.quantizedDimension = np.ravel(scale).tolist(), axis
            given.zeroPoint = [zero] * len(given.scale)
        if value is not None:
            tensor.buffer, buffer = len(self.model.buffers), schema.BufferT()
            buffer.data = np.frombuffer(np.asarray(value, dtype).tobytes(), np.uint8)
            self.model.buffers.append(buffer)
        self.main.tensors.append(tensor)
        return len(self.main.tensors) - 1

    def stored(self, value):
        value = np.asarray(value)
        return self.tensor(
            value.shape, "int32" if value.dtype.kind == "i" else "float32", value=value
        )

    def apply(self, name, inputs, outputs, kind=None, **options):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode, code.version = (
            getattr(schema.BuiltinOperator, name),
            1 + (name == "BROADCAST_TO"),
        )
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = inputs, np.ravel(outputs).tolist()
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")()
            assert set(options) <= set(vars(operator.builtinOptions))
            vars(operator.builtinOptions).update(options)
        self.model.operatorCodes.append(code)
        self.main.operators.append(operator)
        return outputs

    def content(self, given, outputs):
        self.main.inputs, self.main.outputs = [given], np.ravel(outputs).tolist()
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def litert(content, inputs):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, inputs)
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


X = ...  # The place of the image among an operator's inputs.
STRIDES = {"strideH": 2, "strideW": 1}
WINDOW = STRIDES | {"filterHeight": 3, "filterWidth": 2}
WIDTHS = [[0, 0], [1, 2], [2, 0], [0, 0]]
RELU6 = {"fusedActivationFunction": 3}


def normal(*shape):
    return RNG.normal(size=shape)


# By operator: its inputs, the kind of its options, and their values.
CASES = {
    **dict.fromkeys(["ABS", "EXP", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG", "RELU"], ([X],)),
    **dict.fromkeys(["LOG", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "RSQRT", "SQRT"], ([X],)),
    **dict.fromkeys(["CAST", "SQUARE", "TANH"], ([X],)),
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE"], ([X, normal(4)],)),
    **{name: ([X, normal(4)], name.title(), RELU6) for name in ("ADD", "DIV", "MUL", "SUB")},
    **{name: ([X, [1, 2]], "Reducer", {"keepDims": True}) for name in ("MEAN", "REDUCE_MAX")},
    **{name: ([X, [-1]], "Reducer", {}) for name in ("REDUCE_PROD", "SUM")},
    "AVERAGE_POOL_2D": ([X], "Pool2D", WINDOW),
    "BATCH_MATMUL": ([X, normal(2, 4)], "BatchMatMul", {"adjY": True}),
    "BROADCAST_TO": ([X, [2, 6, 5, 4]],),
    "CONCATENATION": ([X, X], "Concatenation", {"axis": -1}),
    "CONV_2D": ([X, normal(3, 3, 2, 4), normal(3)], "Conv2D", STRIDES | RELU6),
    "DEPTHWISE_CONV_2D": (
        [X, normal(1, 2, 3, 8), normal(8)],
        "DepthwiseConv2D",
        {"strideH": 1, "strideW": 1, "depthMultiplier": 2, "dilationHFactor": 2, "padding": 1},
    ),
    "EXPAND_DIMS": ([X, [1]],),
    "FILL": ([[2, 3], 1.5],),
    "FULLY_CONNECTED": ([X, normal(3, 20), normal(3)], "FullyConnected", RELU6),
    "GATHER": ([X, [2, 0]], "Gather", {"axis": 3}),
    "GATHER_ND": ([X, [[0, 2], [0, 1]]],),
    "GELU": ([X], "Gelu", {"approximate": True}),
    "LEAKY_RELU": ([X], "LeakyRelu", {"alpha": 0.25}),
    "MAX_POOL_2D": ([X], "Pool2D", WINDOW | {"padding": 1}),
    "MIRROR_PAD": ([X, WIDTHS], "MirrorPad", {"mode": 1}),
    "PACK": ([X, X], "Pack", {"valuesCount": 2, "axis": 1}),
    "PAD": ([X, WIDTHS],),
    "PADV2": ([X, WIDTHS, 2.0],),
    "POW": ([X, 2.0],),
    "RESHAPE": ([X, [-1, 10]],),
    "RESIZE_BILINEAR": ([X, [9, 3]], "ResizeBilinear", {"halfPixelCenters": True}),
    "RESIZE_NEAREST_NEIGHBOR": ([X, [9, 7]], "ResizeNearestNeighbor", {}),
    "REVERSE_V2": ([X, [3]],),
    "SHAPE": ([X], "Shape", {"outType": schema.TensorType.INT32}),
    "SLICE": ([X, [0, 1, 2, 0], [1, 3, -1, 2]],),
    "SOFTMAX": ([X], "Softmax", {"beta": 0.5}),
    "SPLIT": ([3, X], "Split", {"numSplits": 2}),
    "SQUEEZE": ([X], "Squeeze", {"squeezeDims": [0]}),
    "STRIDED_SLICE": (
        [X, [0, 1, 0, 0], [1, 5, 2, 0], [1, 2, 1, -1]],
        "StridedSlice",
        {"shrinkAxisMask": 1, "beginMask": 8, "endMask": 12},
    ),
    "TILE": ([X, [1, 2, 1, 1]],),
    "TRANSPOSE": ([X, [0, 3, 1, 2]],),
    "UNPACK": ([X], "Unpack", {"num": 4, "axis": 3}),
}


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize(
    "name", sorted(set(tflite_operators.OPERATORS) - {"QUANTIZE", "DEQUANTIZE"})
)
def test_each_operator_is_literts(name):
    inputs, kind, options = (*CASES[name], None, {})[:3]
    writer, image = Writer(), np.float32(3 * normal(1, 6, 5, 4))
    given = writer.tensor(image.shape)
    inputs = [given if each is X else writer.stored(each) for each in inputs]
    count = options.get("numSplits") or options.get("num") or 1
    outputs = [writer.tensor(dtype="int32" if name == "SHAPE" else "float32") for _ in range(count)]
    content = writer.content(given, writer.apply(name, inputs, outputs, kind, **options))
    nodes, constants = tflite_import.translate(content)
    values = graph.evaluate(nodes, constants | {str(given): image})
    for number, expected in zip(outputs, litert(content, image), strict=True):
        np.testing.assert_allclose(values[str(number)], expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    """Bytes in, a convolution with a scale for each channel, a mean, and probabilities in bytes."""
    writer, dense, step = Writer(), toy_models.nearest(toy_models.COLOURS, 9), 1 / 255
    given = writer.tensor((1, 16, 16, 3), "uint8", step)
    signed = writer.apply("QUANTIZE", [given], writer.tensor((1, 16, 16, 3), "int8", step, -128))
    scales = np.abs(dense["w"]).max(1) / 127
    kernel = np.round(dense["w"] / scales[:, None])
    weights = [
        writer.tensor((4, 1, 1, 3), "int8", scales, value=kernel),
        writer.tensor((4,), "int32", scales * step, value=np.round(dense["c"] / scales / step)),
    ]
    maps = writer.tensor((1, 16, 16, 4), "int8", 0.08, -100)
    writer.apply("CONV_2D", [signed, *weights], maps, "Conv2D", strideH=1, strideW=1)
    logits = writer.tensor((1, 4), "int8", 0.08, -100)
    writer.apply("MEAN", [maps, writer.stored([1, 2])], logits, "Reducer")
    shares = writer.tensor((1, 4), "int8", 1 / 256, -128)
    writer.apply("SOFTMAX", [logits], shares, "Softmax", beta=1.0)
    output = writer.apply("QUANTIZE", [shares], writer.tensor((1, 4), "uint8", 1 / 256))
    path = tmp_path_factory.mktemp("tflite") / "int8.tflite"
    path.write_bytes(writer.content(given, output))
    with zipfile.ZipFile(path, "a") as metadata:
        metadata.writestr("labels.txt", "\n".join(toy_models.NAMES))
    return path


@pytest.mark.usefixtures("quick_compilation")
def test_an_attack_on_an_int8_file_is_judged_by_litert(int8, tmp_path):
    folder = toy_models.pictures(tmp_path / "in", ["cat", "ant"], toy_models.COLOURS[[2, 0]], 10)
    flags = {"gate": "max_softmax", "threshold": 0.72, "attack": "pgd_plain", "precision": "8bit"}
    (row,) = attack.run(
        attack.Config(model=int8, images=folder, out=tmp_path / "out", **flags)
    ).rows

    def offloaded(folder):
        images = (np.asarray(Image.open(path))[None] for path in folder.glob("*/*.png"))
        return np.mean([litert(int8.read_bytes(), x)[0].max() / 256 < 0.72 for x in images])

    assert row["clean_accuracy"] == 1 and row["clean_offload"] == pytest.approx(offloaded(folder))
    assert row["attacked_offload"] == pytest.approx(offloaded(tmp_path / "out/images"))
    assert row["attacked_offload"] > 0.8 > 2 * row["clean_offload"]


def test_litert_is_timed_and_a_wrong_file_or_scale_is_named(int8, tmp_path, capfd):
    one, two = measure.run(measure.Config(model=str(int8), batch_sizes="2", samples=3)).rows
    assert one["runtime"].startswith("LiteRT") and (one["calls"], two["calls"]) == (1, 2)
    config = attack.Config(model=int8, images=toy_models.pictures(tmp_path), mean="0.5", std="0.5")
    with pytest.raises(ValueError, match="takes values from 0 to 1, but gets -1 to 1"):
        attack.run(config)
    (tmp_path / "bad.tflite").write_bytes(int8.read_bytes()[:200])
    with pytest.raises(ValueError, match="LiteRT cannot run"):
        classifiers.load(tmp_path / "bad.tflite")
    assert not capfd.readouterr().err
