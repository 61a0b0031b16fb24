import jax
import numpy as np
import pytest
from PIL import Image
from skimage import data

from experiments import classifiers
from experiments.benchmarks import models
from experiments.classifiers import extras
from experiments.classifiers.classifier import Weights
from experiments.classifiers.network import Network
from experiments.datasets import Framing


@pytest.mark.parametrize(
    ("architecture", "parameters"),
    [
        ("vgg16", 138_357_544),
        ("vgg19_bn", 143_678_248 - 5504),  # Less the biases that batch norm makes redundant.
        ("resnet18", 11_689_512),
        ("resnet50", 25_557_032),
        ("mobilenetv2_100", 3_504_872),
        ("mobilenetv3_small_100", 2_542_856),
        ("efficientnetv2_s", 21_458_488),
        ("efficientnetv2_l", 118_515_272),
    ],
)
def test_families_have_their_published_sizes(architecture, parameters):
    """Each is `num_params` in the metadata of torchvision's ImageNet weights."""
    network = Network(architecture, 1000)
    assert Weights(network, network.shapes()).size == parameters


def test_small_stems_and_widths():
    def size(*fields):
        return Weights(Network(*fields), Network(*fields).shapes()).size

    # From torchvision's ResNet18 above: a 3x3 stem for its 7x7 one, and 10 classes for 1,000.
    assert size("resnet18", 10, 1.0, True) == 11_689_512 - (49 - 9) * 3 * 64 - 990 * 513
    assert size("vgg19_bn", 10, 0.25, True) == pytest.approx(
        size("vgg19_bn", 10, 1.0, True) / 16, rel=0.01
    )


def test_a_hub_checkpoint_gives_pytorchs_logits():
    try:
        model = classifiers.load("timm/mobilenetv3_small_100.lamb_in1k")
    except OSError as error:
        pytest.skip(str(error))
    cat = model.preprocessing.framing.picture(Image.fromarray(data.chelsea()))
    (logits,) = model.logits(np.asarray(cat)[None])
    # As timm and its own transform give them in PyTorch, for classes 0, 1, 2 and Egyptian cat.
    np.testing.assert_allclose(
        logits[[0, 1, 2, 285]], [-0.9955, -0.8002, -1.775, 7.6972], atol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [*models.FAMILIES[2:], "vgg19", "vgg16_bn"])
def test_imports_match_timm(architecture):
    import torch

    peer, ours = models.twins(architecture, 224 if "vgg" in architecture else 75)
    cat = np.asarray(ours.preprocessing.framing.picture(Image.fromarray(data.chelsea())))[None]
    expected = peer(torch.tensor(cat / np.float32(255)).permute(0, 3, 1, 2))
    np.testing.assert_allclose(ours.logits(cat), expected, atol=1e-3 * expected.abs().max().item())


def test_an_unknown_architecture_is_refused_before_any_download(monkeypatch):
    monkeypatch.setattr(extras, "is_installed", lambda package: False)
    with pytest.raises(ValueError, match="is a vit_base_patch16_224; offgate has"):
        classifiers.load("timm/vit_base_patch16_224.augreg_in1k")


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("side", [32, 100, 300])
def test_resizing_inside_a_model_is_pillows(interpolation, side):
    framing, photo = Framing(64, interpolation, 0.875), data.coffee()[:side, 100 : 100 + 2 * side]
    ours = framing.batch(jax.numpy.asarray(photo[None] / 255))[0] * 255
    assert np.abs(ours - np.asarray(framing.picture(Image.fromarray(photo)))).mean() < 0.5
    at_size = jax.numpy.asarray(photo[None, :32, :32] / 255)
    assert Framing(32, interpolation, 0.875).batch(at_size) is at_size
