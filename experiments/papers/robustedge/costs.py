"""Systems priced as RobustEdge prices them: for 10,000 natural and 10,000 adversarial images."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import hwmodel
import qes
from experiments.common.rows import Row, row
from experiments.hardware import workloads
from experiments.hardware.pricing import Accelerator, HardwareConfig, RateLimits
from experiments.papers.robustedge import rival_detectors
from experiments.papers.robustedge.lab import Flows

_JOULES_PER_MEAN_PJ = 20_000 / 1e12
_ADVERSARIAL_SHARE = 0.5
_SIDES = {"cifar100": 32, "tiny_imagenet": 64}


class Joules(NamedTuple):
    """What a system spends on all 20,000 images."""

    natural_transmission_j: float
    adversarial_transmission_j: float
    detection_j: float
    total_j: float


class EdgeSystem(NamedTuple):
    """One of our detectors on the edge, priced with its measured exits and pass rates."""

    accelerator: Accelerator
    platform: str
    flows: Flows
    joules: Joules
    limits: RateLimits

    @property
    def every_layer_j(self) -> float:
        return _every_layer_j(self.accelerator)

    @property
    def row(self) -> Row:
        shape, bits, flows = self.accelerator.detector, self.accelerator.bits, self.flows
        return row(
            {"system": f"{shape} at {bits} bits", "detector": shape, "platform": self.platform},
            _row(self.accelerator, self.joules),
            self.limits._asdict(),
            {f"natural_exit_{n}": share for n, share in enumerate(flows.natural_exits, 1)},
            {f"adversarial_exit_{n}": share for n, share in enumerate(flows.adversarial_exits, 1)},
            natural_pass_rate=flows.natural_pass,
            adversarial_pass_rate=flows.adversarial_pass,
            roc_auc=flows.roc_auc,
            balanced_accuracy=flows.balanced_accuracy,
        )

    def without_early_exit(self) -> Joules:
        """With the same decisions, but every layer run on every image."""
        sent_j = self.joules.natural_transmission_j + self.joules.adversarial_transmission_j
        every_j = self.every_layer_j
        return self.joules._replace(detection_j=every_j, total_j=every_j + sent_j)


class CloudSystem(NamedTuple):
    """A rival detector in the cloud, to which every image is sent."""

    rival: str
    accelerator: Accelerator
    joules: Joules

    @property
    def row(self) -> Row:
        return row(_row(self.accelerator, self.joules), detector=self.rival)


class Costs:
    """Prices the systems that the paper compares."""

    def __init__(self, flows: Callable[..., Flows]) -> None:
        """`flows` measures a detector, as `Lab.flows` does."""
        self._flows = functools.cache(flows)

    def baseline(self, data: str, platform: str = "robustedge") -> Row:
        accelerator = Accelerator.of(HardwareConfig(platform=platform), _SIDES[data])
        return row(_unfiltered(accelerator, "none")._asdict(), system="No detector")

    def on_edge(
        self,
        data: str,
        attack: str,
        shape: str = "d1",
        bits: int = 16,
        percentiles: Sequence[float] = qes.PAPER_PERCENTILES,
        platform: str = "robustedge",
    ) -> EdgeSystem:
        found = self._flows(data, attack, shape, bits, percentiles)
        traffic = (
            hwmodel.Flow(found.natural_exits, found.natural_pass),
            hwmodel.Flow(found.adversarial_exits, found.adversarial_pass),
            _ADVERSARIAL_SHARE,
        )
        config = HardwareConfig(detector=shape, bits=bits, platform=platform)
        accelerator = Accelerator.of(config, _SIDES[data])
        joules = _joules(accelerator.system(*traffic))
        return EdgeSystem(accelerator, platform, found, joules, accelerator.limits(*traffic))

    def in_cloud(self, rival: str) -> CloudSystem:
        """A rival on the accelerator, for CIFAR-100."""
        side = _SIDES["cifar100"]
        layers = workloads.of_function(self._rivals[rival], side)
        accelerator = dataclasses.replace(
            Accelerator.of(HardwareConfig(), side), model_layers=layers
        )
        return CloudSystem(rival, accelerator, _unfiltered(accelerator, "cloud"))

    @functools.cached_property
    def _rivals(self) -> dict[str, Callable]:
        return rival_detectors.networks(workloads.untrained("vgg19", _SIDES["cifar100"]))


def _unfiltered(accelerator: Accelerator, placement: str) -> Joules:
    whole = hwmodel.Flow(np.eye(len(accelerator.layers))[-1], 1.0)
    return _joules(accelerator.system(whole, whole, _ADVERSARIAL_SHARE, placement))


def _joules(system: hwmodel.SystemEnergy) -> Joules:
    mean_pj = (
        system.natural_transmission_pj,
        system.adversarial_transmission_pj,
        system.detection_pj + system.cloud_detection_pj,
        system.total_pj,
    )
    return Joules(*(float(pj * _JOULES_PER_MEAN_PJ) for pj in mean_pj))


def _every_layer_j(accelerator: Accelerator) -> float:
    return float(accelerator.layer_pj.sum() * _JOULES_PER_MEAN_PJ)


def _row(accelerator: Accelerator, joules: Joules) -> Row:
    macs = accelerator.by_layer["macs"].sum()
    return row(joules._asdict(), every_layer_j=_every_layer_j(accelerator), macs=macs)
