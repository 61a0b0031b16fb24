"""The workload of any JAX function, read from its jaxpr without running it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from hwmodel.workload import Convolution

_Reader = Callable[[core.JaxprEqn, bool], list[Convolution]]


def trace(function: Callable[[Any], Any], images: Any) -> list[Convolution]:
    """Lists the convolutions and matrix products that `function` applies to `images`, in order.

    The function is traced, and not run. Pooling, activations and other arithmetic are left out.

    Args:
      function: any JAX function of one argument, such as a model.
      images: an array or a `jax.ShapeDtypeStruct`, usually of one image. A convolution over a batch
        is listed once for each image.

    Raises:
      ValueError: for a layer inside a `while` or `cond`, or a convolution that is not 2-D, is
        dilated or has unequal strides.
    """
    jaxpr = jax.make_jaxpr(function)(images).jaxpr
    needed, _ = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)
    return _layers(needed, [True] * len(needed.invars))


def _layers(jaxpr: core.Jaxpr, from_images: Sequence[bool]) -> list[Convolution]:
    """The layers of `jaxpr` that depend on the arguments that `from_images` marks.

    Work on weights alone is done once and not for each image, so it is left out.
    """
    activations = {v for v, marked in zip(jaxpr.invars, from_images, strict=True) if marked}
    layers = []
    for equation in jaxpr.eqns:
        marks = [isinstance(v, core.Var) and v in activations for v in equation.invars]
        if any(marks):
            activations.update(equation.outvars)
            read = _READERS.get(equation.primitive.name)
            layers += read(equation, marks[0]) if read else _inner_layers(equation, marks)
    return layers


def _inner_layers(equation: core.JaxprEqn, marks: list[bool]) -> list[Convolution]:
    name, layers = equation.primitive.name, []
    for inner in core.jaxprs_in_params(equation.params):
        lines_up = name not in ("while", "cond") and len(inner.invars) == len(marks)
        known = marks if lines_up else [True] * len(inner.invars)
        carried = _carried(equation, inner) if name == "scan" else ()
        layers += _layers(inner, [mark or n in carried for n, mark in enumerate(known)])
    if layers and name in ("while", "cond"):
        raise ValueError(f"cannot price layers inside a {name}: the data decide how often they run")
    return layers * equation.params["length"] if name == "scan" else layers


def _carried(scan: core.JaxprEqn, body: core.Jaxpr) -> range:
    """The positions of a scan's carry among its arguments, which may come to depend on the images.

    They lie between the constants and the slices, and are found by shape, since JAX's versions
    describe them differently.
    """

    def unsliced(outer: Sequence, inner: Sequence) -> int:
        return sum(_shape(a) == _shape(b) for a, b in zip(outer, inner, strict=True))

    end = unsliced(scan.invars, body.invars)
    return range(end - unsliced(scan.outvars, body.outvars), end)


def _convolution(equation: core.JaxprEqn, _: bool) -> list[Convolution]:
    settings = equation.params
    operands = (*equation.invars, *equation.outvars)
    (batch, channels, *inputs), (filters, _, *kernel), (_, _, *outputs) = (
        [_shape(operand)[axis] for axis in axes]
        for operand, axes in zip(operands, settings["dimension_numbers"], strict=True)
    )
    strides = set(settings["window_strides"])
    dilated = {*settings["lhs_dilation"], *settings["rhs_dilation"]} != {1}
    if len(kernel) != 2 or len(strides) != 1 or dilated or settings["batch_group_count"] != 1:
        raise ValueError("can price only 2-D convolutions with one stride and no dilation")
    layer = Convolution(
        outputs[0],
        outputs[1],
        channels,
        filters,
        kernel[0],
        stride=strides.pop(),
        groups=settings["feature_group_count"],
        kernel_width=kernel[1],
        input_pixels=math.prod(inputs),
    )
    return [layer] * batch


def _product(equation: core.JaxprEqn, activations_first: bool) -> list[Convolution]:
    """A matrix product as a 1x1 convolution over the rows of the activations."""
    (summed, _), (batched, _) = equation.params["dimension_numbers"]
    left, right = map(_shape, equation.invars)
    channels, groups = (math.prod(left[axis] for axis in axes) for axes in (summed, batched))
    free = [math.prod(shape) // (channels * groups) for shape in (left, right)]
    rows, filters = free if activations_first else free[::-1]
    return [Convolution(rows, 1, channels * groups, filters * groups, 1, groups=groups)]


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


_READERS: dict[str, _Reader] = {"conv_general_dilated": _convolution, "dot_general": _product}
