"""How a folder's pictures are brought to one size, so that each model keeps its own transform."""

import math
from typing import NamedTuple

from experiments import datasets
from experiments.classifiers.classifier import Classifier
from experiments.classifiers.flags import FramingConfig
from experiments.classifiers.loading import resized
from experiments.classifiers.originals import Originals
from experiments.datasets import Framing

_MOST_BLUR = 2  # How many times smaller than the cloud model's input an image may be read.
_MOST_TRAINING_ORIGINALS = 5000  # Of a larger folder, the cloud model sees no training image.


class Fed(NamedTuple):
    """A model as it takes the images that were read, and in words what came before."""

    model: Classifier
    reading: str


def first_step(config: FramingConfig, model: Classifier) -> Framing | None:
    """The model's resizing without its crop, or for a function that of the flags, if they give one.

    The model's whole transform makes the same of a picture so read as of its file. An attacked
    image can therefore be saved, and sent to the real pipeline as it is.
    """
    if own := model.preprocessing.framing:
        return own.uncut()._replace(cuts_at_size=False)
    return config.framing if config.image_size else None


def after(reading: Framing | None, model: Classifier) -> Fed:
    """`model` for pictures that were read through `reading`, or as they are if that is None."""
    own = model.preprocessing.framing
    if reading is None:
        return Fed(model, "")
    if own == reading:  # What was cut on reading must not be cut again.
        model = resized(model)
    elif own:
        model = model.fed(framing=own._replace(cuts_at_size=True))
    return Fed(model, f"files are {reading.describe()}, and attacked at ")


def for_both(
    config: FramingConfig, edge: Classifier, cloud: Classifier
) -> tuple[datasets.Dataset, tuple[Fed, Fed]]:
    """The images that `config` names, read for the edge model, and how each model takes them."""
    reading, own = _for_both(config, edge, cloud), cloud.preprocessing.framing
    dataset = datasets.load(config, reading)
    edge_fed, cloud_fed = (after(dataset.framing, model) for model in (edge, cloud))
    if dataset.framing and own and reading not in (own, first_step(config, cloud)):
        splits = ["validation", "test"]
        splits += ["train"] * (len(dataset.train.labels) <= _MOST_TRAINING_ORIGINALS)
        other = datasets.load(config, own)  # Small squares stay as they are, and are framed later.
        pairs = [(getattr(dataset, name).images, getattr(other, name).images) for name in splits]
        model = cloud_fed.model.fed(
            originals=Originals(pairs, own, is_framed=other.framing is not None)
        )
        cloud_fed = Fed(model, f"clean files are {own.describe()}; attacked images come at ")
    return dataset, (edge_fed, cloud_fed)


def _for_both(config: FramingConfig, edge: Classifier, cloud: Classifier) -> Framing | None:
    if not (edge.preprocessing.framing and cloud.preprocessing.framing):
        # A function does no resizing of its own, so it gets a whole transform's result.
        framings = [model.preprocessing.framing or config.framing for model in (edge, cloud)]
        largest = max(framings, key=lambda each: each.image_size)
        return largest if largest.image_size else None
    reading, own = first_step(config, edge), cloud.preprocessing.framing
    assert reading is not None
    if own.image_size <= _MOST_BLUR * reading.image_size:
        return reading
    factor = math.ceil(own.image_size / reading.image_size)
    height, width = factor * reading.image_size, factor * reading.image_width
    return reading._replace(image_size=height, image_width=width, later_margin=0)
