"""A plain residual CNN for small images, in three sizes."""

import flax.linen as nn
from jax import Array

from experiments.classifiers.convolution import max_pool
from experiments.classifiers.layers import Conv, Style

# For each stage, its channels and its number of convolutions.
STAGES = {
    "convnet-s": ((12, 1), (24, 1), (32, 1)),
    "convnet-m": ((24, 1), (48, 1), (96, 2)),
    "convnet-l": ((32, 2), (96, 3), (192, 3), (256, 2)),
}


def convnet(architecture: str, style: Style, x: Array) -> Array:
    """Stages with max pooling between them. After a stage's first, convolutions are residual."""
    for stage, (features, depth) in enumerate(STAGES[architecture]):
        if stage:
            x = max_pool(x, (2, 2), (2, 2))
        for layer in range(depth):
            conv = Conv(
                style, style.channels(features), 3, norm="norm", name=f"conv{stage}_{layer}"
            )
            x = nn.relu(conv(x)) + (x if layer else 0)
    return x.mean(axis=(1, 2))
