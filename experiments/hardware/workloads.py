"""The layers that a detector or a classifier puts on the hardware."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

import hwmodel
import qes

if TYPE_CHECKING:
    from experiments.classifiers import Classifier

USUAL_IMAGE_SIZE = 32
_UNTRAINED_CLASSES = 100


def of_detector(
    architecture: qes.Architecture, image_size: int, bits: Any = None
) -> list[hwmodel.Convolution]:
    """A detector's convolutions for images of this side, which may be an array.

    A head's non-linearity is priced as a table look-up. Pixels that are wider than the datapath's
    `bits` are cut into slices of that width, and each slice is priced as one more channel.
    """
    slices = (
        1 if bits is None or not architecture.input_bits else -(-architecture.input_bits // bits)
    )
    sides = [image_size, *architecture.output_sides(image_size)]
    if np.min(sides[-1]) < 1:
        smallest = 1 + np.min(image_size) - np.min(sides[-1])
        raise ValueError(f"--image_size must be at least {smallest} for this detector")
    return [
        hwmodel.Convolution(
            sides[n + 1],
            sides[n + 1],
            channels if n else channels * slices,
            filters,
            architecture.kernel,
            lookups=int(architecture.head),
            head_macs=filters * architecture.head,
            input_pixels=sides[n] ** 2,
        )
        for n, (channels, filters) in enumerate(architecture.layers)
    ]


def of_function(
    function: Callable, image_size: int, shape: tuple[int, ...] | None = None
) -> list[hwmodel.Convolution]:
    """The convolutions in any function of images, by tracing it on an RGB square or on `shape`."""
    from experiments.classifiers.convolution import as_written

    with as_written(True):
        images = jax.ShapeDtypeStruct((1, *(shape or (image_size, image_size, 3))), np.float32)
        return hwmodel.trace(function, images)


def of_classifier(source: str, image_size: int | None) -> tuple[list[hwmodel.Convolution], int]:
    """A classifier's convolutions, less its resizing, and the image's side: by default its own."""
    from experiments import classifiers, datasets

    if source in classifiers.ARCHITECTURES and not Path(source).exists():
        classifier = untrained(source, image_size or USUAL_IMAGE_SIZE)
    else:
        hints = classifiers.Hints(framing=datasets.Framing(image_size or 0))
        classifier = classifiers.load(source, hints)
    framing = classifier.preprocessing.framing
    size = image_size or (framing.image_size if framing else USUAL_IMAGE_SIZE)
    shape = None
    if classifier.deployed and framing:
        runtime, port = classifier.deployed.runtime, classifier.deployed.runtime.port
        if not runtime.is_imported:
            raise ValueError(f"{source} runs in {runtime.name}; export it to ONNX to price it")
        if (fixed := port.height) not in (0, size):
            raise ValueError(
                f"{source} takes only images of {fixed} pixels, not --image_size={size}"
            )
        if port.batch > 1:
            raise ValueError(
                f"{source} takes batches of {port.batch}; export it for 1, or for any number"
            )
        shape = (*framing.shape, port.channels)
    try:
        # Built inside the trace, the backbone does not really prepare its kernels.
        return of_function(lambda images: classifier.backbone(images), size, shape), size
    except (TypeError, ZeroDivisionError):  # What JAX raises for shapes that shrink to nothing.
        raise ValueError(f"{source} cannot run on images of {size} pixels") from None


def untrained(name: str, image_size: int) -> "Classifier":
    """A built-in architecture at full width, as `train_classifier` starts it for CIFAR-100."""
    from experiments import classifiers, datasets

    blank = datasets.Split(np.zeros((1, 1, 1, 3), np.uint8), np.zeros(1, np.int32))
    names = tuple(map(str, range(_UNTRAINED_CLASSES)))
    dataset = datasets.Dataset("blank", "", names, blank, blank, blank)
    return classifiers.untrained(name, dataset, seed=0, image_size=image_size)
