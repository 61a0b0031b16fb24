"""A grid of designs: read from a flag, priced at once, and reduced to its Pareto fronts."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import hwmodel
from experiments.common.checks import check_range, check_size, parse_numbers
from experiments.hardware.files import Measured
from experiments.hardware.pricing import LARGEST_IMAGE, Accelerator, HardwareConfig, dataflow_named

MOST_DESIGNS = 5_000_000
Axes = dict[str, Any]  # Each name's values.
Designs = dict[str, np.ndarray]  # Columns.
_NAMED = ("detector", "dataflow")  # Each choice is its own computation. The rest broadcast.
_EXAMPLE = "'bits=4,8,16 processing_elements=8:256:8 dataflow=all'"


def parse_grid(text: str, base: Accelerator) -> Axes:
    """Each axis of --grid, from `name=a,b,c` or `name=first:last:step` between spaces."""
    fields = [name for name in base.platform._fields if name not in hwmodel.LISTS]
    known = (*_NAMED, "bits", "image_size", *fields)
    axes: Axes = {}
    for part in text.replace(";", " ").split() or [text]:
        name, _, values = part.partition("=")
        if not values or name in axes:
            raise ValueError(f"--grid must look like {_EXAMPLE}, each name once, but has {part!r}")
        if name not in known:
            raise ValueError(f"--grid cannot vary {name!r}; choose from {', '.join(known)}")
        axes[name] = _names(name, values) if name in _NAMED else _numbers(name, values)
    check_size(math.prod(map(len, axes.values())), MOST_DESIGNS)
    for size in axes.get("image_size", ()):
        check_range("--grid's image_size", size, 1, LARGEST_IMAGE)
    return axes


def explore(
    axes: Axes,
    config: HardwareConfig,
    base: Accelerator,
    exit_fractions: np.ndarray | None,
    measured: Mapping[tuple[str, int], Measured],
) -> Designs:
    """Every design with its energy and latency. What `axes` leaves out is as in `base`."""
    numeric = {name: values for name, values in axes.items() if name not in _NAMED}
    mesh = dict(zip(numeric, np.ix_(*numeric.values()), strict=True))
    sizes = {name: values for name, values in mesh.items() if name in base.platform._fields}
    blocks = []
    names = axes.get("detector", [None if base.model else str(base.detector)])
    for name, dataflow in itertools.product(names, axes.get("dataflow", [base.dataflow])):
        own = base
        if "detector" in axes or "image_size" in axes:
            own = Accelerator.of(dataclasses.replace(config, detector=name), base.image_size)
        widths = np.asarray(mesh.get("bits", own.bits))
        image_size = mesh.get("image_size", base.image_size)
        layers = own.layers if own.model else own.layers_at(image_size, widths)
        exits, roc_auc = _measurements(name, widths, len(layers), exit_fractions, measured)
        block: Axes = {"detector": np.array(name, object), "dataflow": np.array(dataflow, object)}
        block |= {"bits": widths, **mesh, "roc_auc": roc_auc}
        block |= _figures(layers, widths, base.platform._replace(**sizes), dataflow, exits)
        blocks.append(dict(zip(block, np.broadcast_arrays(*block.values()), strict=True)))
    return {key: np.concatenate([block[key].ravel() for block in blocks]) for key in blocks[0]}


def fronts(designs: Designs) -> dict[str, np.ndarray]:
    """Marks the Pareto front of energy against latency and, if any design has one, quality."""
    others = {"latency": designs["latency_ms"], "quality": -designs["roc_auc"]}
    with jax.enable_x64():
        return {
            kind: np.asarray(hwmodel.pareto_front(designs["energy_pj"], other))
            for kind, other in others.items()
            if not np.isnan(other).all()
        }


def _figures(
    layers: Sequence[hwmodel.Convolution],
    bits: np.ndarray,
    platform: hwmodel.Platform | hwmodel.Board,
    dataflow: str,
    exits: np.ndarray,
) -> dict[str, Any]:
    macs = np.asarray(sum(layer.macs for layer in layers), int)
    with jax.enable_x64():
        cost = hwmodel.cost(layers, bits, platform, dataflow_named("--grid's dataflow", dataflow))
        mac_pj = (
            np.nan
            if isinstance(platform, hwmodel.Board)
            else hwmodel.price_at(platform.mac_pj, bits)
        )
        return {
            "energy_pj": hwmodel.with_early_exit(cost.energy_pj, exits),
            "latency_ms": hwmodel.with_early_exit(cost.latency_ms, exits),
            "macs": macs,
            "mac_energy_pj": macs * mac_pj,
            "detection_energy_pj": cost.energy_pj.sum(-1),
        }


def _measurements(
    detector: str,
    bits: np.ndarray,
    depth: int,
    exit_fractions: np.ndarray | None,
    measured: Mapping[tuple[str, int], Measured],
) -> tuple[np.ndarray, np.ndarray]:
    """For each of `bits`, the exits that were measured, or given, or else none; and the ROC AUC."""
    usual = np.eye(depth)[-1] if exit_fractions is None else exit_fractions
    found = [measured.get((detector, width), Measured(np.nan, ())) for width in bits.flat]
    exits = [np.array(each.exit_fractions or usual) for each in found]
    for shares in exits:
        if len(shares) != depth:
            raise ValueError(f"{len(shares)} exit shares were given, but {detector} has {depth}")
    roc_auc = [each.roc_auc for each in found]
    return np.reshape(exits, (*bits.shape, depth)), np.reshape(roc_auc, bits.shape)


def _names(name: str, text: str) -> list[str]:
    if name == "detector":
        return list(dict.fromkeys(text.split(",")))
    chosen = hwmodel.DATAFLOWS if text == "all" else text.split(",")
    return list(dict.fromkeys(each.replace("-", "_") for each in chosen))


def _numbers(name: str, text: str) -> np.ndarray:
    if (name, text) == ("bits", "all"):
        return np.array(hwmodel.BIT_WIDTHS)
    return np.unique(parse_numbers(f"--grid's {name}", text, MOST_DESIGNS))
