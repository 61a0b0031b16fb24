"""The detector's training and scoring beside the paper's method in PyTorch, and its export."""

import functools
import itertools
import statistics
import time

import jax
import numpy as np

import attacks
import qes
from experiments import classifiers, datasets, detectors
from experiments.benchmarks.flags import Config
from experiments.benchmarks.timing import on_a_gpu, timed
from experiments.common import terminal
from experiments.common.rows import Row, row
from experiments.common.tables import Column, table
from experiments.detectors import detection
from experiments.storage.results import Result

PEERS = ("torch", "onnx", "onnxruntime")
_TRAINING_IMAGES, _SCORED_IMAGES, _BITS, _RATE = 4000, 10_000, 16, 0.05
_Pair = tuple[np.ndarray, np.ndarray]  # Natural and adversarial images.
_PEER_EPOCHS = 10
_PEER_SETTINGS = tuple(itertools.product((16, 32, 100, 250), (False, True)))  # Batch size, split.


def race(config: Config) -> Result:
    dataset = datasets.load(config, datasets.Framing(32))
    victim = classifiers.load("cifar100-edge")

    def sample(split: datasets.Split, count: int) -> datasets.Batch:
        images = split.sample(count, config.seed).images
        return datasets.Batch(images, victim.logits(images).argmax(axis=1))

    terminal.say("Making adversarial images")
    train, test = sample(dataset.train, _TRAINING_IMAGES), sample(dataset.test, config.test_images)
    budgets = detection.training_budgets(8 / 255)
    mixed, strong = (
        detection.attacked_for_training(victim.model, train, config.seed, each)
        for each in (budgets, budgets[-1:])
    )
    attacked = detection.attacked("pgd", attacks.pgd(victim.model, 4 / 255), test, config.seed)
    held_out = dataset.validation.sample(1000, config.seed).images
    natural = dataset.test.sample(_SCORED_IMAGES, config.seed).images

    varied = detectors.partly_recompressed(train.images)
    ours, training = _train_ours(config, (varied, mixed), held_out, (test.images, attacked))
    theirs = _train_peer(config, (train.images, strong), held_out, (test.images, attacked))
    training = [
        each | {"speedup": theirs["wall_s"] / each["wall_s"]} for each in (theirs, *training)
    ]
    scoring = _score(config, ours, held_out, natural)
    latency = [r for name in detectors.SHIPPED for r in _latency(name, natural, attacked)]
    first = Column("First call, s", "first_s", ".1f")
    tables = [
        table(
            training,
            Column(f"Training on {len(train.images):,} pairs", "racer"),
            Column("Seconds", "wall_s", ".1f"),
            Column("ROC AUC, PGD 4/255", "roc_auc", ".3f"),
            Column("Times PyTorch", "speedup", ".1f"),
            first,
        ),
        table(
            scoring,
            Column(f"Scoring {len(natural):,} natural images", "racer"),
            Column("Layers run", "layers_run", ".2f"),
            Column("Seconds", "wall_s", ".4f"),
            Column("Times PyTorch's same work", "same_work_speedup", ".1f"),
            Column("Times the first row", "speedup", ".1f"),
            first,
        ),
        table(
            latency,
            Column("onnxruntime, one thread", "racer"),
            Column("Exit", "exit_layer"),
            Column("Images", "images", ","),
            Column("Median, µs", "latency_us", ".1f"),
            Column("Decisions as in JAX", "agreement", ".2%"),
        ),
    ]
    return Result([*training, *scoring, *latency], list(tables))


def _train_ours(
    config: Config, images: _Pair, held_out: np.ndarray, test: _Pair
) -> tuple[dict[str, qes.Detector], list[Row]]:
    pairs, trained, rows = detection.training_pairs(*images, config.seed), {}, []
    for name, bits in (("d1", _BITS), ("lite", 8)):
        terminal.say(f"Timing the training of {name}")
        given = (jax.random.key(config.seed), qes.ARCHITECTURES[name], bits, *pairs)
        timing = timed(functools.partial(qes.train, *given), 1)
        trained[name] = detection.with_boundaries(timing.output, held_out, _RATE)
        auc = qes.roc_auc(*(detection.detect(trained[name], kind).score for kind in test))
        rows.append(
            row(
                race="training",
                racer=f"offgate, {name}",
                wall_s=timing.wall_s,
                first_s=timing.first_s,
                roc_auc=auc,
            )
        )
    return trained, rows


