"""Keeps the maps between an ONNX model's convolutions with their channels last.

A convolution transposes its input and its output. XLA cancels two transposes that meet, but copies
the whole map for each if an activation or a sum lies between them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from experiments.classifiers.graphs.graph import Node

_WINDOWED = {"Conv", "MaxPool"}
_BY_VALUE = {"Add", "Sub", "Mul", "Div", "Clip", "Erf", "Gelu", "HardSigmoid", "HardSwish"}
_BY_VALUE |= {"Identity", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Swish", "Tanh"}
_BY_VALUE_WITH_ONE_SCALE = {"QuantizeLinear", "DequantizeLinear"}


def with_channels_last(nodes: Sequence[Node], constants: Mapping[str, np.ndarray]) -> list[Node]:
    """`nodes`, where those that treat each value of a map apart transpose it before and after."""
    maps, laid_out = set[str](), []
    for node in nodes:
        by_value = node.operator in _BY_VALUE or (
            node.operator in _BY_VALUE_WITH_ONE_SCALE
            and np.size(constants.get(node.inputs[1], ())) == 1
        )
        if node.function and by_value and maps.intersection(node.inputs):
            node = node._replace(function=functools.partial(_transposed, node.function))
            maps.update(node.outputs)
        elif node.operator in _WINDOWED:
            maps.update(node.outputs)
        laid_out.append(node)
    return laid_out


def _transposed(function: Callable, *arguments: Any) -> Any:
    if max(map(np.ndim, arguments)) != 4:
        return function(*arguments)

    def moved(x: Any) -> Any:
        if np.size(x) == 1 and np.ndim(x) < 4:
            return x
        return x.reshape((1,) * (4 - x.ndim) + x.shape).transpose(0, 2, 3, 1)

    return jnp.transpose(function(*map(moved, arguments)), (0, 3, 1, 2))
