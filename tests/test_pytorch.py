"""Models that come from PyTorch: exported to ONNX, from the hub, or as modules."""

import json

import jax
import numpy as np
import onnxruntime
import pytest
import toy_models
from PIL import Image
from skimage import data

import attacks
import queueing
from experiments import attack, classifiers
from experiments.classifiers import extras, gradient_check
from experiments.common.batching import to_float
from experiments.datasets import Framing

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
PHOTO = Image.fromarray(data.chelsea())
SHORT = {"depths": (1, 1, 1, 1), "dims": (16, 16, 32, 32)}
SIZED = {"img_size": 64, "depth": 2}
# A small member of each family, with fewer layers where timm allows that.
FAMILIES = {
    "test_resnet": {},
    "test_efficientnet_gn": {},
    "test_nfnet": {},
    "test_byobnet": {},
    "tf_mobilenetv3_small_minimal_100": {},
    "mobilenetv2_035": {},
    "regnety_002": {},
    "densenet121": {"block_config": (2, 2), "growth_rate": 8},
    "convnext_atto": SHORT,
    "convnextv2_atto": SHORT,
    "cait_xxs24_224": {"img_size": 64, "depth": 1, "depth_token_only": 1},
    "edgenext_xx_small": {"depths": (1, 1, 1, 1)},
    "vit_tiny_patch16_224": SIZED,
    "swin_tiny_patch4_window7_224": {
        "img_size": 64,
        "depths": (2, 2),
        "num_heads": (3, 6),
        "window_size": 4,
    },
    "xcit_nano_12_p16_224": {"depth": 1, "cls_attn_layers": 1},
}


def with_random_weights(architecture, side=64, **arguments):
    """Every weight matters: timm starts many scales at or near 0."""
    import timm
    import torch

    torch.manual_seed(0)
    module = timm.create_model(architecture, num_classes=10, **arguments).requires_grad_(False)
    for parameter in (each for each in module.parameters() if each.abs().max() < 1e-4):
        parameter.uniform_(0.1, 0.3)
    for norm in (each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
    module(torch.rand(8, 3, side, side))
    return module.eval()


def in_pytorch(module, images):
    """The logits of NHWC images, and the gradient of the first class's."""
    import torch

    inputs = torch.tensor(images, requires_grad=True)
    logits = module(inputs.permute(0, 3, 1, 2))
    return logits.detach().numpy(), torch.autograd.grad(logits[:, 0].sum(), inputs)[0].numpy()


@jax.jit
def in_offgate(model, images):
    logits, pull_back = jax.vjp(model, images)
    return logits, pull_back(jax.numpy.zeros_like(logits).at[:, 0].set(1))[0]


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("architecture", FAMILIES)
def test_an_export_has_onnxruntimes_logits_and_pytorchs_gradient(architecture, dynamo, tmp_path):
    import torch

    module, path = with_random_weights(architecture, **FAMILIES[architecture]), tmp_path / "m.onnx"
    image = np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
    inputs = image.transpose(0, 3, 1, 2)
    free = {} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module, torch.tensor(inputs), path, input_names=["x"], dynamo=dynamo, **free)
    logits, gradient = in_offgate(classifiers.load(path).in_jax, image)
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"x": inputs})
    expected = in_pytorch(module, image)[1]
    error = np.linalg.norm(gradient - expected) / np.linalg.norm(expected)
    print(f"logits {np.abs(logits - theirs).max():.1e}, gradient {error:.1e}")
    np.testing.assert_allclose(logits, theirs, rtol=0, atol=1e-3 * min(1, np.ptp(theirs)))
    assert error < 1e-3


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_a_hub_model_answers_as_its_own_pipeline_does(name):
    import transformers

    try:
        model = classifiers.load(name)
    except OSError as error:
        pytest.skip(str(error))
    (best, *_) = transformers.pipeline("image-classification", name, device="cpu")(PHOTO)
    (ours,) = jax.nn.softmax(model.logits(np.asarray(PHOTO)[None]))
    assert model.class_names[ours.argmax()] == best["label"]
    assert ours.max() == pytest.approx(best["score"], abs=0.01)
    assert classifiers.class_positions(["n02124075"], model.class_names) == 285  # Egyptian cat.


