"""What an audit learns from images or saved scores. None of it depends on the traffic."""

import json
from typing import Any, NamedTuple

from experiments import joint
from experiments.cloud.matchups import DeviceRates
from experiments.common.rows import Row


class DeployedGate(NamedTuple):
    """The gate that is audited, and which of its numbers the user gave."""

    name: str
    threshold: float
    temperature: float
    threshold_given: bool
    temperature_source: str  # given, stored or labels.


class Passage(NamedTuple):
    """What becomes of one attack's images on the device, as shares of them."""

    exits: list[float]  # By the detector's layer at which they leave it.
    passed_and_offloaded: float
    offloaded: float  # With no detector.


class ImageEvidence(NamedTuple):
    """What only an audit of images has.

    Attributes:
      image_size: their side.
      passages: by attack.
      label_damage: the pipeline's accuracy on clean images and under PGD, if they have labels.
      masking: a warning, if attacks without gradients win what those with them lose.
      examples: for a few images and each attack shown, the picture and what became of it.
      roc_svg: the detector's curves.
    """

    image_size: int
    passages: dict[str, Passage]
    label_damage: list[float] | None
    masking: str | None
    examples: list[list[dict[str, Any]]]
    roc_svg: str


class Evidence(NamedTuple):
    """The input of an audit's verdict.

    Attributes:
      gate: the deployed one.
      stages: the rows that are already final, by stage.
      held_out: the device's rates on the images that choose a defence.
      rates: those on the images that are reported.
      notes: how the inputs were read.
      images: None for an audit from scores.
    """

    gate: DeployedGate
    stages: dict[str, list[Row]]
    held_out: joint.RatesByAttack
    rates: joint.RatesByAttack
    notes: list[str]
    images: ImageEvidence | None

    def to_json(self) -> str:
        return json.dumps(self)

    @staticmethod
    def from_json(content: str) -> "Evidence":
        gate, stages, *both_rates, notes, images = json.loads(content)
        held_out, rates = (
            {
                attack: {s: DeviceRates(*x) for s, x in by_screen.items()}
                for attack, by_screen in each.items()
            }
            for each in both_rates
        )
        if images is not None:
            images = ImageEvidence(*images)
            images = images._replace(passages={n: Passage(*x) for n, x in images.passages.items()})
        return Evidence(DeployedGate(*gate), stages, held_out, rates, notes, images)
