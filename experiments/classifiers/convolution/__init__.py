"""Convolution and pooling of NHWC images, in the forms that XLA runs fastest."""

from experiments.classifiers.convolution.dense import prepare, worth_preparing
from experiments.classifiers.convolution.dispatch import as_written, convolve
from experiments.classifiers.convolution.pooling import max_pool
from experiments.classifiers.convolution.windows import Padding, Pair, same_padding

__all__ = [
    "Padding",
    "Pair",
    "as_written",
    "convolve",
    "max_pool",
    "prepare",
    "same_padding",
    "worth_preparing",
]
