"""ONNX's own node tests, for every operator that offgate claims."""

import re
import warnings

import jax
import numpy as np
import onnx
import pytest

from experiments.classifiers.graphs import graph, onnx_import
from experiments.classifiers.graphs.onnx_operators import OPERATORS

# What no classifier needs, and is refused by name.
REFUSED = (
    "training mode|to floats of 8 bits|to (float[468]|u?int[24]|object)|a side output|disagree"
)
# Float inputs, by place, that set a shape or a mode. In a classifier they are constants.
FIXED = {"Resize": 1, "Range": 0, "Dropout": 1}


def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in collect_testcases():
            nodes, inputs = case.model.graph.node, case.model.graph.input
            on_tensors = all(each.type.HasField("tensor_type") for each in inputs)
            if len(nodes) == 1 and nodes[0].op_type in {*OPERATORS, "Constant"} and on_tensors:
                yield case


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def run(case, inputs):
    """Float inputs are traced, as an image is."""
    nodes, constants = onnx_import.translate(case.model)
    declared, operator = case.model.graph, case.model.graph.node[0].op_type
    given = {each.name: graph.constant(x) for each, x in zip(declared.input, inputs, strict=True)}
    traced = dict(list(given.items())[: FIXED.get(operator)])
    traced = {name: x for name, x in traced.items() if x.dtype == np.float32}
    names = [each.name for each in declared.output]

    def outputs(traced):
        values = graph.evaluate(graph.needed(nodes, names), constants | given | traced)
        return [values[name] for name in names]

    return jax.jit(outputs)(traced) if traced else outputs({})


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_each_is_right_or_refused_by_name():
    right, refused, wrong = [], [], {}
    for case in cases():
        (inputs, expected), operator = case.data_sets[0], case.model.graph.node[0].op_type
        inputs, expected = ([np.asarray(array(x)) for x in each] for each in (inputs, expected))
        if any(each.dtype.kind in "OU" for each in inputs):
            continue
        try:
            for ours, theirs in zip(run(case, inputs), expected, strict=True):
                assert ours.shape == theirs.shape
                rtol, atol = max(case.rtol, 2**-7 * (theirs.dtype.name == "bfloat16")), 1e-5
                rtol, atol = (5e-3, 2e-3) if theirs.dtype == np.float16 else (rtol, atol)
                ours, theirs = (np.asarray(each).astype(float) for each in (ours, theirs))
                np.testing.assert_allclose(ours, theirs, rtol, atol)
            right.append(operator)
        except Exception as error:
            if isinstance(error, ValueError) and re.search(REFUSED, str(error)):
                refused.append(case.name)
            else:
                wrong[case.name] = repr(error)[:300]
    print(f"{len(right)} right, and {len(refused)} refused: {' '.join(refused)}")
    assert not wrong, "\n".join(map(str, wrong.items()))
    assert set(right) >= set(OPERATORS)
