"""Train a detector and set its boundaries, or refit a trained one's to a new source of images.

Example: offgate train_detector --detector=d1 --dataset=cifar100 --data_dir=DIR
Refit:   offgate train_detector --detector=cifar100-lite --images=DIR
"""

import dataclasses
import time
from typing import Any

import jax
import numpy as np

import qes
from experiments import classifiers, command, datasets, detectors
from experiments.classifiers import vetting
from experiments.classifiers.flags import ModelConfig, load_model
from experiments.classifiers.labels import knows
from experiments.classifiers.loading import name_of
from experiments.common import terminal
from experiments.common.checks import check_choice, check_range, parse_epsilon
from experiments.common.flags import flag, model_flag
from experiments.common.rows import Row, row
from experiments.common.tables import table
from experiments.detectors import detection, recipes, sources
from experiments.detectors.trial import COLUMNS, trial
from experiments.storage.results import Result

_SURROGATE = "cifar100-edge"
_TRAINING_PIXELS, _TEST_PIXELS, _BOUNDARY_PIXELS = (n * 32 * 32 for n in (4000, 1000, 200_000))
_MOST_FOR_BOUNDARIES = 5000
_READING = "The last line is what to expect from an attacker who has the detector's weights."
_MOST_PIXELS = 500 * 1024 * 1024  # Each sample is held in memory.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ModelConfig, command.Config):
    """Flags of offgate train_detector."""

    detector: str = flag("d1", path=True, plugin=True)
    """To train: d1, d2, d3, lite, lite10, channels such as 3,8,16, or your module:name. To refit
    only the boundaries: a shipped one such as cifar100-lite, or what this command wrote."""
    bits: int | None = None
    """Width of weights and activations: 4, 6, 8, 12 or 16. By default 16, and 8 for lite."""
    input_bits: int | None = None
    """Width at which a new detector reads pixels, such as 8 beside --bits=4. By default --bits."""
    model: Any = model_flag()
    """The classifier whose attacks it learns from and is tested on. By default cifar100-edge."""
    epsilon: str | float = flag("8/255", traced=True)
    """The largest budget. Its half, quarter and eighth are tested too."""
    method: str = "fast"
    """fast, or published for the paper's Algorithm 1."""
    traffic: str = "camera"
    """What the fast method learns from: camera, with JPEG, noise and sharpening, or lossless, which
    sees fainter attacks and none that is saved as JPEG."""
    epochs: int = flag(500, 1, 100_000)
    """For each layer, under --method=published. An epoch is 500 batches, as on all of CIFAR."""
    false_positive_rate: float = flag(0.05, 0.001, 0.5, traced=True)
    """Share of natural images that it may flag, over all its exits."""
    percentiles: str | None = flag(None, is_list=True, traced=True)
    """The paper's K,L,U instead of a rate, such as 92,30,5."""
    train_images: int | None = flag(None, 5, 100_000)
    """Most images to learn from: by default 4,000, and as few as 400 large ones."""
    boundary_images: int | None = flag(None, 5, 100_000)
    """Most images for the boundaries: by default 5,000, and as few as 200 large ones."""
    test_images: int | None = flag(None, 5, 100_000)
    """Most images to test on: by default 1,000, and as few as 100 large ones."""
    aware_steps: int = flag(20, 1, 100_000)
    """Most steps of each tactic of the attacker that knows the detector."""


