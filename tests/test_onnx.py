import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser
from PIL import Image
from skimage import data

import attacks
from experiments import classifiers, datasets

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
def test_logits_are_onnxruntimes(tmp_path, body, batch):
    path = save(tmp_path / "m.onnx", f"{body} {HEAD}", f"{batch}, 3, 19, 19")
    ours = classifiers.load(path).batch_logits(PHOTOS)
    np.testing.assert_allclose(ours, reference(path, PHOTOS.transpose(0, 3, 1, 2)), atol=1e-4)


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


def test_what_cannot_be_run_is_named(tmp_path):
    path = tmp_path / "m.onnx"
    for body, shape, cause in [
        (
            f"a = Conv(x, k) h = LRN <size = 3> (a) {HEAD}",
            "N, 3, 19, 19",
            "unsupported operators: LRN",
        ),
        (f"h = Conv(x, k) {HEAD}", "N, 1, 19, 19", "not square RGB"),
        (f"h = Conv(x, k) {HEAD}", "N, 3, H, W", "--image_size"),
        (
            f"a = Conv(x, k) h = MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (a) {HEAD}",
            "N, 3, 19, 19",
            "MaxPool: with dilations",
        ),
    ]:
        with pytest.raises(ValueError, match=cause):
            classifiers.load(save(path, body, shape)).batch_logits(PHOTOS)
    path.write_bytes(b"not a model")
    with pytest.raises(ValueError, match="cannot read the ONNX model"):
        classifiers.load(path)
