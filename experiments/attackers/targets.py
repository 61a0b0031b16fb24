"""The model, gate and images that `offgate attack` was pointed at."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import attacks
from experiments import classifiers, datasets
from experiments.attackers.flags import Config
from experiments.attackers.own_defences import check_gate, defence_named
from experiments.classifiers import Classifier, reading, vetting
from experiments.classifiers.flags import load_model
from experiments.common import plugins
from experiments.common.checks import check_threshold
from experiments.datasets import Images, Split

_USUAL_TEST_IMAGES, _USUAL_OFFLOAD_RATE = 1000, 0.46
_PIXELS_FOR_FITTING = 7000 * 64 * 64  # A universal perturbation's images are held in memory.
_FEWEST_FOR_A_THRESHOLD, _IMAGES_FOR_A_THRESHOLD = 5, 1000
_IMAGES_TO_TRY_A_GATE = 32


class Pictures(NamedTuple):
    """The images to attack, and other images of their source on which to fit things."""

    images: Images
    labels: np.ndarray  # Of the images' own classes.
    names: list[Path]  # The PNG that each becomes.
    class_names: tuple[str, ...]
    training: Split  # For a universal perturbation, which needs them apart from `images`.
    validation: Split
    notes: tuple[str, ...] = ()  # On a folder's splits, and the files that are left out.


class Target(NamedTuple):
    """What `offgate attack` attacks, with notes on what was assumed in loading it."""

    model: Classifier
    gate: attacks.Gate
    surrogate: tuple[attacks.Model, attacks.Gate | None] | None
    pictures: Pictures
    labels: np.ndarray | None  # Of the model's classes.
    notes: list[str]
    defence: attacks.Defence | None = None
    detector: attacks.Suspicion | None = None
    mask: np.ndarray | None = None


def load_target(config: Config, held_out: bool, gradients: bool) -> Target:
    """Loads the model, the gate and the images that the flags name.

    With `held_out`, a folder is split 7:1:2 and only the last part is attacked, as is only the
    test folder among folders of splits. Without `gradients`, the model need only answer.
    """
    usual = "cifar100-edge" if config.dataset == "cifar100" else None
    source = usual if config.model in (None, "") else config.model
    if source is None:
        raise ValueError(f"name the --model, such as {next(iter(classifiers.SHIPPED))}")
    if config.images is None and config.dataset is None:
        raise ValueError("name the images to attack, with --images or --dataset")
    model = load_model(config, "", source)
    framing = reading.first_step(config, model)
    pictures = _from_folder(config, framing, held_out) if config.images else _from_data_set(config)
    model, read = reading.after(getattr(pictures.images, "framing", None), model)
    sample = vetting.sample_for([model], pictures.validation)
    demands = vetting.Demands(gradients, above_chance=False, warn_only=config.warn_only)
    vetted = vetting.vet("", model, sample, pictures.class_names, demands)
    model, labels = vetted.model, None
    notes = [f"The model's input: {read}{vetted.description}.", *vetted.warnings, *pictures.notes]
    if pictures.class_names:
        positions = classifiers.class_positions(pictures.class_names, model.class_names)
        labels = positions[pictures.labels]
    model = dataclasses.replace(model, temperature=config.temperature or model.temperature)
    name, threshold = config.gate or "margin", config.threshold
    if threshold is not None:
        check_threshold(name, threshold, len(model.class_names))
    elif config.offload_rate is None:
        threshold = model.thresholds.get(name)
    if (
        threshold is None
        and config.gate
        and len(pictures.validation.images) < _FEWEST_FOR_A_THRESHOLD
    ):
        raise ValueError("too few images to fit the gate's threshold on; give it as --threshold")
    gate = _gate(config, model, threshold, pictures)
    if threshold is None:
        notes.append(f"The {name} threshold was fitted to clean images: {gate.threshold:.4g}.")
    defence = None
    if config.defence is not None:
        defence = defence_named("--defence", config.defence, pictures.images)
    if config.surrogate is None:
        return Target(model, gate, None, pictures, labels, notes, defence)
    other = load_model(config, "surrogate_", config.surrogate)
    demands, shared = demands._replace(gradients=True), () if config.gate else model.class_names
    vetted = vetting.vet("surrogate_", other, sample, (), demands, shared)
    notes += [f"The surrogate's input: {vetted.description}.", *vetted.warnings]
    surrogate = _surrogate(config, vetted.model, model, pictures)
    return Target(model, gate, surrogate, pictures, labels, notes, defence)


def fitting_images(split: Split, most: int, seed: int) -> np.ndarray:
    """A sample of up to `most` images from `split`: fewer if they would take much memory."""
    _, height, width, _ = split.images.shape
    return split.sample(min(most, max(_PIXELS_FOR_FITTING // (height * width), 32)), seed).images


def _surrogate(
    config: Config, other: Classifier, model: Classifier, pictures: Pictures
) -> tuple[attacks.Model, attacks.Gate | None]:
    if config.gate:  # Doubt needs no common classes.
        return other.model, _gate(config, other, other.thresholds.get(config.gate), pictures)
    return classifiers.reordered(other, model.class_names, ("attacked", "surrogate")).model, None


def _gate(
    config: Config, model: Classifier, threshold: float | None, pictures: Pictures
) -> attacks.Gate:
    rule = plugins.choose("--gate", config.gate or "margin", attacks.GATES)
    if callable(rule):
        logits = model.logits(fitting_images(pictures.validation, _IMAGES_TO_TRY_A_GATE, seed=0))
        check_gate(str(config.gate), rule, logits, model.temperature)
    if threshold is not None:
        return attacks.Gate(rule, threshold, model.temperature)
    logits = model.logits(fitting_images(pictures.validation, _IMAGES_FOR_A_THRESHOLD, seed=0))
    rate = config.offload_rate or _USUAL_OFFLOAD_RATE
    fitted = attacks.fit_gate(rule, logits, model.temperature, rate, jax.random.key(0))
    return attacks.Gate(rule, float(fitted.threshold), model.temperature)


def _from_data_set(config: Config) -> Pictures:
    dataset = datasets.load(config)
    images, labels = dataset.test.sample(config.test_images or _USUAL_TEST_IMAGES, config.seed)
    names = [Path(dataset.class_names[label], f"{n:05}.png") for n, label in enumerate(labels)]
    return Pictures(images, labels, names, dataset.class_names, dataset.train, dataset.validation)


def _from_folder(config: Config, framing: datasets.Framing | None, held_out: bool) -> Pictures:
    datasets.check_one_source(config)
    root = Path(str(config.images))
    folder = datasets.read_folder(root, framing, config.image_labels, config.split_seed)
    parts = folder.parts or [np.arange(len(folder.names))] * 3
    if folder.parts and not all(map(len, parts)):
        raise ValueError(f"{root} has too few images to fill three splits; pass one of its folders")
    if held_out and not folder.parts:
        contents = (path.read_bytes() for path in folder.images.paths)
        parts = datasets.partition(contents, config.split_seed, 7, 1, 2)
        if not all(map(len, parts)):
            raise ValueError(
                "too few distinct images to train, choose and test a universal perturbation on; "
                "bring 50 or more"
            )
    shuffled = np.random.default_rng(config.seed).permutation(parts[2])
    parts[2] = np.sort(shuffled[: config.test_images])
    training, validation, test = (
        Split(
            dataclasses.replace(folder.images, paths=folder.images.paths[rows]), folder.labels[rows]
        )
        for rows in parts
    )
    names = _png_names(folder.names)
    names = [names[n] for n in parts[2]]
    return Pictures(*test, names, folder.class_names, training, validation, tuple(folder.notes))


def _png_names(sources: list[Path]) -> list[Path]:
    """`a.jpg` becomes `a.png`, or `a.jpg.png` beside another `a`. A PNG keeps its name."""
    stems = Counter(str(path.with_suffix("")).casefold() for path in sources)

    def png_name(path: Path) -> Path:
        if path.suffix.lower() == ".png":
            return path
        shared = stems[str(path.with_suffix("")).casefold()] > 1
        return path.with_suffix(f"{path.suffix}.png" if shared else ".png")

    names = list(map(png_name, sources))
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"two of the images would both be saved as {name}; rename one")
    return names
