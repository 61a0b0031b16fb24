"""Networks of inverted residual blocks: MobileNetV2 (Sandler et al., 2018), MobileNetV3-Small
(Howard et al., 2019) and EfficientNetV2 (Tan and Le, 2021)."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
from jax import Array

from experiments.classifiers.layers import Conv, Style, multiple_of_8

Activation = Callable[[Array], Array]


class Stage(NamedTuple):
    """A run of inverted residual blocks of one kind."""

    kind: str
    blocks: int
    features: int
    stride: int = 1  # Of its first block.
    expansion: float | tuple[float, ...] = 1  # For all blocks, or for each.
    size: int = 3
    squeeze: bool = False
    relu: bool = False  # In place of the network's own activation.


class Blueprint(NamedTuple):
    """The stem, stages and head of one architecture."""

    activation: Activation
    stem: int
    stages: tuple[Stage, ...]
    head: int
    third_version: bool = False  # MobileNetV3 has its own squeeze, and pools before its head.


def _efficientnet(stem: int, *stages: tuple[int, int]) -> Blueprint:
    kinds = ("plain", "fused", "fused", "inverted", "inverted", "inverted", "inverted")
    columns = zip(kinds, stages, (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6), strict=False)
    built = [
        Stage(kind, blocks, features, stride, expansion, squeeze=kind == "inverted")
        for kind, (blocks, features), stride, expansion in columns
    ]
    return Blueprint(nn.silu, stem, tuple(built), 1280)


_V2 = ((2, 24, 2), (3, 32, 2), (4, 64, 2), (3, 96, 1), (3, 160, 2), (1, 320, 1))
DESIGNS = {
    "mobilenetv2_100": Blueprint(
        nn.relu6,
        32,
        (Stage("separable", 1, 16), *(Stage("inverted", *each, 6) for each in _V2)),
        1280,
    ),
    "mobilenetv3_small_100": Blueprint(
        nn.hard_swish,
        16,
        (
            Stage("separable", 1, 16, 2, squeeze=True, relu=True),
            Stage("inverted", 2, 24, 2, (4.5, 3.67), relu=True),
            Stage("inverted", 3, 40, 2, (4, 6, 6), 5, squeeze=True),
            Stage("inverted", 2, 48, 1, 3, 5, squeeze=True),
            Stage("inverted", 3, 96, 2, 6, 5, squeeze=True),
            Stage("plain", 1, 576, size=1),
        ),
        1024,
        third_version=True,
    ),
    "efficientnetv2_s": _efficientnet(24, (2, 24), (4, 48), (4, 64), (6, 128), (9, 160), (15, 256)),
    "efficientnetv2_l": _efficientnet(
        32, (4, 32), (7, 64), (7, 96), (10, 192), (19, 224), (25, 384), (7, 640)
    ),
}


def mobile(architecture: str, style: Style, x: Array) -> Array:
    """Pooled features of images `x`. A small stem drops its stride, and the next one."""
    blueprint = DESIGNS[architecture]
    x = Conv(
        style,
        style.channels(blueprint.stem),
        3,
        1 if style.small_stem else 2,
        "bn1",
        name="conv_stem",
    )(x)
    x = blueprint.activation(x)
    first_strided = [stage.stride for stage in blueprint.stages].index(2)
    for number, stage in enumerate(blueprint.stages):
        for block in range(stage.blocks):
            unstrided = block > 0 or (style.small_stem and number == first_strided)
            expansion = (
                stage.expansion[block] if isinstance(stage.expansion, tuple) else stage.expansion
            )
            stride = 1 if unstrided else stage.stride
            x = _block(
                blueprint,
                style,
                f"blocks.{number}.{block}",
                stage._replace(stride=stride),
                expansion,
                x,
            )
    if blueprint.third_version:
        x = x.mean(axis=(1, 2), keepdims=True)
    norm = None if blueprint.third_version else "bn2"
    x = Conv(
        style, max(blueprint.head, style.channels(blueprint.head)), 1, norm=norm, name="conv_head"
    )(x)
    return blueprint.activation(x).mean(axis=(1, 2))


def _block(
    blueprint: Blueprint, style: Style, name: str, stage: Stage, expansion: float, x: Array
) -> Array:
    activation = nn.relu if stage.relu else blueprint.activation
    inputs, outputs = x.shape[-1], style.channels(stage.features)
    wide, norms = multiple_of_8(inputs * expansion), iter((1, 2, 3))

    def conv(part: str, y: Array, features: int, spatial: bool = False) -> Array:
        shape = (stage.size, stage.stride) if spatial else (1, 1)
        norm = f"{name}.bn{next(norms)}"
        return Conv(style, features, *shape, norm, part == "conv_dw", name=f"{name}.{part}")(y)

    if stage.kind == "plain":
        y = activation(conv("conv", x, outputs, spatial=True))
    elif stage.kind == "fused":
        y = conv("conv_pwl", activation(conv("conv_exp", x, wide, spatial=True)), outputs)
    else:
        y = activation(conv("conv_pw", x, wide)) if stage.kind == "inverted" else x
        y = activation(conv("conv_dw", y, y.shape[-1], spatial=True))
        if stage.squeeze:
            y = _squeeze_and_excite(blueprint, style, f"{name}.se", inputs, y)
        y = conv("conv_pwl" if stage.kind == "inverted" else "conv_pw", y, outputs)
    return x + y if stage.stride == 1 and inputs == outputs else y


def _squeeze_and_excite(
    blueprint: Blueprint, style: Style, name: str, block_inputs: int, x: Array
) -> Array:
    narrow, activation, gate = round(block_inputs / 4), blueprint.activation, nn.sigmoid
    if blueprint.third_version:
        narrow, activation, gate = multiple_of_8(x.shape[-1] / 4), nn.relu, nn.hard_sigmoid
    squeezed = Conv(style, narrow, 1, name=f"{name}.conv_reduce")(
        x.mean(axis=(1, 2), keepdims=True)
    )
    return x * gate(Conv(style, x.shape[-1], 1, name=f"{name}.conv_expand")(activation(squeezed)))
