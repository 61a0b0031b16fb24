"""Systems priced as RobustEdge prices them: for 10,000 natural and 10,000 adversarial images."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

import hwmodel
import qes
from experiments.common.rows import Row, row
from experiments.hardware import workloads
from experiments.hardware.pricing import Accelerator, HardwareConfig
from experiments.papers.robustedge import rival_detectors
from experiments.papers.robustedge.lab import Flows

_JOULES_PER_MEAN_PJ = 20_000 / 1e12
_ADVERSARIAL_SHARE = 0.5
_SIDES = {"cifar100": 32, "tiny_imagenet": 64}


class Costs:
    def __init__(self, flows: Callable[..., Flows]) -> None:
        """`flows` measures a detector, as `Lab.flows` does."""
        self._flows = functools.cache(flows)

    def baseline(self, data: str, platform: str = "robustedge") -> Row:
        accelerator = Accelerator(HardwareConfig(platform=platform), _SIDES[data])
        return row(_unfiltered(accelerator, "none"), system="No detector")

    def on_edge(
        self,
        data: str,
        attack: str,
        shape: str = "d1",
        bits: int = 16,
        percentiles: Sequence[float] = qes.PAPER_PERCENTILES,
        platform: str = "robustedge",
    ) -> Row:
        found = self._flows(data, attack, shape, bits, percentiles)
        traffic = (
            hwmodel.Flow(found.natural_exits, found.natural_pass),
            hwmodel.Flow(found.adversarial_exits, found.adversarial_pass),
            _ADVERSARIAL_SHARE,
        )
        config = HardwareConfig(detector=shape, bits=bits, platform=platform)
        accelerator = Accelerator(config, _SIDES[data])
        return row(
            {"system": f"{shape} at {bits} bits", "detector": shape, "platform": platform},
            _joules(accelerator, accelerator.system(*traffic)),
            accelerator.limits_row(*traffic),
            {f"natural_exit_{n}": share for n, share in enumerate(found.natural_exits, 1)},
            {f"adversarial_exit_{n}": share for n, share in enumerate(found.adversarial_exits, 1)},
            natural_pass_rate=found.natural_pass,
            adversarial_pass_rate=found.adversarial_pass,
            roc_auc=found.roc_auc,
            balanced_accuracy=found.balanced_accuracy,
        )

    def in_cloud(self, rival: str) -> Row:
        """For CIFAR-100."""
        side = _SIDES["cifar100"]
        layers = workloads.of_function(self._rivals[rival], side)
        return row(
            _unfiltered(Accelerator(HardwareConfig(), side, layers), "cloud"), detector=rival
        )

    @staticmethod
    def without_early_exit(system: Row) -> Row:
        """With the same decisions."""
        sent = {key: joules for key, joules in system.items() if key.endswith("transmission_j")}
        detection_j = system["every_layer_j"]
        return sent | {"detection_j": detection_j, "total_j": detection_j + sum(sent.values())}

    @functools.cached_property
    def _rivals(self) -> dict[str, Callable]:
        return rival_detectors.networks(workloads.untrained("vgg19", _SIDES["cifar100"]))


def _unfiltered(accelerator: Accelerator, placement: str) -> Row:
    whole = hwmodel.Flow(np.eye(len(accelerator.layers))[-1], 1.0)
    return _joules(accelerator, accelerator.system(whole, whole, _ADVERSARIAL_SHARE, placement))


def _joules(accelerator: Accelerator, system: hwmodel.SystemEnergy) -> Row:
    mean_pj = {
        "natural_transmission_j": system.natural_transmission_pj,
        "adversarial_transmission_j": system.adversarial_transmission_pj,
        "detection_j": system.detection_pj + system.cloud_detection_pj,
        "total_j": system.total_pj,
    }
    joules = {key: pj * _JOULES_PER_MEAN_PJ for key, pj in mean_pj.items()}
    if not joules["detection_j"]:
        return joules
    every_layer_j = accelerator.layer_pj.sum() * _JOULES_PER_MEAN_PJ
    return joules | {"every_layer_j": every_layer_j, "macs": accelerator.by_layer["macs"].sum()}
