"""Each family maps normalised images to pooled features. Architectures have timm's names."""

from experiments.classifiers.families import convnet, mobile, resnet, vgg

FAMILIES = (
    dict.fromkeys(convnet.STAGES, convnet.convnet)
    | dict.fromkeys(vgg.DEPTHS, vgg.vgg)
    | dict.fromkeys(resnet.DESIGNS, resnet.resnet)
    | dict.fromkeys(mobile.DESIGNS, mobile.mobile)
)

# What `--model` calls each when it is trained from scratch, which VGG needs batch norm for.
ARCHITECTURES = {name: name for name in (*convnet.STAGES, *resnet.DESIGNS)} | {
    "vgg16": "vgg16_bn",
    "vgg19": "vgg19_bn",
    "mobilenetv2": "mobilenetv2_100",
    "mobilenetv3_small": "mobilenetv3_small_100",
    "efficientnetv2_s": "efficientnetv2_s",
    "efficientnetv2_l": "efficientnetv2_l",
}
