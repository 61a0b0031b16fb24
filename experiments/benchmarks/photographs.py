"""Ten steps of PGD at 224 pixels beside torchattacks, with the model from timm and from ONNX."""

import functools
import tempfile
from pathlib import Path

import jax
import numpy as np

import attacks
from experiments import classifiers, datasets
from experiments.benchmarks.flags import Config
from experiments.benchmarks.models import twins
from experiments.benchmarks.timing import on_a_gpu, timed
from experiments.common import terminal
from experiments.common.batching import to_float
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.storage.results import Result

PEERS = ("torch", "timm", "torchattacks", "onnx", "onnxruntime")
_MODELS = ("mobilenetv3_small_100", "resnet18", "vit_tiny_patch16_224")
_SIDE, _EPSILON, _STEPS = 224, 8 / 255, 10
_IMAGES_ON_A_CPU, _IMAGES_ON_A_GPU = 16, 256
_LEAST_ALIKE = 0.9
_COLUMNS = (
    Column("Ten steps of PGD", "racer"),
    Column("From", "origin"),
    Column("Images", "images"),
    Column("torchattacks, s", "peer_s", ".2f"),
    Column("offgate", "wall_s", ".2f"),
    Column("Times torchattacks", "speedup", ".2f"),
    Column("First call, s", "first_s", ".1f"),
)


def race(config: Config) -> Result:
    count = config.race_images or (_IMAGES_ON_A_GPU if on_a_gpu() else _IMAGES_ON_A_CPU)
    framing = datasets.Framing(_SIDE)
    sample = datasets.load(config, framing).test.sample(count, config.seed).images
    images = framing.pictures(sample)
    rows = [each for name in config.cases(_MODELS) for each in _race(name, images, config.repeats)]
    return Result(rows, [table(rows, *_COLUMNS)])


def _race(architecture: str, images: np.ndarray, repeats: int) -> list[Row]:
    import torch
    import torchattacks

    from experiments.benchmarks.attack_peers import run_in_batches

    terminal.say(f"Racing PGD on {architecture}")
    peer, from_timm = twins(architecture, _SIDE)
    models = {"timm": classifiers.resized(from_timm)}
    clean, labels = to_float(images), models["timm"].logits(images).argmax(axis=1)
    with tempfile.TemporaryDirectory() as folder:
        path, blank = Path(folder, "model.onnx"), torch.zeros(1, 3, _SIDE, _SIDE)
        torch.onnx.export(
            peer, blank, path, input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False
        )
        models["ONNX"] = classifiers.load(path)
    torch.backends.cudnn.benchmark = True
    peer = peer.to("cuda" if on_a_gpu() else "cpu", memory_format=torch.channels_last)
    pgd = torchattacks.PGD(peer, _EPSILON, _EPSILON / 4, _STEPS)
    theirs = functools.partial(run_in_batches, layout=torch.channels_last)
    peer_s = min(
        timed(functools.partial(theirs, pgd, clean, labels, size), repeats).wall_s
        for size in (len(images), len(images) // 4)
    )
    # At a GPU's usual precision, a deep random network's gradient is mostly rounding error.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        their_step = theirs(torchattacks.FGSM(peer, _EPSILON), clean[:1], labels[:1], 1)
    key, rows = jax.random.key(0), []
    for origin, model in models.items():
        jax.clear_caches()
        attack = attacks.pgd(model.model, _EPSILON, _STEPS, eight_bit=False)
        ours = timed(functools.partial(attacks.run, attack, key, clean, labels), repeats)
        step = attacks.run(attacks.fgsm(model.model, _EPSILON), key, clean[:1], labels[:1]).images
        if not (alike := np.isclose(step, their_step, atol=1e-4).mean()) > _LEAST_ALIKE:
            raise ValueError(f"on {architecture}, the racers move only {alike:.0%} of pixels alike")
        rows.append(
            row(
                {"racer": architecture, "origin": origin, "images": len(images)},
                {"peer_s": peer_s, "wall_s": ours.wall_s, "first_s": ours.first_s},
                speedup=peer_s / ours.wall_s,
            )
        )
    return rows
