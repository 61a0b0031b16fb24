import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from onnxruntime import quantization
from onnxruntime.transformers import float16
from PIL import Image
from skimage import data

import attacks
from experiments import attack, classifiers, datasets, energy, measure
from experiments.classifiers import gradient_check

pytestmark = pytest.mark.usefixtures("quick_compilation")
RNG = np.random.default_rng(0)
PHOTOS = (
    np.stack(
        [
            datasets.Framing(19).picture(Image.fromarray(f()))
            for f in (data.chelsea, data.coffee, data.rocket)
        ]
    ).astype(np.float32)
    / 255
)
SHAPES = {
    "k": (8, 3, 3, 3),
    "b": (8,),
    "dw": (8, 1, 5, 5),
    "g": (8, 4, 1, 1),
    "w": (5, 8),
    "m": (8, 5),
    "c": (5,),
}
WEIGHTS = {name: RNG.normal(0, 0.4, shape).astype(np.float32) for name, shape in SHAPES.items()}
HEAD = "p = GlobalAveragePool(h) f = Flatten(p) y = Gemm <transB = 1> (f, w, c)"


def save(path, body, shape="N, 3, 19, 19", opset=20, weights=WEIGHTS):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}]>'
        f" g (float[{shape}] x) => (float[?, ?] y) {{ {body} }}"
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in weights.items()
    )
    onnx.save(model, path)
    return path


def reference(path, inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, {"x": each[None]})[0] for each in inputs])


