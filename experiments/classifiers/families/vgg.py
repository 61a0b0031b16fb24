"""VGG (Simonyan and Zisserman, 2015)."""

import flax.linen as nn
import jax
from jax import Array

from experiments.classifiers.convolution import max_pool
from experiments.classifiers.layers import Conv, Style

DEPTHS = {
    f"vgg{layers}{suffix}": depths
    for layers, depths in ((16, (2, 2, 3, 3, 3)), (19, (2, 2, 4, 4, 4)))
    for suffix in ("", "_bn")
}


def vgg(architecture: str, style: Style, x: Array) -> Array:
    """Features of images `x`. A small stem has no hidden dense layers, as is usual on CIFAR."""
    index, normed = 0, architecture.endswith("_bn")  # PyTorch numbers ReLUs and pools too.
    for features, depth in zip((64, 128, 256, 512, 512), DEPTHS[architecture], strict=True):
        for layer in range(depth):
            norm = f"features.{index + 1}" if normed else None
            conv = Conv(style, style.channels(features), 3, norm=norm, name=f"features.{index}")
            x, index = conv(nn.relu(x) if layer else x), index + 2 + normed
        # ReLU gives the same after the pooling, on a quarter of the pixels.
        x, index = nn.relu(max_pool(x, (2, 2), (2, 2)) if x.shape[1] > 1 else x), index + 1
    if not style.small_stem:
        side = max(7, x.shape[1])
        x = jax.image.resize(x, (len(x), side, side, x.shape[-1]), "linear")
        for name, size in (("pre_logits.fc1", 7), ("pre_logits.fc2", 1)):
            x = nn.relu(Conv(style, style.channels(4096), size, padded=False, name=name)(x))
    return x.mean(axis=(1, 2))
