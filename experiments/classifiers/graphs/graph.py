"""A list of operators as a JAX function, whichever kind of file it came from."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from experiments.classifiers.graphs.quantisation import dequantise, quantise
from experiments.classifiers.runtimes.interface import Levels, Port

_LARGEST_CONSTANT = 16  # Larger tensors are weights: arguments, and not compiled in.
# By their names in either format, in lower case and without underscores.
_SQUASHING = {"softmax", "sigmoid", "logistic"}
_PASSING = {"identity", "cast", "reshape", "flatten", "squeeze", "unsqueeze", "expanddims"}
_PASSING |= {"quantize", "dequantize", "quantizelinear", "dequantizelinear"}


class Node(NamedTuple):
    """One operator, and the names of its tensors. An omitted input has an empty name."""

    operator: str
    function: Callable[..., Any] | None  # None if offgate lacks it.
    inputs: Sequence[str]
    outputs: Sequence[str]


def needed(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    """The nodes on which `outputs` depend, in order. One that offgate lacks is refused by name."""
    wanted, found = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted.update(filter(None, node.inputs))
            found.append(node)
    if unknown := {node.operator for node in found if node.function is None}:
        raise ValueError(f"unsupported operators: {', '.join(sorted(unknown))}")
    return found[::-1]


class _Values(dict):
    def __missing__(self, name: str) -> None:
        raise ValueError(f"cannot compute {name}: it is a side output of its operator")


def evaluate(nodes: Iterable[Node], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every tensor's value by name. What follows from NumPy arrays alone is a NumPy array."""
    values = _Values(given)
    for node in nodes:
        arguments = [values[name] if name else None for name in node.inputs]
        assert node.function is not None
        with contextlib.ExitStack() as stack:
            # Arithmetic on shapes is worked out now, and in 64 bits: a slice may end at 2**63 - 1.
            if concrete := all(isinstance(each, np.ndarray | None) for each in arguments):
                stack.enter_context(jax.ensure_compile_time_eval())
                stack.enter_context(jax.enable_x64())
            try:
                result = node.function(*arguments)
            except (NotImplementedError, TypeError, ValueError) as error:
                reason = str(error).partition("\n")[0]
                raise ValueError(f"cannot run the operator {node.operator}: {reason}") from None
        outputs = result if isinstance(result, list) else [result]
        values.update(zip(node.outputs, map(constant, outputs) if concrete else outputs))  # noqa: B905
    return values


def constant(value: Any) -> np.ndarray:
    """`value` as a NumPy array. Half precision becomes float32, to keep small gradients."""
    array = np.asarray(value)
    floating = jnp.issubdtype(array.dtype, jnp.floating) and array.itemsize > 1
    return array.astype(np.float32, copy=False) if floating else array


def _before_squashing(nodes: Sequence[Node], output: str) -> str | None:
    """The input of the softmax or sigmoid whose result is `output`, if there is one."""
    for node in reversed(nodes):
        if output in node.outputs:
            operator, output = node.operator.lower().replace("_", ""), node.inputs[0]
            if operator not in _PASSING:
                return output if operator in _SQUASHING else None
    return None


def quantising(levels: Levels, source: str, target: str) -> Node:
    """The node that turns real values into `levels`."""
    return Node("Quantize", _with_levels(quantise, levels), [source], [target])


def dequantising(levels: Levels, source: str, target: str) -> Node:
    """The node that turns `levels` into real values."""
    return Node("Dequantize", _with_levels(dequantise, levels), [source], [target])


def _with_levels(function: Callable, levels: Levels) -> Callable:
    zero = np.array(levels.zero, levels.dtype)
    return functools.partial(function, scale=np.float32(levels.scale), zero=zero)


def imported(
    nodes: Sequence[Node], constants: Mapping[str, Any], port: Port, output: str, unsquashed: bool
) -> tuple[Partial, bool]:
    """`Runtime.differentiable` for a file with these nodes."""
    inner = _before_squashing(nodes, output) if unsquashed else None
    return _Graph(nodes, constants, port, inner or output).backbone(), inner is not None


class _Graph:
    """The function from weights and normalised NHWC images to one tensor, with a row for each."""

    def __init__(
        self, nodes: Sequence[Node], constants: Mapping[str, Any], port: Port, output: str
    ) -> None:
        self.port, self.output, self.nodes = port, output, []
        constants = dict(constants)
        for node in needed(nodes, [output]):
            if all(name in constants for name in filter(None, node.inputs)):
                constants = evaluate([node], constants)  # Such as dequantising a kernel.
            else:
                self.nodes.append(node)
        used = {output}.union(*(node.inputs for node in self.nodes))
        self.constants = {name: value for name, value in constants.items() if name in used}

    def backbone(self) -> Partial:
        """This graph with its weights, which it then no longer holds."""
        weights = {
            name: self.constants.pop(name)
            for name, value in list(self.constants.items())
            if value.dtype in (np.float32, np.int8, np.uint8) and value.size > _LARGEST_CONSTANT
        }
        return Partial(self, jax.device_put(weights))

    def __call__(self, weights: dict[str, Array], images: Array) -> Array:
        # Images go through as the runtime gets them: alone, unless the file fixes a batch size.
        batch, inputs = self.port.batch or 1, self.port.arrange(images)

        def one_batch(inputs: Array) -> Array:
            values = evaluate(self.nodes, {**self.constants, **weights, self.port.name: inputs})
            return jnp.reshape(values[self.output], (batch, -1)).astype(images.dtype)

        if len(inputs) == batch:
            return one_batch(inputs)
        filled = jnp.pad(inputs, [(0, -len(inputs) % batch)] + [(0, 0)] * (inputs.ndim - 1))
        scores = jax.vmap(one_batch)(filled.reshape(-1, batch, *inputs.shape[1:]))
        return scores.reshape(len(filled), -1)[: len(images)]
