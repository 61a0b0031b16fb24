"""One of our mappings, pinned in ZigZag's cost model."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from zigzag.cost_model.cost_model import CostModelEvaluation
from zigzag.datatypes import LayerDim, LayerOperand
from zigzag.mapping.data_movement import DataMoveAttr
from zigzag.mapping.spatial_mapping_internal import SpatialMappingInternal
from zigzag.mapping.temporal_mapping import TemporalMapping, TemporalMappingType
from zigzag.parser.accelerator_factory import AcceleratorFactory
from zigzag.parser.accelerator_validator import AcceleratorValidator
from zigzag.parser.workload_factory import LayerNodeFactory

import hwmodel

_LOOPS = hwmodel.Tile("G", "K", "C", "OY", "OX", "FY")
_OPERANDS = {"W": "I2", "I": "I1", "O": "O"}  # A layer's, and the memories' names for them.
_ROOMY_BITS = 2**32  # The mapping says what each level holds, so sizes play no part.


def divides(layer: hwmodel.Convolution, mapping: hwmodel.Mapping) -> bool:
    """ZigZag's loops must multiply out to the layer's."""
    sizes = zip(hwmodel.loops(layer), mapping.each, mapping.spread, strict=True)
    return all(int(whole) % int(each * spread) == 0 for whole, each, spread in sizes)


def pinned(
    layer: hwmodel.Convolution,
    mapping: hwmodel.Mapping,
    bits: int,
    from_dram: str,
    spilled: bool = False,
) -> Callable[[], CostModelEvaluation]:
    """Sets everything up, and returns the evaluation alone.

    The operands in `from_dram`, of W, I and O, have DRAM above their cache. If they are `spilled`,
    the cache holds one step of them. ZigZag itself finds what stays in the elements.
    """
    layer = layer.completed()
    each, spread, whole = (np.array(t, int) for t in (*mapping[:2], hwmodel.loops(layer)))
    node = _node(layer, whole, bits)
    inner = [(LayerDim("FX"), int(np.asarray(layer.kernel_width))), *_loops(each)]
    pixels = ("OX", "OY")
    order = ("C", *pixels, "K", "G") if mapping.outputs_stay else (*pixels, "C", "K", "G")
    outer = sorted(_loops(whole // (each * spread)), key=lambda loop: order.index(loop[0].name))
    temporal: dict[LayerOperand, Any] = {}
    spatial: dict[LayerOperand, Any] = {}
    for name in _OPERANDS:
        above = [outer] if name not in from_dram else [[], outer] if spilled else [outer, []]
        temporal[LayerOperand(name)] = [inner, *above]
        spatial[LayerOperand(name)] = [[], _loops(spread), *([] for _ in above)]
    unrolled = SpatialMappingInternal(spatial, node)
    return functools.partial(
        CostModelEvaluation,
        accelerator=_accelerator(int(spread.prod()), bits, from_dram),
        layer=node,
        spatial_mapping=unrolled,
        spatial_mapping_int=unrolled,
        temporal_mapping=TemporalMapping(temporal, node, TemporalMappingType.UNEVEN),
        access_same_data_considered_as_no_access=False,  # The paper's elements have no latches.
    )


def values_moved(evaluation: CostModelEvaluation) -> dict[str, int]:
    """At each level, by ZigZag's analysis of the loop nest."""
    moves = evaluation.mapping.unit_mem_data_movement.values()
    counted = DataMoveAttr.DATA_ELEM_MOVE_COUNT
    return _by_memory([level.get_attribute(counted) for level in levels] for levels in moves)


def accesses_priced(evaluation: CostModelEvaluation) -> dict[str, int]:
    """At each level, from the periodic transfers by which ZigZag finds its energy."""
    return _by_memory(evaluation.memory_word_access.values())


def _by_memory(operands: Iterable[list[Any]]) -> dict[str, int]:
    found = dict.fromkeys(hwmodel.MEMORIES, 0)
    for levels in operands:
        for memory, directions in zip(hwmodel.MEMORIES, levels, strict=False):
            found[memory] += sum(directions.data.values())
    return found


def _loops(sizes: np.ndarray) -> list[tuple[LayerDim, int]]:
    return [(LayerDim(name), int(n)) for name, n in zip(_LOOPS, sizes, strict=True) if n > 1]


def _node(layer: Any, whole: np.ndarray, bits: int) -> Any:
    """The input is taken to be square."""
    side = round(layer.input_pixels**0.5)
    description = {
        "id": 0,
        "name": "layer",
        "operator_type": "Conv",
        "equation": "O[g][k][oy][ox]+=W[g][k][c][fy][fx]*I[g][c][iy][ix]",
        "dimension_relations": [f"i{axis}={layer.stride}*o{axis}+1*f{axis}" for axis in "xy"],
        "loop_dims": [*_LOOPS, "FX"],
        "loop_sizes": [*whole.tolist(), layer.kernel_width],
        "operand_precision": dict.fromkeys([*_OPERANDS, "O_final"], bits),
        "operand_source": {"W": 0, "I": 0},
        "pr_loop_dims": ["IX", "IY"],
        "pr_loop_sizes": [side, side],
    }
    links = {"name": "layer", "spatial_mapping": None, "memory_operand_links": _OPERANDS}
    return LayerNodeFactory(description, [links]).create()


@functools.cache
def _accelerator(elements: int, bits: int, from_dram: str) -> Any:
    memories = {
        f"{memory}_{name}": _memory(operand, bits, shared=memory != "scratchpad")
        for memory in hwmodel.MEMORIES
        for name, operand in _OPERANDS.items()
        if memory != "dram" or name in from_dram
    }
    array = {"unit_energy": 1.0, "unit_area": 1.0, "dimensions": ["D1"], "sizes": [elements]}
    description = {"name": "offgate", "memories": memories, "operational_array": array}
    return AcceleratorFactory(AcceleratorValidator(description).normalized_data).create()


def _memory(operand: str, bits: int, shared: bool) -> dict[str, Any]:
    """A port for each direction, which spares ZigZag the slow merging of shared ports."""
    directions = ("tl", "fh", "th", "fl")[: 4 if operand == "O" else 2]  # To or from, low or high.
    ports = [
        {
            "name": f"rw_port_{number}",
            "type": "read_write",
            "bandwidth_min": bits,
            "bandwidth_max": bits,
            "allocation": [f"{operand}, {direction}"],
        }
        for number, direction in enumerate(directions, start=1)
    ]
    return dict.fromkeys(("r_cost", "w_cost", "area"), 1.0) | {
        "size": _ROOMY_BITS,
        "latency": 1,
        "operands": [operand],
        "ports": ports,
        "served_dimensions": ["D1"] if shared else [],
    }
