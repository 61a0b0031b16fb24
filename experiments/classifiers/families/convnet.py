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
    stages = STAGES[architecture]
    for stage, (features, depth) in enumerate(stages):
        pooled = _halved if stage + 1 < len(stages) else lambda maps: maps
        first, *others = (
            Conv(style, style.channels(features), 3, norm="norm", name=f"conv{stage}_{layer}")
            for layer in range(depth)
        )
        if others:
            x = nn.relu(first(x))
            for conv in others:
                x += nn.relu(conv(x))
            x = pooled(x)
        else:
            x = nn.relu(pooled(first(x)))  # The same as ReLU first, on a quarter of the pixels.
    return x.mean(axis=(1, 2))


def _halved(maps: Array) -> Array:
    return max_pool(maps, (2, 2), (2, 2))
