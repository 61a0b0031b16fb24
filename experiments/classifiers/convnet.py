"""A plain residual CNN for small images, in three sizes."""

import flax.linen as nn
from jax import Array

from experiments.classifiers.layers import ConvNorm

# For each stage, its channels and its number of convolutions.
ARCHITECTURES = {
    "convnet-s": ((12, 1), (24, 1), (32, 1)),
    "convnet-m": ((24, 1), (48, 1), (96, 2)),
    "convnet-l": ((32, 2), (96, 3), (192, 3), (256, 2)),
}


class ConvNet(nn.Module):
    """Stages with max pooling between them. After a stage's first, convolutions are residual."""

    architecture: str
    classes: int
    training: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for stage, (features, depth) in enumerate(ARCHITECTURES[self.architecture]):
            if stage:
                x = _max_pool(x)
            x = nn.relu(ConvNorm(features, self.training, name=f"conv{stage}_0")(x))
            for layer in range(1, depth):
                x += nn.relu(ConvNorm(features, self.training, name=f"conv{stage}_{layer}")(x))
        return nn.Dense(self.classes, name="head")(x.mean(axis=(1, 2)))


def _max_pool(x: Array) -> Array:
    """2x2 pooling by reshaping, whose gradient is faster on a CPU than `nn.max_pool`'s."""
    count, height, width, channels = x.shape
    even = x[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(count, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
