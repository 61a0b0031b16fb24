"""Train a classifier from scratch, or fine-tune a stored one, and calibrate its gates.

Example: offgate train_classifier --model=convnet-m --dataset=cifar100 --data_dir=DIR

After an interruption, the same command resumes.
"""

import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np

import attacks
from experiments import attackers, classifiers, command, datasets
from experiments.classifiers import hardening, probing
from experiments.common import terminal
from experiments.common.checks import check_choice, check_range, parse_epsilon
from experiments.common.flags import flag
from experiments.common.rows import Row, row
from experiments.common.tables import Column, listing
from experiments.detectors import any_kind
from experiments.storage.cache import Cache
from experiments.storage.results import Result

_PGD_STEPS, _PIXELS_FOR_PGD = 20, 1000 * 64 * 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(datasets.DataConfig, command.Config):
    """Flags of offgate train_classifier."""

    model: str = flag("convnet-m", path=True)
    """To start afresh: convnet-s, -m or -l, vgg16, vgg19, resnet18, resnet50, mobilenetv2,
    mobilenetv3_small, efficientnetv2_s or _l. To fine-tune: timm/NAME, a shipped name or a path."""
    width: float = flag(1.0, 0.05, 4)
    """Multiplies a fresh model's channels."""
    small_stem: bool | None = None
    """Fewer strides at a fresh model's start. By default, for images of up to 64 pixels."""
    epochs: int = flag(20, 1)
    """Passes over the training split."""
    batch_size: int = flag(128, 2)
    """Images in each step."""
    optimiser: str | None = None
    """sgd or adamw. By default sgd from scratch, and adamw to fine-tune."""
    learning_rate: float | None = flag(None, 0, 10)
    """The peak of the schedule. By default 0.1 for sgd and 0.001 for adamw."""
    weight_decay: float | None = flag(None, 0, 1)
    """Applied to kernels only. By default 0.0005 for sgd and 0.05 for adamw."""
    label_smoothing: float = flag(0.0, 0, 1)
    """Share of each target that is spread over all classes."""
    cutout: float = flag(0.0, 0, 1)
    """Side of a randomly blanked square, as a share of the image's."""
    adversarial_epsilon: str | float | None = None
    """Learn from images attacked within this budget, such as 8/255."""
    adversarial_steps: int | None = flag(None, 1, 100)
    """Steps of that attack: one is N-FGSM, and more are PGD. By default 1; 10 with --detector."""
    self_distil: bool = False
    """Keep a running average of the weights, and let it soften the labels."""
    detector: str | None = flag(None, path=True, plugin=True)
    """Learn only from attacks that try to pass this: a trained detector, or your module:name."""
    head_only: bool = False
    """Fine-tune the last layer alone, in one pass over the images. It is far faster, and worse."""
    train_images: int | None = flag(None, 2)
    """Most images to learn from. By default the whole training split."""
    test_images: int | None = flag(None, 2)
    """Most images of the validation split, and of the test split. By default all."""
    offload_rate: float = flag(0.46, 0, 1)
    """Share of the validation split that the stored gates send to the cloud."""


@command.command
def run(config: Config) -> Result:
    """Trains and calibrates a classifier. It returns one row, and the file model.safetensors."""
    recipe = _recipe(config)
    start, dataset = _starting_point(config)
    terminal.say(f"Training {config.model} on {dataset.description}")
    detector = _detector(config, dataset)
    began = time.perf_counter()
    if config.head_only:
        settings: Row = {"head_only": True, "epochs": 1}
        trained = probing.with_fitted_head(start, dataset.train)
    else:
        settings = recipe._asdict()
        trained = classifiers.train(start, dataset.train, recipe, config.seed, detector)
    seconds = time.perf_counter() - began
    origin = row(
        settings,
        train_images=len(dataset.train.images),
        model=Path(config.model).name,
        detector=config.detector and Path(config.detector).name,
        data=dataset.name,
        seed=config.seed,
    )
    trained = dataclasses.replace(
        classifiers.calibrated(trained, dataset, config.offload_rate), origin=origin
    )
    figures = row(
        origin,
        parameters=trained.weights.size,
        training_s=seconds,
        validation_accuracy=_accuracy(trained, dataset.validation),
        test_accuracy=_accuracy(trained, dataset.test),
        pgd_accuracy=_pgd_accuracy(trained, dataset.test, recipe.adversarial_epsilon, config.seed),
        temperature=trained.temperature,
        **{f"{name}_threshold": value for name, value in trained.thresholds.items()},
    )
    summary = listing(
        figures,
        Column("Parameters", "parameters", ","),
        Column("Training, s", "training_s", ".0f"),
        Column("Validation accuracy", "validation_accuracy", ".2%"),
        Column("Test accuracy", "test_accuracy", ".2%"),
        *[Column("Under PGD", "pgd_accuracy", ".2%")] * bool(recipe.adversarial_epsilon),
        Column("Temperature", "temperature", ".3f"),
    )
    files = {classifiers.FILE_NAME: classifiers.to_bytes(trained)}
    return Result([figures], [summary, f"Trained on {dataset.description}."], files)