@pytest.mark.parametrize(
    ("architecture", "arguments", "recipe"),
    [
        ("resnet18", {"global_pool": "max", "act_layer": "gelu", "output_stride": 16}, {}),
        ("resnet18", {}, {"input_size": (3, 64, 96)}),
        (
            "test_convnext",
            {"in_chans": 1},
            {"input_size": (1, 64, 64), "mean": [0.5], "std": [0.2]},
        ),
    ],
)
def test_a_timm_folder_is_computed_as_timm_does(
    architecture, arguments, recipe, tmp_path, monkeypatch
):
    import safetensors.torch
    import timm

    module = timm.create_model(architecture, num_classes=3, **arguments).eval()
    recipe = module.pretrained_cfg | {"input_size": (3, 64, 64), "num_classes": 3} | recipe
    config = {"architecture": architecture, "num_classes": 3, "model_args": arguments}
    config |= {"label_names": {"2": "c", "0": "a", "1": "b"}, "pretrained_cfg": recipe}
    (tmp_path / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_model(module, str(tmp_path / "model.safetensors"))
    model = classifiers.load(tmp_path)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=recipe))
    photo = PHOTO.convert("L" if "in_chans" in arguments else "RGB")
    expected = module(transform(photo)[None])
    ours = model.logits(np.asarray(model.preprocessing.framing.picture(photo.convert("RGB")))[None])
    np.testing.assert_allclose(ours, expected.detach(), atol=2e-3)
    assert model.class_names == ("a", "b", "c")
    recipe["crop_mode"] = "border"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=r"crop_mode .* but is 'border'"):
        classifiers.load(tmp_path)
    if arguments.get("global_pool"):
        monkeypatch.setattr(extras, "is_installed", lambda package: False)
        with pytest.raises(ValueError, match=r"sets global_pool, .* model_args, .* torch extra"):
            classifiers.load(tmp_path)


@pytest.mark.parametrize(
    ("side", "stop", "passes"),
    [(16, "last_step", 5), (24, "last_step", 5), (16, "best_step", 6), (24, "best_step", 2 * 6)],
)
def test_a_step_repeats_the_forward_pass_only_to_judge_a_resized_image(side, stop, passes):
    import torch

    torch.manual_seed(0)
    module, seen = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 3)), []
    module.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    classifier = classifiers.load(module, classifiers.Hints(framing=Framing(16)))
    images = to_float(np.random.default_rng(0).integers(0, 256, (12, side, side, 3), np.uint8))
    seen.clear()
    pgd = attacks.bim(classifier.model, 8 / 255, steps=5, stop=stop)
    key = jax.random.key(0)
    jax.block_until_ready(attacks.run(pgd, key, images, np.zeros(12, int), pool_size=12))
    assert sum(seen) == 12 * passes
    logits, _ = jax.vjp(classifier.model, images)
    np.testing.assert_allclose(logits, classifier.batch_logits(images), atol=1e-5)
    # Passes whose gradient is never asked for must not pile up.
    for shift in range(3 * queueing.cores()):
        jax.block_until_ready(jax.vjp(classifier.model, np.roll(images, shift))[0])
    assert len(classifier.deployed.runtime._kept) <= 2 * queueing.cores()


def test_any_module_is_attacked_with_its_own_gradient(tmp_path):
    import torch

    dense = {name: torch.tensor(x) for name, x in toy_models.nearest(toy_models.COLOURS).items()}

    class TrimmedMean(torch.nn.Module):
        """It has two outputs, and in training it drops half of what it sees."""

        def __init__(self):
            super().__init__()
            self.dropout = torch.nn.Dropout()

        def forward(self, images):
            colour = self.dropout(images.flatten(2).sort().values[..., 8:-8].mean(2))
            return {"colour": colour, "logits": colour @ dense["w"].T + dense["c"]}

    module, images = TrimmedMean(), np.random.default_rng(0).random((9, 16, 16, 3), np.float32)
    model = classifiers.load(module, classifiers.Hints(framing=Framing(16)))
    assert module.training
    expected = in_pytorch(lambda x: TrimmedMean().eval()(x)["logits"], images)
    for ours, theirs in zip(in_offgate(model.model, images), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    folder = toy_models.pictures(tmp_path, each=3)
    flags = {"image_size": 16, "epsilon": 0.25, "precision": "8bit"}
    (row,) = attack.run(attack.Config(model=module, images=folder, **flags)).rows
    assert (row["clean_accuracy"], row["attacked_accuracy"]) == (1, 0)


def test_a_timm_module_brings_its_recipe_and_may_be_a_twin(tmp_path):
    import timm
    import torch

    module = with_random_weights("test_resnet")
    torch.onnx.export(module, torch.zeros(1, 3, 160, 160), tmp_path / "m.onnx", dynamo=False)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    model, photo = classifiers.load(module), np.asarray(PHOTO)[None]
    np.testing.assert_allclose(model.logits(photo), module(transform(PHOTO)[None]), atol=1e-4)
    _, mean, std, *_ = model.preprocessing
    with_twin = classifiers.load(tmp_path / "m.onnx", classifiers.Hints(mean, std, twin=module))
    assert gradient_check.distance(with_twin, to_float(photo)) < 1e-3
