"""What a detector costs on a platform, and what it saves the radio."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import hwmodel
import qes
from experiments import detectors
from experiments.common import plugins
from experiments.common.checks import check_choice, check_range
from experiments.common.flags import flag
from experiments.common.rows import Row, plain, row
from experiments.hardware import workloads
from experiments.hardware.files import read_platform

LARGEST_IMAGE = 16384


@dataclasses.dataclass(frozen=True, kw_only=True)
class HardwareConfig:
    """The detector and its hardware."""

    detector: str = flag("d1", path=True, plugin=True)
    """d1, d2, d3, lite, channels such as 3,8,16, module:name, a shipped name or a path. In
    an audit, module:name may also be a function from an image to a score."""
    bits: int | None = flag(None, traced=True)
    """Width of its weights and activations: 4, 6, 8, 12 or 16. By default the detector's own."""
    dataflow: str = flag("row_stationary", plugin=True)
    """row_stationary, output_stationary, weight_stationary, or your module:name."""
    platform: str = flag("robustedge", path=True)
    """robustedge (the paper's 45 nm accelerator), raspberry_pi_4, or a TOML file of your own."""


class Tested(NamedTuple):
    """What `train_detector` measured on natural images, and under its largest oblivious PGD."""

    attack: str
    natural: hwmodel.Flow
    adversarial: hwmodel.Flow
    roc_auc: float
    aware_pass_rate: float  # Of the images of an attacker that knows the detector.


def dataflow_named(flag: str, text: str) -> str | hwmodel.Dataflow:
    """A built-in dataflow's name, or the user's function, from the value of `flag`."""
    return plugins.choose(flag, text.replace("-", "_"), hwmodel.DATAFLOWS)


class RateLimits(NamedTuple):
    """When a detector pays for itself, and how fast frames may come. None means never."""

    early_exit_latency_ms: float
    send_ms: float
    break_even_share: float | None  # Of adversarial images in the traffic.
    queue_images: int  # That the radio's queue holds.
    lossless_frames_per_s: float
    bearable_frames_per_s: float


