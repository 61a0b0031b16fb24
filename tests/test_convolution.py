import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.classifiers import convolution, layers
from experiments.classifiers.convolution.dense import lax_conv

pytestmark = pytest.mark.usefixtures("quick_compilation")
PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
PADDINGS = st.tuples(*[st.tuples(st.integers(0, 2), st.integers(0, 2))] * 2)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_same_with_gradients(ours, plain, *inputs):
    def everything(function):
        outputs, backward = jax.vjp(function, *inputs)
        return outputs, *backward(normal(*outputs.shape))

    # A GPU's gradients have ten bits of precision.
    tolerance = 1e-4 if jax.default_backend() == "cpu" else 5e-3
    with jax.default_matmul_precision("highest"):
        got, expected = jax.jit(lambda: (everything(ours), everything(plain)))()
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance * np.abs(b).max())


def check_convolution(images, kernel, stride, padding, prepared=None):
    def plain(x, k):
        layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // k.shape[2]
        return jax.lax.conv_general_dilated(x, k, stride, padding, None, None, layout, groups)

    assert_same_with_gradients(
        lambda x, k: convolution.convolve(x, k, stride, padding, prepared=prepared),
        plain,
        images,
        kernel,
    )


@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    PAIRS,
    PADDINGS,
    st.sampled_from([(3, 3, 5), (6, 6, 4), (6, 1, 6), (6, 2, 3)]),
)
def test_every_form_is_xlas_convolution(size, stride, padding, channels):
    check_convolution(normal(2, 7, 10, channels[0]), normal(*size, *channels[1:]), stride, padding)


def test_so_are_winograds_form_and_a_kernel_as_large_as_the_image():
    check_convolution(normal(2, 29, 30, 96), normal(3, 3, 96, 100), (1, 1), ((1, 1), (1, 0)))
    check_convolution(normal(2, 3, 3, 5), normal(3, 3, 5, 4), (1, 1), ((0, 0), (0, 0)))


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (2, 1), (4, 1), (7, 1), (4, 2), (7, 2)])
def test_so_are_prepared_kernels_and_tiny_maps(side, stride):
    kernel, strides = normal(3, 3, 12, 20), (stride, stride)
    prepared = convolution.prepare(side, kernel, strides)
    check_convolution(normal(2, side, side, 12), kernel, strides, ((1, 1), (1, 1)), prepared)


@pytest.mark.parametrize(("shape", "before"), [((2, 2), 2), ((1, 4), 1), ((5, 5), 1)])
def test_a_kernel_prepared_for_a_tiny_map_serves_other_maps_and_paddings(shape, before):
    kernel, padding = normal(3, 3, 12, 20), ((before, 2 - before), (1, 1))
    prepared = convolution.prepare(2, kernel, (1, 1))
    check_convolution(normal(2, *shape, 12), kernel, (1, 1), padding, prepared)


def test_so_are_kernels_with_many_weights():
    kernel, images = normal(3, 3, 256, 520), normal(2, 7, 6, 256)
    prepared = convolution.prepare(7, kernel, (1, 1))
    check_convolution(images, kernel, (1, 1), ((1, 1), (1, 1)), prepared)
    check_convolution(images, kernel, (2, 2), ((1, 1), (0, 1)))


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_so_is_a_first_layer_under_vmap(axes):
    inputs = [
        normal(*[4] * (axis == 0), *shape)
        for axis, shape in zip(axes, [(2, 9, 8, 3), (3, 3, 3, 5)], strict=True)
    ]
    shape = {"stride": (2, 1), "padding": ((1, 1), (0, 1))}
    ours, plain = (
        jax.vmap(functools.partial(each, **shape), axes)
        for each in (convolution.convolve, lax_conv)
    )
    assert_same_with_gradients(ours, plain, *inputs)


@pytest.mark.parametrize("channels", [3, 12])
def test_a_gradient_has_a_gradient_of_its_own(channels):
    kernel, shape = normal(3, 3, channels, 5), {"stride": (1, 1), "padding": ((1, 1), (1, 1))}
    prepared = convolution.prepare(8, kernel, (1, 1)) if channels > 3 else None

    def slope(convolve):
        return jax.grad(lambda x: jnp.tanh(convolve(x, kernel, **shape) / 8).sum())

    ours = slope(functools.partial(convolution.convolve, prepared=prepared))
    assert_same_with_gradients(ours, slope(lax_conv), normal(2, 8, 8, channels))


@settings(max_examples=12)
@given(st.tuples(st.integers(2, 3), st.integers(2, 3)), PAIRS, st.integers(0, 1))
def test_max_pooling_is_xlas(size, stride, reach):
    padding = ((reach, reach),) * 2

    def plain(x):
        return jax.lax.reduce_window(
            x, -jnp.inf, jax.lax.max, (1, *size, 1), (1, *stride, 1), ((0, 0), *padding, (0, 0))
        )

    assert_same_with_gradients(
        lambda x: convolution.max_pool(x, size, stride, padding), plain, normal(2, 7, 8, 3)
    )


@pytest.mark.parametrize(("tensorflow", "expected"), [(False, [3, 9]), (True, [6, 7])])
def test_padding_at_stride_2_is_lopsided_only_in_tensorflows_models(tensorflow, expected):
    conv = layers.Conv(layers.Style(False, 1.0, False, tensorflow), 1, 3, stride=2)
    params = {"kernel": jnp.ones((3, 3, 1, 1)), "bias": jnp.zeros(1)}
    assert (
        conv.apply({"params": params}, jnp.arange(1.0, 5).reshape(1, 1, 4, 1)).ravel().tolist()
        == expected
    )


@pytest.mark.parametrize(("tensorflow", "expected"), [(False, 31.47), (True, 22.36)])
def test_batch_norm_has_its_frameworks_epsilon(tensorflow, expected):
    variables = {
        "params": {"conv": {"kernel": 1.0, "bn": {"scale": 1.0, "bias": 0.0}}},
        "batch_stats": {"conv": {"bn": {"mean": 0.0, "var": 0.001}}},
    }
    folded = layers.fold(variables, layers.Style(False, 1.0, False, tensorflow).epsilon)
    assert folded["conv"]["kernel"] == pytest.approx(expected, abs=0.005)
