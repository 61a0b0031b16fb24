"""What a detector costs on the accelerator, and what it saves the radio."""

import dataclasses

import jax

import hwmodel
import qes
from experiments.checks import check_choice, check_range
from experiments.storage.inputs import read_platform
from experiments.storage.results import Row, row


@dataclasses.dataclass(frozen=True, kw_only=True)
class HardwareConfig:
    detector: str = "d1"
    """The detector's shape: d1, d2 or d3."""
    bits: int = 16
    """Width of its weights and activations: 4, 6, 8, 12 or 16."""
    dataflow: str = "row_stationary"
    """row_stationary, output_stationary or weight_stationary."""
    platform: str = "robustedge"
    """The paper's 45 nm accelerator, or a TOML file of your own sizes and prices."""


class Accelerator:
    """A detector placed on a platform. It computes in 64 bits, so that counts are exact."""

    def __init__(self, config: HardwareConfig, image_size: int) -> None:
        dataflow = config.dataflow.replace("-", "_")
        check_choice("--detector", config.detector, qes.ARCHITECTURES)
        check_choice("--bits", config.bits, hwmodel.BIT_WIDTHS)
        check_choice("--dataflow", dataflow, hwmodel.DATAFLOWS)
        check_range("--image_size", image_size, 1, 16384)
        self.architecture = qes.ARCHITECTURES[config.detector]
        self.design = row(
            detector=config.detector, bits=config.bits, dataflow=dataflow, image_size=image_size
        )
        platform = read_platform(str(config.platform))
        layers = hwmodel.convolution_stack(
            self.architecture.layers, self.architecture.kernel, image_size
        )
        with jax.enable_x64():
            counts = hwmodel.count(layers, config.bits, platform, dataflow)
            energy = hwmodel.price(counts, config.bits, platform)
            self.counts, self.energy = jax.device_get((counts, energy))
            self.send_pj = float(hwmodel.transmission_pj(platform, image_size))

    def detection_row(self) -> Row:
        """For one image that runs through every layer."""
        counts = {name: int(by_layer.sum()) for name, by_layer in self.counts._asdict().items()}
        return row(
            self.design,
            {"macs": counts.pop("macs"), "accumulates": counts.pop("accumulates")},
            {f"{level}_accesses": total for level, total in counts.items()},
            {
                name.replace("_pj", "_energy_pj"): by_layer.sum()
                for name, by_layer in self.energy._asdict().items()
            },
            {f"layer_{n}_energy_pj": pj for n, pj in enumerate(self.energy.total_pj, start=1)},
            detection_energy_pj=self.energy.total_pj.sum(),
            send_energy_pj=self.send_pj,
        )

    def system_row(
        self, natural: hwmodel.Flow, adversarial: hwmodel.Flow, adversarial_share: float
    ) -> Row:
        """For the average request, with early exit. A flow's pass rate is the share sent on."""
        system = hwmodel.system_energy(
            self.energy, self.send_pj, natural, adversarial, adversarial_share
        )
        return row(
            adversarial_share=adversarial_share,
            early_exit_energy_pj=system.detection_pj,
            natural_transmission_pj=system.natural_transmission_pj,
            adversarial_transmission_pj=system.adversarial_transmission_pj,
            system_energy_pj=system.total_pj,
        )
