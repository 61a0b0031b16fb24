"""Price a detector or a classifier, the system around it, or a whole grid of designs.

Examples: offgate energy --detector=d1 --bits=8 --image_size=32
          offgate energy --grid='bits=all dataflow=all processing_elements=8:256:8'
"""

import dataclasses
from pathlib import Path

import numpy as np

import hwmodel
from experiments import command
from experiments.common.flags import flag
from experiments.common.rows import Row, row
from experiments.hardware import designs, energy_page, workloads
from experiments.hardware.energy_page import Panel
from experiments.hardware.files import Measured, exit_shares, read_quality
from experiments.hardware.pricing import LARGEST_IMAGE, Accelerator, HardwareConfig
from experiments.reports import pages
from experiments.storage.results import Result, columns_to_csv, to_csv

_MOST_DESIGNS_LISTED = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(HardwareConfig, command.Config):
    """Flags of offgate energy."""

    model: str | None = flag(None, path=True)
    """A classifier to price instead: an architecture, a shipped name, timm/NAME or a path."""
    image_size: int | None = flag(None, 1, LARGEST_IMAGE, traced=True)
    """Side of the image, in pixels. By default a trained model's own, or 32."""
    natural_exits: str | None = flag(None, is_list=True)
    """Shares of natural images that leave at each layer, such as 0.67,0.05,0.28."""
    adversarial_exits: str | None = flag(None, is_list=True)
    """The same for adversarial images."""
    natural_pass_rate: float | None = flag(None, 0, 1, traced=True)
    """Share of natural images that are sent on. With the next flag, adds the system's energy."""
    adversarial_pass_rate: float | None = flag(None, 0, 1, traced=True)
    """The same for adversarial images."""
    adversarial_share: float = flag(0.5, 0, 1, traced=True)
    """Share of the traffic that is adversarial."""
    battery_wh: float = flag(10.0, 0, traced=True)
    """Capacity of the device's battery."""
    frames_per_s: float = flag(30.0, 0, traced=True)
    """Rate at which it takes images, for the battery's life."""
    dram_pj: float | None = flag(None, 0, traced=True)
    """Replaces the platform's price for a word of DRAM."""
    cache_pj: float | None = flag(None, 0, traced=True)
    """The same for its caches."""
    scratchpad_pj: float | None = flag(None, 0, traced=True)
    """The same for its scratchpads."""
    transmit_mj: float | None = flag(None, 0, traced=True)
    """The same for sending a 32x32 image."""
    processing_elements: int | None = flag(None, 1, traced=True)
    """Replaces the platform's number of them."""
    grid: str | None = flag(None, path=True, plugin=True, is_list=True)
    """Designs to explore, such as 'detector=d1,lite bits=all processing_elements=8:256:8'."""
    quality: Path | None = None
    """For a grid: a CSV file with the columns detector, bits and roc_auc, as you measured them."""


@command.command
def run(config: Config) -> Result:
    """Prices one design as one row or, with --grid, gives a row for each on a Pareto front."""
    placed = _place(config)
    accelerator = dataclasses.replace(placed, platform=_with_flags(placed.platform, config))
    result, panels = (_one_design if config.grid is None else _many_designs)(config, accelerator)
    result.summary[:0] = [line for panel in panels for line in (panel.lead, panel.table)]
    if config.out is not None:  # Plots take longer than all the rest.
        result.files["report.html"] = pages.render(
            "experiments.hardware", "energy.html", config=config, panels=panels
        )
    return result


def _place(config: Config) -> Accelerator:
    if config.quality is not None and config.grid is None:
        raise ValueError("--quality is plotted over a --grid, such as 'detector=d1,lite bits=all'")
    if config.model is None:
        return Accelerator.of(config, config.image_size)
    if config.detector != Config.detector:
        raise ValueError("name a --detector or a --model, but not both")
    layers, image_size = workloads.of_classifier(str(config.model), config.image_size)
    accelerator = Accelerator.of(config, image_size)
    return dataclasses.replace(accelerator, model=str(config.model), model_layers=layers)


def _with_flags(
    platform: hwmodel.Platform | hwmodel.Board, config: Config
) -> hwmodel.Platform | hwmodel.Board:
    given = {
        n: x for n, x in vars(config).items() if n in hwmodel.Platform._fields and x is not None
    }
    for name in given.keys() - platform._fields:
        raise ValueError(
            f"--{name} is for a modelled accelerator, and {config.platform} is a board"
        )
    return platform._replace(**given)


def _one_design(config: Config, accelerator: Accelerator) -> tuple[Result, list[Panel]]:
    figures = accelerator.detection_row()
    layers = [
        row(
            {"layer": n + 1},
            layer.completed()._asdict(),
            {key: values[n] for key, values in accelerator.by_layer.items()},
        )
        for n, layer in enumerate(accelerator.layers)
    ]
    panels = [energy_page.breakdown(str(config.model or config.detector), layers, figures)]
    source, flows = _flows(config, accelerator)
    if flows:
        traffic = (flows[0], flows[1], config.adversarial_share)
        systems = {name: accelerator.system(*traffic, name) for name in hwmodel.PLACEMENTS}
        limits = accelerator.limits(*traffic)
        figures |= accelerator.system_row(*traffic) | limits._asdict()
        figures |= _placements_row(config, accelerator, systems)
        figures["rates_from"] = source
        aware_pass_rate = accelerator.tested.aware_pass_rate if accelerator.tested else None
        figures["aware_pass_rate"] = aware_pass_rate
        panels.append(energy_page.placements(systems, figures))
        panels.append(energy_page.limits(limits, config.frames_per_s, aware_pass_rate))
    return Result([figures], [], {"layers.csv": to_csv(layers)}), panels


