"""The accelerator model beside ZigZag: its rate over designs, and its counts on pinned mappings."""

import functools
import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import hwmodel
import qes
from experiments.benchmarks.flags import Config
from experiments.benchmarks.timing import Timing, timed
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.hardware import workloads
from experiments.storage.results import Result

PEERS = ("zigzag-dse",)
_DESIGNS = 1_000_000
_PEER_DESIGNS = 20
_SINGLE_CALLS = 200
_AGREEMENT = 0.02  # Between the energies of a design.
_D1 = qes.ARCHITECTURES["d1"]
# Shapes that every dataflow's tiles divide, as ZigZag needs.
LAYERS = (
    *workloads.of_detector(_D1, 32),
    hwmodel.Convolution(32, 32, 96, 32),  # Its sums leave the array unfinished.
    hwmodel.Convolution(16, 16, 16, 32, stride=2),
    hwmodel.Convolution(32, 32, 16, 32, groups=4),
    hwmodel.Convolution(32, 32, 32, 32, groups=32),
    hwmodel.Convolution(1, 1, 96, 60, kernel=1),
)
_mapping_for = jax.jit(hwmodel.mapping_for, static_argnames="dataflow")


class _Designs(NamedTuple):
    image_size: Any
    bits: Any
    platform: hwmodel.Platform

    def cost(self, dataflow: str) -> hwmodel.Cost:
        layers = workloads.of_detector(_D1, self.image_size)
        return hwmodel.cost(layers, self.bits, self.platform, dataflow)

    def one(self, index: int) -> "_Designs":
        return jax.tree.map(lambda x: x[index].item() if np.ndim(x) else x, self)


def race(bench: Config) -> Result:
    designs = _random_designs(bench.seed)
    rates = [each for name in hwmodel.DATAFLOWS for each in _rates(designs, name, bench.repeats)]
    terminal.say("Comparing counts")
    gaps = [count_gaps(name, spilled) for name in hwmodel.DATAFLOWS for spilled in (False, True)]
    speed = (
        Column("Dataflow", "dataflow"),
        Column("Model", "racer"),
        Column("Three-layer designs a second", "designs_per_s", ",.0f"),
        Column("A CPU second", "designs_per_cpu_s", ",.0f"),
        Column("Times ZigZag", "times_zigzag", ",.0f"),
        Column("First call, s", "first_s", ".2f"),
    )
    levels = dict(zip(hwmodel.MEMORIES, ("Scratchpads", "Caches", "DRAM"), strict=True))
    counts = (
        Column("Dataflow", "dataflow"),
        Column("Caches hold", "caches_hold"),
        *(Column(title, f"{name}_gap", "+.1%") for name, title in levels.items()),
        Column("Cycles", "cycles_gap", "+.1%"),
        *(Column(f"{title}, as priced", f"priced_{n}_gap", "+.1%") for n, title in levels.items()),
    )
    lead = f"Our counts against ZigZag's: the largest gap over {len(LAYERS)} layers"
    return Result(rates + gaps, [table(rates, *speed), lead, table(gaps, *counts)])


def _random_designs(seed: int) -> _Designs:
    def draw(choices: Any) -> np.ndarray:
        return rng.choice(choices, _DESIGNS).astype(np.int32)

    rng, powers = np.random.default_rng(seed), 2 ** np.arange(21)
    caches = (draw(powers[13:]) for _ in range(3))
    platform = hwmodel.Platform(draw(range(8, 257)), draw(powers[7:13]), *caches)
    return _Designs(draw(range(32, 225, 8)), draw(hwmodel.BIT_WIDTHS), platform)