def _train_peer(config: Config, images: _Pair, held_out: np.ndarray, test: _Pair) -> Row:
    """It is stopped long before its 500 epochs, and its AUC shows how far it had come."""
    import torch

    from experiments.benchmarks.torch_detector import TorchDetector

    terminal.say(f"Timing {_PEER_EPOCHS} epochs of Algorithm 1 in PyTorch")
    torch.manual_seed(config.seed)
    peer, pairs = TorchDetector(_BITS, _device()), detection.training_pairs(*images, config.seed)
    began = time.perf_counter()
    peer.train(qes.ARCHITECTURES["d1"], [np.asarray(kind) for kind in pairs], _PEER_EPOCHS)
    seconds = time.perf_counter() - began
    boundaries = qes.fit_boundaries(peer.layer_scores(held_out))
    auc = qes.roc_auc(*(qes.decide(boundaries, peer.layer_scores(kind)).score for kind in test))
    racer = f"PyTorch, d1, {_PEER_EPOCHS} passes of Algorithm 1"
    return row(race="training", racer=racer, wall_s=seconds, roc_auc=auc)


def _score(
    config: Config, trained: dict[str, qes.Detector], held_out: np.ndarray, images: np.ndarray
) -> list[Row]:
    """The peer runs our d1's weights, so the exits are the same under the same boundaries."""
    from experiments.benchmarks.torch_detector import TorchDetector

    peer, layers = TorchDetector(_BITS, _device()), trained["d1"].layers
    peer.adopt(layers)
    limits, rows = [float(layer.limit) for layer in layers], []
    racers = {
        "d1, the paper's boundaries": detection.with_boundaries(layers, held_out),
        "d1, our default boundaries": trained["d1"],
        "lite": trained["lite"],
    }
    for name, detector in racers.items():
        terminal.say(f"Timing {name}")
        jax.clear_caches()
        ours = timed(functools.partial(detection.detect, detector, images), config.repeats)
        figures = row(race="scoring", images=len(images), layers_run=ours.output.exit_layer.mean())
        if detector.layers[0].head is None:
            flags = functools.partial(peer.flags, images, detector.boundaries, limits)
            timings = (
                timed(functools.partial(flags, *each), config.repeats) for each in _PEER_SETTINGS
            )
            theirs = min(timings, key=lambda timing: timing.wall_s)
            if np.mean(theirs.output != ours.output.adversarial) > 0.002:
                raise ValueError("the racers' detectors disagree on more than 0.2% of the images")
            rows.append(row(figures, racer=f"PyTorch, {name}", wall_s=theirs.wall_s))
            figures["same_work_speedup"] = theirs.wall_s / ours.wall_s
        rows.append(
            row(figures, racer=f"offgate, {name}", wall_s=ours.wall_s, first_s=ours.first_s)
        )
    return [each | {"speedup": rows[0]["wall_s"] / each["wall_s"]} for each in rows]


def _latency(name: str, *kinds: np.ndarray) -> list[Row]:
    import onnxruntime

    from experiments.detectors.onnx_export import to_onnx

    detector, images = detectors.load(name).detector, np.concatenate(kinds)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = to_onnx(detector).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    by_exit: dict[int, list[tuple[float, bool]]] = {}
    for image, expected in zip(images, detection.detect(detector, images).adversarial, strict=True):
        began = time.perf_counter()
        _, flagged, exit_layer = session.run(None, {"image": image})
        seconds = time.perf_counter() - began
        by_exit.setdefault(int(exit_layer), []).append((seconds, flagged == expected))
    return [
        row(
            race="export",
            racer=name,
            exit_layer=exit_layer,
            images=len(calls),
            latency_us=1e6 * statistics.median(seconds for seconds, _ in calls),
            agreement=np.mean([same for _, same in calls]),
        )
        for exit_layer, calls in sorted(by_exit.items())
    ]


def _device() -> str:
    return "cuda" if on_a_gpu() else "cpu"
