"""ResNet (He et al., 2016), with a bottleneck's stride on its 3x3 convolution."""

import flax.linen as nn
from jax import Array

from experiments.classifiers.convolution import max_pool
from experiments.classifiers.layers import Conv, Style

# The blocks in each stage, and a block's convolutions as (size, channels over the stage's).
DESIGNS = {
    "resnet18": ((2, 2, 2, 2), ((3, 1), (3, 1))),
    "resnet50": ((3, 4, 6, 3), ((1, 1), (3, 1), (1, 4))),
}


def resnet(architecture: str, style: Style, x: Array) -> Array:
    """Pooled features of images `x`."""
    depths, convolutions = DESIGNS[architecture]
    size, stride = (3, 1) if style.small_stem else (7, 2)
    x = Conv(style, style.channels(64), size, stride, "bn1", name="conv1")(x)
    x = nn.relu(x if style.small_stem else max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1))))
    for stage, depth in enumerate(depths):
        for block in range(depth):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            x = _block(style, name, convolutions, style.channels(64 * 2**stage), stride, x)
    return x.mean(axis=(1, 2))


def _block(
    style: Style,
    name: str,
    convolutions: tuple[tuple[int, int], ...],
    base: int,
    stride: int,
    x: Array,
) -> Array:
    y, strided = x, [size for size, _ in convolutions].index(3) + 1
    for n, (size, expansion) in enumerate(convolutions, start=1):
        conv = Conv(
            style,
            base * expansion,
            size,
            stride if n == strided else 1,
            f"{name}.bn{n}",
            name=f"{name}.conv{n}",
        )
        y = conv(nn.relu(y) if n > 1 else y)
    if stride > 1 or y.shape[-1] != x.shape[-1]:
        x = Conv(
            style, y.shape[-1], 1, stride, f"{name}.downsample.1", name=f"{name}.downsample.0"
        )(x)
    return nn.relu(x + y)
