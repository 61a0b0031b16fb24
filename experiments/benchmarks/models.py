"""A forward pass with the input's gradient for every family, beside timm in PyTorch."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import attacks
import queueing
from experiments import classifiers
from experiments.benchmarks.flags import Config
from experiments.benchmarks.timing import on_a_gpu, timed
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.storage.results import Result

PEERS = ("timm", "torch")
FAMILIES = (
    "vgg16",
    "vgg19",
    "resnet18",
    "resnet50",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "tf_efficientnetv2_s",
    "tf_efficientnetv2_l",
)
_SIDE, _STEPS = 224, 10


def twins(architecture: str, side: int) -> tuple[Any, classifiers.Classifier]:
    """A timm model with random weights and settled batch norms, and its import."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(0)
    peer = timm.create_model(architecture, num_classes=10).requires_grad_(False)
    for norm in (each for each in peer.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
        norm.weight.uniform_(0.2, 0.6)  # Smaller than 1, or depth makes the gradient chaotic.
    peer(torch.rand(4, 3, side, side))
    recipe = dict(peer.pretrained_cfg, input_size=(3, side, side), mean=(0, 0, 0), std=(1, 1, 1))
    with tempfile.TemporaryDirectory() as folder:
        config = {"architecture": architecture, "num_classes": 10, "pretrained_cfg": recipe}
        Path(folder, "config.json").write_text(json.dumps(config))
        safetensors.torch.save_model(peer, str(Path(folder, "model.safetensors")))
        return peer.eval(), classifiers.load(folder)


def race(config: Config) -> Result:
    seed, repeats = config.seed, config.repeats
    on_gpu = on_a_gpu()
    images = np.random.default_rng(seed).random((32 if on_gpu else 8, _SIDE, _SIDE, 3), np.float32)
    rows = [
        _race(architecture, images, "cuda" if on_gpu else "cpu", repeats)
        for architecture in config.cases(FAMILIES)
    ]
    columns = (
        Column(f"{len(images)} images of {_SIDE} pixels", "racer"),
        Column("PyTorch, ms an image", "peer_ms", ".2f"),
        Column("offgate", "our_ms", ".2f"),
        Column("Times PyTorch", "speedup", ".2f"),
        Column("As a step of PGD", "step_ms", ".2f"),
        Column("Times PyTorch", "step_speedup", ".2f"),
        Column("First call, s", "first_s", ".1f"),
    )
    return Result(rows, [table(rows, *columns)])


def _race(architecture: str, images: np.ndarray, device: str, repeats: int) -> Row:
    import torch

    terminal.say(f"Timing {architecture}")
    torch.backends.cudnn.benchmark = True
    torch.cuda.empty_cache()  # The two sides share a GPU's memory.
    peer, classifier = twins(architecture, _SIDE)
    peer = peer.to(device, memory_format=torch.channels_last)
    peer_images = torch.tensor(images, device=device).permute(0, 3, 1, 2).requires_grad_()

    def peer_gradient() -> Any:
        (gradient,) = torch.autograd.grad(peer(peer_images)[:, 0].sum(), peer_images)
        gradient[0, 0, 0, 0].item()  # Waits for a GPU.
        return gradient

    gradient = functools.partial(_gradient, jax.device_put(images), classifier.model)
    theirs, ours = timed(peer_gradient, repeats), timed(gradient, repeats)
    # At a GPU's usual precision, a deep random network's gradient is mostly rounding error.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = peer_gradient().permute(0, 2, 3, 1).cpu().flatten()
    agreement = np.corrcoef(expected, ours.output.ravel())[0, 1]
    if not agreement > 0.98:
        raise ValueError(
            f"the racers' gradients of {architecture} correlate by only {agreement:.3f}"
        )
    # The whole step, as attacks take it: memory is reused, and each core has its own images.
    attack, labels = attacks.pgd(classifier.model, 8 / 255, _STEPS), np.zeros(len(images), int)
    pool_size = len(images) if device == "cuda" else max(1, len(images) // queueing.cores())
    steps = timed(
        functools.partial(attacks.run, attack, jax.random.key(0), images, labels, pool_size), 1
    )
    return row(
        step_ms=1000 * steps.wall_s / _STEPS / len(images),
        step_speedup=theirs.wall_s * _STEPS / steps.wall_s,
        racer=architecture,
        peer_ms=1000 * theirs.wall_s / len(images),
        our_ms=1000 * ours.wall_s / len(images),
        speedup=theirs.wall_s / ours.wall_s,
        first_s=ours.first_s,
    )


_gradient = jax.jit(jax.grad(lambda images, model: model(images)[:, 0].sum()))