def _rates(designs: _Designs, dataflow: str, repeats: int) -> list[Row]:
    """Our time includes the checks and the choice of mappings. ZigZag's is its evaluation alone."""
    terminal.say(f"Timing {dataflow}")
    ours, first = timed(functools.partial(designs.cost, dataflow), repeats), designs.one(0)
    singly = timed(lambda: [first.cost(dataflow) for _ in range(_SINGLE_CALLS)], repeats)
    pinned = dict(itertools.islice(_pinned_designs(designs, dataflow), _PEER_DESIGNS))
    gc.disable()  # Collecting our process's garbage would halve ZigZag's rate.
    try:
        peer = timed(lambda: [[layer() for layer in each] for each in pinned.values()], repeats)
    finally:
        gc.enable()
    energy_pj = np.sum(ours.output.energy_pj, axis=-1)
    for index, evaluations in zip(pinned, peer.output, strict=True):
        theirs = _peer_energy_pj(designs.one(index), evaluations)
        if not abs(energy_pj[index] / theirs - 1) < _AGREEMENT:
            raise ValueError(f"the racers disagree: {energy_pj[index]:.0f} pJ, ZigZag {theirs:.0f}")

    def rate(racer: str, count: int, timing: Timing) -> Row:
        # We get the slower clock, so that neither threads nor a GPU flatter the ratio.
        busy_s = timing.cpu_s if timing is peer else max(timing.wall_s, timing.cpu_s)
        return row(
            {"dataflow": dataflow, "racer": racer, "first_s": timing.first_s},
            designs_per_s=count / timing.wall_s,
            designs_per_cpu_s=count / busy_s,
            times_zigzag=(count / busy_s) / (len(pinned) / peer.cpu_s),
        )

    return [
        rate("ZigZag", len(pinned), peer),
        rate("offgate, one a call", _SINGLE_CALLS, singly),
        rate("offgate, a million a call", _DESIGNS, ours),
    ]


def _pinned_designs(designs: _Designs, dataflow: str) -> Iterator[tuple[int, list[Callable]]]:
    """Those that ZigZag can express: only the image comes from DRAM, and the tiles divide."""
    from experiments.benchmarks import accelerator_peer as zigzag

    for index in range(_DESIGNS):
        image_size, bits, platform = designs.one(index)
        layers = workloads.of_detector(_D1, image_size)
        if np.sum(hwmodel.count(layers, bits, platform, dataflow).dram) > 3 * image_size**2:
            continue
        mappings = [
            _mapping_for(each, bits, platform, hwmodel.DATAFLOWS[dataflow]) for each in layers
        ]
        if all(map(zigzag.divides, layers, mappings)):
            widths = itertools.repeat(bits)
            yield index, list(map(zigzag.pinned, layers, mappings, widths, ("I", "", "")))


def _peer_energy_pj(design: _Designs, evaluations: list[Any]) -> float:
    """ZigZag's counts at our prices."""
    from experiments.benchmarks import accelerator_peer as zigzag

    moved = [zigzag.values_moved(each) for each in evaluations]
    counts: dict[str, Any] = dict.fromkeys(hwmodel.Counts._fields, 0.0) | {
        memory: np.array([each[memory] for each in moved], float) for memory in hwmodel.MEMORIES
    }
    counts["macs"] = np.array([each.layer.total_mac_count for each in evaluations], float)
    return float(hwmodel.price(hwmodel.Counts(**counts), *design[1:]).total_pj.sum())


def count_gaps(dataflow: str, spilled: bool, layers: Sequence[hwmodel.Convolution] = LAYERS) -> Row:
    """ZigZag knows no partial spill, so the caches hold everything or nothing."""
    from experiments.benchmarks import accelerator_peer as zigzag

    caches = dict.fromkeys(("input", "weight", "activation"), 1 if spilled else 2**24)
    platform = hwmodel.Platform(cache_bits_per_cycle=2**30, dram_bits_per_cycle=2**30)._replace(
        **{f"{name}_cache_bytes": size for name, size in caches.items()}
    )
    gaps: dict[str, list[float]] = {}
    for layer in layers:
        mapping = _mapping_for(layer, 16, platform, hwmodel.DATAFLOWS[dataflow])
        evaluation = zigzag.pinned(layer, mapping, 16, "WIO" if spilled else "I", spilled)()
        # A second layer makes the first store its output.
        ours = hwmodel.count([layer, layer], 16, platform, dataflow)._asdict()
        moved = zigzag.values_moved(evaluation) | {"cycles": evaluation.ideal_temporal_cycle}
        for kind, found in (("", moved), ("priced_", zigzag.accesses_priced(evaluation))):
            for name, theirs in found.items():
                gaps.setdefault(f"{kind}{name}_gap", []).append(float(ours[name][0]) / theirs - 1)
    return row(
        {"dataflow": dataflow, "caches_hold": "nothing" if spilled else "everything"},
        {key: max(values, key=abs) for key, values in gaps.items()},
    )