@pytest.mark.parametrize(
    "body",
    [
        # MobileNetV3's parts.
        """a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, k, b) s = HardSwish(a)
        d = Conv <group = 8, strides = [2, 2], auto_pad = "SAME_LOWER"> (s, dw)
        axes = Constant <value_ints = [2, 3]> () q = ReduceMean(d, axes) e = Conv <group = 2> (q, g)
        t = HardSigmoid <alpha = 0.1667> (e) h = Mul(d, t)""",
        # ResNet's.
        """a = Conv <auto_pad = "SAME_UPPER"> (x, k) v = Exp(b)
        n = BatchNormalization <epsilon = 0.001> (a, b, b, b, v) r = Relu(n)
        o = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r)
        six = Constant <value = float {0.6}> () l = Clip(o, , six) h = Add(o, l)""",
        """a = Conv <dilations = [2, 2]> (x, k) s = Gelu <approximate = "tanh"> (a)
        o = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (s)
        h = AveragePool <kernel_shape = [3, 3], strides = [2, 2],
        pads = [1, 1, 1, 1], ceil_mode = 1> (o)""",
        # Arithmetic on shapes.
        """a = Conv(x, k) s = Shape(a) zero = Constant <value_ints = [0]> ()
        n = Gather(s, zero) rest = Constant <value_ints = [8, 1, -1]> ()
        to = Concat <axis = 0> (n, rest)
        r = Reshape(a, to) u, v = Split <axis = 1, num_outputs = 2> (r) j = Concat <axis = 1> (v, u)
        one = Constant <value_ints = [3]> () end = Constant <value_ints = [9223372036854775807]> ()
        z = Slice(j, one, end, one) pads = Constant <value_ints = [0, 0, 0, 2, 0, 0, 1, 0]> ()
        padded = Pad(z, pads) h = LeakyRelu(padded)""",
    ],
)
@pytest.mark.parametrize("batch", ["N", 1])
def test_the_import_has_onnxruntimes_logits(tmp_path, body, batch):
    path = save(tmp_path / "m.onnx", f"{body} {HEAD}", f"{batch}, 3, 19, 19")
    model, expected = classifiers.load(path), reference(path, PHOTOS.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(model.batch_logits(PHOTOS), expected)
    np.testing.assert_allclose(jax.jit(model.in_jax)(PHOTOS), expected, atol=1e-4)


@pytest.mark.parametrize("side", [5, 9])  # Winograd's form is prepared, and suits only the second.
def test_wide_kernels_are_prepared_once_and_maps_are_not_transposed(tmp_path, side):
    shapes = {"k": (64, 3, 3, 3), "v": (64, 64, 3, 3), "b": (64,), "s": (64, 1, 1), "w": (5, 64)}
    weights = {n: RNG.normal(0, 0.05, shape).astype(np.float32) for n, shape in shapes.items()}
    body = f"""a = Conv(x, k, b) r = Tanh(a) d = Conv <pads = [1, 1, 1, 1]> (r, v, b) m = Mul(s, d)
        e = Add(m, r) h = Conv <strides = [2, 2]> (e, v) {HEAD}"""
    shape = f"N, 3, {side + 2}, {side + 2}"
    path = save(tmp_path / "m.onnx", body, shape, weights=weights | {"c": WEIGHTS["c"]})
    model, images = classifiers.load(path), PHOTOS[:2, : side + 2, : side + 2]

    def first_logits(images):
        return reference(path, images.transpose(0, 3, 1, 2))[:, 0].sum()

    slope = jax.jit(jax.value_and_grad(lambda x, f: f(x)[:, 0].sum()))
    value, gradient = slope(images, model.in_jax)
    step = 0.01 * np.sign(gradient)
    rise = (first_logits(images + step) - first_logits(images - step)) / 2
    assert value == pytest.approx(first_logits(images), abs=1e-4)
    assert np.sum(gradient * step) == pytest.approx(rise, rel=0.01)
    if jax.default_backend() == "cpu":
        assert (36, 64, 64) in [leaf.shape for leaf in jax.tree.leaves(model.in_jax)]
        assert f"[2,64,{side},{side}]" not in slope.lower(images, model.in_jax).compile().as_text()


@pytest.mark.parametrize(
    ("integers", "stop", "asked"),
    [(False, "last_step", False), (False, "first_success", True), (True, "last_step", True)],
)
def test_only_an_attack_that_decides_nothing_skips_a_float_models_runtime(
    tmp_path, monkeypatch, integers, stop, asked
):
    model, calls = classifiers.load(quantised(tmp_path, "QOperator")[integers]), []
    labels, call = model.batch_logits(PHOTOS).argmax(axis=1), model.deployed.runtime.call
    monkeypatch.setattr(model.deployed.runtime, "call", lambda x: calls.append(x) or call(x))
    pgd = attacks.pgd(model.model, 8 / 255, 3, stop=stop)
    sent = np.asarray(attacks.run(pgd, jax.random.key(0), PHOTOS, labels).images)
    assert bool(calls) == asked
    before, after = (
        jax.nn.log_softmax(model.batch_logits(x))[np.arange(len(labels)), labels]
        for x in (PHOTOS, sent)
    )
    assert after.mean() < before.mean()


def test_a_channels_last_model_loses_its_softmax_and_has_a_true_gradient(tmp_path):
    body = """t = Transpose <perm = [0, 3, 1, 2]> (x) a = Conv(t, k, b) h = Tanh(a)
    p = ReduceMean <axes = [2, 3], keepdims = 0> (h) z = MatMul(p, m) y = Softmax(z)"""
    path = save(tmp_path / "m.onnx", body, "1, 19, 19, 3", opset=12)
    model = classifiers.load(path).model
    np.testing.assert_allclose(jax.nn.softmax(model(PHOTOS)), reference(path, PHOTOS), atol=1e-5)
    gradient = jax.grad(lambda x: jax.nn.softmax(model(x))[:, 0].sum())(PHOTOS)
    direction = np.sign(gradient)
    up, down = (reference(path, PHOTOS + step * direction)[:, 0].sum() for step in (1e-3, -1e-3))
    assert np.sum(gradient * direction) == pytest.approx((up - down) / 2e-3, rel=0.01)
    attacked = attacks.run(attacks.pgd(model, 0.1, 3), jax.random.key(0), PHOTOS, np.zeros(3, int))
    assert (
        reference(path, np.asarray(attacked.images))[:, 0] < reference(path, PHOTOS)[:, 0]
    ).all()


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = ({"x": each[None]} for each in PHOTOS.transpose(0, 3, 1, 2))

    def get_next(self):
        return next(self.batches, None)


def quantised(folder, form):
    """A float network with every operator that has a QLinear form, and its copy in `form`."""
    body = f"""a = Conv <strides = [2, 2]> (x, k, b) r = Relu(a) d = Conv <group = 2> (r, g)
    s = Sigmoid(d) l = LeakyRelu(d) t = Mul(l, s) u = Add(t, r) j = Concat <axis = 2> (u, t)
    h = AveragePool <kernel_shape = [2, 2]> (j) {HEAD.replace("y =", "z =")} y = Softmax(z)"""
    original, path = save(folder / "float.onnx", body, opset=17), folder / "m.onnx"
    unsigned = quantization.QuantType.QUInt8  # Signed weights saturate on some processors.
    if form == "dynamic":
        quantization.quantize_dynamic(original, path, weight_type=unsigned)
    elif form == "fp16":
        onnx.save(float16.convert_float_to_float16(onnx.load(original)), path)
    else:
        options = {"activation_type": unsigned, "weight_type": unsigned}
        options["quant_format"] = quantization.QuantFormat[form]
        quantization.quantize_static(original, path, Calibration(), **options)
    return original, path


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic", "fp16"])
def test_a_quantised_model_answers_as_onnxruntime_and_has_the_float_ones_gradient(tmp_path, form):
    original, path = quantised(tmp_path, form)
    inputs = PHOTOS.transpose(0, 3, 1, 2)
    expected = reference(path, inputs.astype(np.float16 if form == "fp16" else np.float32))
    assert np.abs(expected - reference(original, inputs)).max() > 1e-5

    @jax.jit
    def lead(model, images):
        logits, pull_back = jax.vjp(model, images)
        return logits, pull_back(np.float32([[1, -1, 0, 0, 0]] * 3))[0].ravel()

    model = classifiers.load(path)
    logits, gradient = lead(model.model, PHOTOS)
    np.testing.assert_allclose(jax.nn.softmax(logits).max(1), expected.max(1), atol=1e-6)
    assert gradient_check.distance(model, PHOTOS) < 0.1
    assert np.corrcoef(gradient, lead(classifiers.load(original).model, PHOTOS)[1])[0, 1] > 0.95


def test_saved_images_do_in_onnxruntime_what_attack_reports(tmp_path):
    """The pictures have several shapes, and the files go through the user's whole transform."""
    _, path = quantised(tmp_path, "QOperator")
    (tmp_path / "in").mkdir()
    for n in range(12):
        crop = data.coffee()[30 * n : 30 * n + 40, 40 * n : 40 * n + 41 + n]
        Image.fromarray(crop).save(tmp_path / "in" / f"{n}.png")

    def confidences(folder):
        def transformed(image):  # torchvision's Resize(21) and CenterCrop(19).
            width = 21 * image.width // image.height
            left = round((width - 19) / 2)
            resized = image.resize((width, 21), Image.Resampling.BICUBIC)
            return np.float32(resized.crop((left, 1, left + 19, 20))).transpose(2, 0, 1) / 255

        return reference(path, [transformed(Image.open(x)) for x in folder.iterdir()]).max(1)

    threshold = float(np.quantile(confidences(tmp_path / "in"), 0.25)) + 1e-3
    flags = {"gate": "max_softmax", "threshold": threshold, "attack": "pgd_plain"}
    flags |= {"interpolation": "bicubic", "crop_fraction": 0.9, "out": tmp_path / "out"}
    row, unsaved = attack.run(attack.Config(model=path, images=tmp_path / "in", **flags)).rows
    assert row["clean_offload"] == np.mean(confidences(tmp_path / "in") < threshold)
    assert row["attacked_offload"] == np.mean(confidences(tmp_path / "out/images") < threshold)
    assert min(row["attacked_offload"], unsaved["attacked_offload"]) > row["clean_offload"]


def test_measure_times_onnxruntime_and_energy_prices_the_graph(tmp_path, monkeypatch):
    path, batches = save(tmp_path / "m.onnx", f"h = Conv(x, k) {HEAD}", "N, 3, 19, 11"), []
    run = onnxruntime.InferenceSession.run

    def counted(self, outputs, fed):
        batches.append(len(fed["x"]))
        return run(self, outputs, fed)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", counted)
    rows = measure.run(measure.Config(model=str(path), batch_sizes="4", samples=20)).rows
    assert rows[1]["runtime"].startswith("onnxruntime") and batches[-20:] == [4] * 20
    (priced,) = energy.run(energy.Config(model=str(path))).rows
    assert priced["macs"] == 17 * 9 * 8 * 27 + 5 * 8


def test_external_data_may_lie_behind_links_but_not_outside_its_folder(tmp_path):
    plain = save(tmp_path / "m.onnx", f"h = Conv(x, k) {HEAD}")
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    for folder in (blobs, snapshot):
        folder.mkdir()
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load(plain), blobs / "m.onnx", **options)
    for name, digest in (("m.onnx", "a1"), ("w.bin", "b2")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / digest))
    linked, expected = classifiers.load(snapshot / "m.onnx"), classifiers.load(plain)
    np.testing.assert_allclose(linked.in_jax(PHOTOS), expected.batch_logits(PHOTOS), atol=1e-5)
    model = onnx.load(snapshot / "m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../blobs/b2"
    (snapshot / "n.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside its own folder"):
        classifiers.load(snapshot / "n.onnx")


def test_what_cannot_be_run_is_named(tmp_path):
    path = tmp_path / "m.onnx"
    for body, shape, cause in [
        (f"a = Conv(x, k) h = Atan(a) {HEAD}", "N, 3, 19, 19", "unsupported operators: Atan"),
        (f"h = Conv(x, k) {HEAD}", "N, 4, 19, 19", "not grey or colour images"),
        (f"h = Conv(x, k) {HEAD}", "N, 3, H, W", "--image_size"),
        (f"h = Conv(x, g) {HEAD}", "N, 3, 19, 19", "onnxruntime cannot"),
    ]:
        with pytest.raises(ValueError, match=cause):
            classifiers.load(save(path, body, shape)).in_jax(PHOTOS)
    path.write_bytes(b"not a model")
    with pytest.raises(ValueError, match="cannot read the ONNX model"):
        classifiers.load(path)