@dataclasses.dataclass(frozen=True)
class Accelerator:
    """A detector, or a classifier, on a platform. Counts are made in 64 bits, and are exact."""

    detector: str  # As its flag names it.
    architecture: qes.Architecture
    bits: int
    dataflow: str  # As its flag names it.
    platform: hwmodel.Platform | hwmodel.Board
    image_size: int
    tested: Tested | None  # If the detector is trained, and at this width.
    model: str | None = None  # The name of a classifier, whose layers are priced instead.
    model_layers: Sequence[hwmodel.Convolution] | None = None

    @staticmethod
    def of(config: HardwareConfig, image_size: int | None) -> "Accelerator":
        """From the flags, which it checks. The image's side is by default the detector's own."""
        architecture = detectors.architecture(config.detector)
        is_shape = detectors.untrained_shape(config.detector)
        trained = None if is_shape else detectors.load(config.detector)
        own_bits = trained.detector.bits if trained else detectors.usual_bits(architecture)
        bits = own_bits if config.bits is None else config.bits
        check_choice("--bits", bits, hwmodel.BIT_WIDTHS)
        if image_size is None:
            image_size = trained.image_size if trained else workloads.USUAL_IMAGE_SIZE
        check_range("--image_size", image_size, 1, LARGEST_IMAGE)
        # What was measured at one width says nothing of another.
        tested = _tested(trained.figures) if trained and bits == own_bits else None
        dataflow = config.dataflow.replace("-", "_")
        dataflow_named("--dataflow", dataflow)
        platform = read_platform(str(config.platform))
        return Accelerator(
            config.detector, architecture, bits, dataflow, platform, image_size, tested
        )

    @functools.cached_property
    def layers(self) -> Sequence[hwmodel.Convolution]:
        """The convolutions that are priced."""
        if self.model_layers is None:
            return self.layers_at(self.image_size, self.bits)
        return self.model_layers

    def layers_at(self, image_size: Any, bits: Any) -> Sequence[hwmodel.Convolution]:
        """The detector's convolutions for other sides and widths. A board has no width."""
        on_board = isinstance(self.platform, hwmodel.Board)
        return workloads.of_detector(self.architecture, image_size, None if on_board else bits)

    @functools.cached_property
    def by_layer(self) -> dict[str, np.ndarray]:
        """Every figure that adds up over layers, by its key in the rows. A board has few."""
        with jax.enable_x64():
            if isinstance(self.platform, hwmodel.Board):
                total_pj, latency_ms = hwmodel.cost(self.layers, platform=self.platform)
                figures = {"macs": np.array([layer.macs for layer in self.layers], np.int64)}
            else:
                dataflow = dataflow_named("--dataflow", self.dataflow)
                counts = hwmodel.count(self.layers, self.bits, self.platform, dataflow)
                energy = hwmodel.price(counts, self.bits, self.platform)
                counts, energy = jax.device_get((counts, energy))
                total_pj, latency_ms = energy.total_pj, hwmodel.latency_ms(counts, self.platform)
                figures = {
                    f"{name}_accesses" if name in hwmodel.MEMORIES else name: n.round().astype(int)
                    for name, n in counts._asdict().items()
                } | {name.replace("_pj", "_energy_pj"): pj for name, pj in energy._asdict().items()}
            return jax.device_get(
                figures | {"detection_energy_pj": total_pj, "latency_ms": latency_ms}
            )

    @functools.cached_property
    def radio(self) -> hwmodel.Radio:
        """The energy and time to send one image, and the room in the radio's queue."""
        with jax.enable_x64():
            return jax.device_get(hwmodel.radio(self.platform, self.image_size))

    @property
    def layer_pj(self) -> np.ndarray:
        """The energy of each layer for one image."""
        return self.by_layer["detection_energy_pj"]

    @property
    def send_pj(self) -> float:
        return float(self.radio.send_pj)

    @property
    def send_mj(self) -> float:
        return self.send_pj / hwmodel.PJ_PER_MJ

    def design_row(self) -> Row:
        """The detector or model, the bit width, the dataflow and the image's side."""
        return row(
            {"detector": None if self.model else self.detector},
            {"bits": self.bits, "dataflow": self.dataflow, "image_size": self.image_size},
            {"model": self.model} if self.model else {},
        )

    def detection_row(self) -> Row:
        """Counts, energy and time for one image that runs through every layer."""
        return row(
            self.design_row(),
            {"macs": None, "mac_energy_pj": None},
            {key: values.sum() for key, values in self.by_layer.items()},
            {f"layer_{n}_energy_pj": pj for n, pj in enumerate(self.layer_pj, start=1)},
            send_energy_pj=self.send_pj,
            send_ms=self.radio.send_ms,
        )

    def system(
        self,
        natural: hwmodel.Flow,
        adversarial: hwmodel.Flow,
        adversarial_share: float,
        placement: str = "edge",
    ) -> hwmodel.SystemEnergy:
        """Detection and transmission energy for the average image of this traffic."""
        with jax.enable_x64():
            return jax.device_get(
                hwmodel.system_energy(
                    self.layer_pj, self.send_pj, natural, adversarial, adversarial_share, placement
                )
            )

    def system_row(
        self, natural: hwmodel.Flow, adversarial: hwmodel.Flow, adversarial_share: float
    ) -> Row:
        """`system`, with the detector on the edge. A flow's pass rate is the share sent on."""
        system = self.system(natural, adversarial, adversarial_share)
        return row(
            adversarial_share=adversarial_share,
            early_exit_energy_pj=system.detection_pj,
            natural_transmission_pj=system.natural_transmission_pj,
            adversarial_transmission_pj=system.adversarial_transmission_pj,
            system_energy_pj=system.total_pj,
        )

    def limits(
        self, natural: hwmodel.Flow, adversarial: hwmodel.Flow, adversarial_share: float
    ) -> RateLimits:
        """The break-even share and the frame rates, under this traffic."""
        traffic = hwmodel.mixed(natural, adversarial, adversarial_share)
        layer_ms = self.by_layer["latency_ms"]
        mean_ms = hwmodel.with_early_exit(layer_ms, traffic.exit_fractions)
        break_even = hwmodel.break_even_share(self.layer_pj, self.send_pj, natural, adversarial)
        return RateLimits(
            early_exit_latency_ms=plain(mean_ms),
            send_ms=plain(self.radio.send_ms),
            break_even_share=plain(break_even),
            queue_images=int(self.radio.places),
            lossless_frames_per_s=plain(hwmodel.bearable_frames_per_s(self.radio, layer_ms.sum())),
            bearable_frames_per_s=plain(
                hwmodel.bearable_frames_per_s(self.radio, mean_ms, traffic.pass_rate)
            ),
        )


def _tested(figures: Sequence[Row]) -> Tested | None:
    """Reads the test that a detector's file records, if it records one."""

    def flow(each: Row) -> hwmodel.Flow:
        exits = [share for key, share in each.items() if key.startswith("exit_at_layer_")]
        return hwmodel.Flow(np.array(exits), 1 - each["flagged"])

    last = {each["attack"]: each for each in figures}  # Budgets rise.
    if not last.keys() >= {"none", "pgd", "aware_pgd"}:
        return None
    natural, attacked, aware = last["none"], last["pgd"], last["aware_pgd"]
    flows = flow(natural), flow(attacked)
    return Tested(attacked["title"], *flows, attacked["roc_auc"], 1 - aware["flagged"])