def _placements_row(
    config: Config, accelerator: Accelerator, systems: dict[str, hwmodel.SystemEnergy]
) -> Row:
    figures: Row = {"battery_wh": config.battery_wh, "frames_per_s": config.frames_per_s}
    for name, system in systems.items():
        figures[f"total_{name}_pj"] = system.total_pj
        figures[f"battery_hours_{name}"] = hwmodel.battery_hours(
            accelerator.platform, system.device_pj, config.frames_per_s, config.battery_wh
        )
    return row(figures)


def _many_designs(config: Config, base: Accelerator) -> tuple[Result, list[Panel]]:
    axes = designs.parse_grid(str(config.grid), base)
    if config.model is not None and (config.quality or axes.keys() & {"detector", "image_size"}):
        raise ValueError("a grid for a --model has no detector, image_size or --quality")
    names = axes.get("detector", [str(config.detector)])
    measured = _stored_quality(config, names)
    given, notes = ({}, []) if config.quality is None else read_quality(Path(config.quality), names)
    exits = _mixed_exits(config, len(base.layers))
    grid = designs.explore(axes, config, base, exits, measured | given)
    tried = zip(grid["detector"], grid["bits"].tolist(), strict=True) if given else ()
    if spare := given.keys() - tried:
        if len(spare) == len(given):
            raise ValueError(f"{config.quality} has no line for any detector and width of the grid")
        notes.append(f"{len(spare):,} rows of --quality are for designs outside the grid.")
    fronts = designs.fronts(grid)
    grid |= {f"on_{kind}_front": marks for kind, marks in fronts.items()}
    if "quality" not in fronts:
        del grid["roc_auc"]
    best = np.flatnonzero(np.any(list(fronts.values()), axis=0))
    rows = [
        row(base.design_row(), {key: values[n] for key, values in grid.items()})
        for n in best[np.argsort(grid["energy_pj"][best], kind="stable")]
    ]
    files = {}
    if len(grid["energy_pj"]) <= _MOST_DESIGNS_LISTED:
        files["designs.csv"] = columns_to_csv(
            **{key: values.tolist() for key, values in grid.items()}
        )
    return Result(rows, [*notes], files), [
        energy_page.front(kind, grid, rows, list(axes)) for kind in fronts
    ]


def _stored_quality(config: Config, names: list[str]) -> dict[tuple[str, int], Measured]:
    """What the trained ones among these detectors were measured to do, each at its own width."""
    measured = {}
    for name in names:
        own = Accelerator.of(dataclasses.replace(config, detector=name, bits=None), image_size=1)
        if tested := own.tested:
            traffic = hwmodel.mixed(tested.natural, tested.adversarial, config.adversarial_share)
            exits = tuple(np.asarray(traffic.exit_fractions))
            measured[name, own.bits] = Measured(tested.roc_auc, exits)
    return measured


def _flows(config: Config, accelerator: Accelerator) -> tuple[str, list[hwmodel.Flow]]:
    """Where the rates come from, and those for natural and adversarial images if there are any."""
    flags = {
        "natural": (config.natural_exits, config.natural_pass_rate),
        "adversarial": (config.adversarial_exits, config.adversarial_pass_rate),
    }
    if any(given != (None, None) for given in flags.values()):
        depth = len(accelerator.layers)
        return "the flags", [_flow(kind, *given, depth) for kind, given in flags.items()]
    if tested := accelerator.tested:
        return f"the detector's test under {tested.attack}", [tested.natural, tested.adversarial]
    return "", []


def _mixed_exits(config: Config, depth: int) -> np.ndarray | None:
    if config.natural_exits is None and config.adversarial_exits is None:
        return None
    flows = (
        _flow("natural", config.natural_exits, 1, depth),
        _flow("adversarial", config.adversarial_exits, 1, depth),
    )
    return np.asarray(hwmodel.mixed(*flows, config.adversarial_share).exit_fractions)


def _flow(kind: str, exits: str | None, pass_rate: float | None, depth: int) -> hwmodel.Flow:
    """Without `exits`, every image runs through every layer."""
    if pass_rate is None:
        raise ValueError(f"the system's energy needs --{kind}_pass_rate too")
    shares = exit_shares(exits.split(",")) if exits else (0.0,) * (depth - 1) + (1.0,)
    if len(shares) != depth:
        raise ValueError(f"--{kind}_exits must be {depth} shares that sum to 1, but is {exits!r}")
    return hwmodel.Flow(np.array(shares), pass_rate)


if __name__ == "__main__":
    command.launch(Config, run)
