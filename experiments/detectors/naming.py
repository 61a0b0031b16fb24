"""What --detector can name: a shape to train, or a detector that is already trained."""

import re

import qes
from experiments.common import plugins
from experiments.common.checks import check_choice
from experiments.detectors import stored

MOST_LAYERS, MOST_CHANNELS, KERNELS = 8, 128, (1, 3, 5, 7)


def untrained_shape(text: str) -> qes.Architecture | None:
    """The shape that --detector names, or None if it names a trained detector.

    A shape is `d1` or another built-in, channels such as `3,8,16` or `3-8-16`, or `module:name`.
    """
    text = str(text)
    if plugins.is_own(text):
        shape = plugins.imported("--detector", text, qes.Architecture)
    elif re.fullmatch(r"\d+([,-]\d+)+", text):
        shape = qes.Architecture(tuple(map(int, re.split("[,-]", text))))
    else:
        return qes.ARCHITECTURES.get(text)
    colours, *widths = shape.channels
    fits = 0 < len(widths) <= MOST_LAYERS and 0 < min(widths) <= max(widths) <= MOST_CHANNELS
    if colours != 3 or not fits:
        raise ValueError(
            f"--detector={text} must be the image's 3 channels, then those of up to "
            f"{MOST_LAYERS} layers, each from 1 to {MOST_CHANNELS}"
        )
    check_choice(f"the kernel of --detector={text}", shape.kernel, KERNELS)
    return shape


def architecture(text: str) -> qes.Architecture:
    """The shape of whatever --detector names, trained or not."""
    try:
        return untrained_shape(text) or stored.load(text).detector.architecture
    except FileNotFoundError as error:
        raise ValueError(
            f"{error}, {', '.join(qes.ARCHITECTURES)}, nor channels like 3,8,16"
        ) from None


def check_bits(text: str, bits: int | None) -> None:
    """Refuses a bit width that does not exist, or at which a trained detector was not trained."""
    if bits is None:
        return
    check_choice("--bits", bits, qes.BIT_WIDTHS)
    if not untrained_shape(text) and (own := stored.load(text).detector.bits) != bits:
        raise ValueError(
            f"{text} was trained at {own} bits; for --bits={bits}, name a shape such as d1 to train"
        )


def usual_bits(shape: qes.Architecture) -> int:
    """The default bit width for a shape: the paper's 16, or 8 for one with a head, as `lite`."""
    return 8 if shape.head else 16