@command.command
def run(config: Config) -> Result:
    """Trains a detector or refits its boundaries, and tests it on other images.

    There is a row for each kind of test image, and the file detector.safetensors.
    """
    budgets = detection.training_budgets(parse_epsilon(config.epsilon))
    percentiles = _percentiles(config.percentiles)
    shape, earlier = _starting_point(config)
    victim, dataset = _victim_and_data(config)
    side = dataset.test.images.shape[1]
    for name in ("train_images", "boundary_images", "test_images"):
        asked = getattr(config, name) or 0
        check_range(f"--{name}, at {side} pixels,", asked, 0, _MOST_PIXELS // side**2)

    def sample(split: datasets.Split, asked: int | None, pixels: int) -> datasets.Batch:
        """With the clean predictions as the labels to attack."""
        count = asked or max(pixels // side**2, pixels // 32**2 // 10)
        images = split.sample(count, config.seed).images
        return datasets.Batch(images, victim.logits(images).argmax(axis=1))

    if earlier is None:
        training = sample(dataset.train, config.train_images, _TRAINING_PIXELS)
        layers, origin = _train(config, shape, victim, training, budgets)
        origin["data"] = dataset.name
    else:
        layers, origin = earlier.detector.layers, earlier.origin
    held_out = _for_boundaries(config, dataset, refit=earlier is not None)
    saving, hardest = "as they are", held_out
    if earlier is None and origin["traffic"] == "camera":
        saving, hardest = recipes.hardest_saving(layers, held_out)
    terminal.say(f"Setting the boundaries on {len(held_out):,} natural images, {saving}")
    rate = None if config.percentiles else config.false_positive_rate
    detector = detection.with_boundaries(layers, hardest, rate, percentiles)
    origin |= row(
        boundary_data=dataset.name,
        boundary_images=len(held_out),
        boundary_saving=saving,
        requested_false_positive_rate=rate,
        percentiles=config.percentiles,
    )

    test = sample(dataset.test, config.test_images, _TEST_PIXELS)
    terminal.say(f"Testing on {len(test.images):,} other images")
    figures = trial(detector, victim, test, budgets, config.aware_steps, config.seed)
    usual = sources.usual_ranges(held_out, hardest)
    stored = detectors.Stored(detector, side, dataset.framing, origin, figures, usual)
    design = row(
        {"bits": detector.bits, "input_bits": int(detector.layers[0].bits_read)},
        {"parameters": shape.parameters, "macs": sum(shape.macs(side))},
    )
    return Result(
        [each | origin | design for each in figures],
        [table(figures, *COLUMNS), _READING, f"Made from {dataset.description}."],
        {detectors.FILE_NAME: detectors.to_bytes(stored)},
    )


def _percentiles(text: str | None) -> tuple[float, ...]:
    if text is None:
        return qes.PAPER_PERCENTILES
    try:
        middle, below, above = percentiles = tuple(map(float, str(text).split(",")))
        if 0 <= middle - below < middle + above <= 100 and min(below, above) >= 0:
            return percentiles
    except ValueError:
        pass
    raise ValueError(
        f"--percentiles must be K,L,U with K-L and K+U from 0 to 100, like 92,30,5, not {text!r}"
    )


def _starting_point(config: Config) -> tuple[qes.Architecture, detectors.Stored | None]:
    shape = detectors.architecture(config.detector)
    check_choice("--traffic", config.traffic, recipes.RECIPES)
    check_choice("--method", config.method, ("fast", "published"))
    if shape.head and config.method == "published":
        raise ValueError("--method=published cannot train lite's head")
    detectors.check_bits(config.detector, config.bits)
    is_new = detectors.untrained_shape(config.detector)
    if config.input_bits is not None:
        check_choice("--input_bits", config.input_bits, qes.BIT_WIDTHS)
        if not is_new:
            raise ValueError("--input_bits needs a shape to train, such as --detector=lite")
        shape = shape._replace(input_bits=config.input_bits)
    return shape, None if is_new else detectors.load(config.detector)


def _victim_and_data(config: Config) -> tuple[classifiers.Classifier, datasets.Dataset]:
    victim = load_model(config, "", _source(config))
    asked = config.framing if config.image_size else None
    dataset = datasets.load(config, asked or victim.preprocessing.framing)
    terminal.say(f"Using {dataset.description}")
    if config.model is None and dataset.name != "cifar100":
        terminal.say(f"Attacks are made on {_SURROGATE}; give your own classifier as --model")
    # A picture that was cut to its centre on reading must not be cut again.
    victim = classifiers.resized(victim) if dataset.framing else victim
    # Only the victim's predictions are attacked, so it may well know other classes.
    classes = dataset.class_names if knows(victim.class_names, dataset.class_names) else ()
    sample = vetting.sample_for([victim], dataset.validation, dataset.train)
    demands = vetting.Demands(above_chance=False, warn_only=config.warn_only)
    vetted = vetting.vet("", victim, sample, classes, demands)
    for line in (f"The model's input: {vetted.description}", *vetted.warnings):
        terminal.say(line)
    return vetted.model, dataset


def _source(config: Config) -> Any:
    return _SURROGATE if config.model in (None, "") else config.model


def _train(
    config: Config,
    shape: qes.Architecture,
    victim: classifiers.Classifier,
    batch: datasets.Batch,
    budgets: tuple[float, ...],
) -> tuple[tuple[qes.Layer, ...], Row]:
    fast, bits = config.method == "fast", config.bits or detectors.usual_bits(shape)
    terminal.say(f"Attacking {len(batch.images):,} training images")
    recipe = recipes.RECIPES[config.traffic] if fast else recipes.for_the_paper
    natural, adversarial, schedules = recipe(shape, victim.model, batch, budgets, config.seed)
    terminal.say(f"Training {config.detector} at {bits} bits")
    began = time.perf_counter()
    given = (jax.random.key(config.seed), shape, bits, natural, adversarial)
    layers = (
        qes.train(*given, schedules)
        if fast
        else detection.train_as_published(*given, qes.Published(config.epochs))
    )
    jax.block_until_ready(layers)
    return layers, row(
        detector=config.detector,
        method=config.method,
        traffic=config.traffic if fast else "lossless",
        model=name_of(_source(config)),
        train_images=len(batch.images),
        seed=config.seed,
        training_s=time.perf_counter() - began,
    )


def _for_boundaries(config: Config, dataset: datasets.Dataset, refit: bool) -> np.ndarray:
    """From the validation split. A refit trains nothing, so it tops up from the training split."""
    usual = min(_MOST_FOR_BOUNDARIES, _BOUNDARY_PIXELS // dataset.test.images.shape[1] ** 2)
    wanted = config.boundary_images or max(usual, 200)
    images = dataset.validation.sample(wanted, config.seed).images
    if not refit or len(images) == wanted:
        return images
    return np.concatenate([images, dataset.train.sample(wanted - len(images), config.seed).images])


if __name__ == "__main__":
    command.launch(Config, run)