def trained_once(data: datasets.DataConfig, **flags: Any) -> classifiers.Classifier:
    """The classifier that this command trains on `data` with `flags`, kept in the cache."""
    source = {n: getattr(data, n) for n in ("dataset", "data_dir", "images", "split_seed")}
    config = Config(**source, **flags)

    def train() -> bytes:
        terminal.say(f"{config.model} is trained once, and kept in {cache.folder}")
        trained = run(config)
        terminal.show(trained.summary)
        return trained.files[classifiers.FILE_NAME]

    cache = Cache(run, flags, *_starting_point(config))
    return classifiers.load(cache.keep_file("model", train))


def _recipe(config: Config) -> classifiers.Recipe:
    if config.head_only:
        _check_head_only(config)
    optimiser = config.optimiser or (
        "sgd" if config.model in classifiers.ARCHITECTURES else "adamw"
    )
    check_choice("--optimiser", optimiser, classifiers.OPTIMISERS)
    usual = classifiers.Recipe(
        config.epochs, config.batch_size, optimiser, *classifiers.OPTIMISERS[optimiser]
    )
    given = {n: getattr(config, n) for n in usual._fields if getattr(config, n) is not None}
    if config.adversarial_epsilon is not None:
        given["adversarial_epsilon"] = parse_epsilon(
            config.adversarial_epsilon, flag="--adversarial_epsilon"
        )
    elif config.detector is not None or config.adversarial_steps is not None:
        raise ValueError("--detector and --adversarial_steps need an --adversarial_epsilon")
    if config.detector is not None:
        steps = given.setdefault("adversarial_steps", hardening.STEPS_PAST_A_DETECTOR)
        check_range("--adversarial_steps, with a --detector,", steps, hardening.SAFE_STEPS, 100)
    return usual._replace(**given)


def _check_head_only(config: Config) -> None:
    if config.model in classifiers.ARCHITECTURES:
        raise ValueError(f"--head_only needs a trained --model, and {config.model} is fresh")
    for name in classifiers.Recipe._fields:
        if getattr(config, name) != getattr(Config, name):
            raise ValueError(f"--{name} does not apply to --head_only")


def _detector(config: Config, dataset: datasets.Dataset) -> attacks.Suspicion | None:
    if config.detector is None:
        return None
    detector, warnings = any_kind.ready(config.detector, dataset.train.images)
    for line in warnings:
        terminal.say(line)
    return any_kind.suspicion_of(detector)


def _starting_point(config: Config) -> tuple[classifiers.Classifier, datasets.Dataset]:
    if config.model in classifiers.ARCHITECTURES:
        dataset = _labelled(config, datasets.Framing(config.image_size or 32))
        shape = (config.image_size, config.width, config.small_stem)
        return classifiers.untrained(config.model, dataset, config.seed, *shape), dataset
    if config.width != 1 or config.small_stem is not None:
        raise ValueError("--width and --small_stem are for fresh models only")
    try:
        trained = classifiers.load(config.model)
    except FileNotFoundError as error:
        raise ValueError(f"{error}, {', '.join(classifiers.ARCHITECTURES)}") from None
    own = trained.preprocessing.framing
    trained = classifiers.resized(trained, config.image_size or (own and own.image_size))
    dataset = _labelled(config, trained.preprocessing.framing)
    start = classifiers.with_classes(trained, dataset.class_names)
    return start, classifiers.relabel(dataset, start.class_names)


def _labelled(config: Config, framing: datasets.Framing | None) -> datasets.Dataset:
    dataset = datasets.load(config, framing)
    if len(dataset.class_names) < 2:
        raise ValueError("training needs labels: put the images in a sub-folder for each class")

    def at_most(split: datasets.Split, count: int | None) -> datasets.Split:
        return datasets.Split(*split.sample(count, seed=0)) if count else split

    return dataset._replace(
        train=at_most(dataset.train, config.train_images),
        validation=at_most(dataset.validation, config.test_images),
        test=at_most(dataset.test, config.test_images),
    )


def _accuracy(classifier: classifiers.Classifier, split: datasets.Split) -> float:
    return float(np.mean(classifier.logits(split.images).argmax(axis=1) == split.labels))


def _pgd_accuracy(
    classifier: classifiers.Classifier, split: datasets.Split, epsilon: float, seed: int
) -> float | None:
    if not epsilon:
        return None
    count = int(np.clip(_PIXELS_FOR_PGD // split.images.shape[1] ** 2, 100, 1000))
    images, labels = split.sample(count, seed)
    attack = attacks.pgd(classifier.model, epsilon, _PGD_STEPS, epsilon >= 1 / 255, "first_success")
    perturber = attackers.Perturber.of(attack)
    sent, _ = attackers.AttackRunner(seed).perturb("pgd", perturber, images, labels)
    return float(np.mean(classifier.logits(sent).argmax(axis=1) == labels))


if __name__ == "__main__":
    command.launch(Config, run)
