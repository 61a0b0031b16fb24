"""Finds, or trains, the edge and cloud models that belong with the images."""

import math
from typing import Any, NamedTuple

from experiments import classifiers, datasets
from experiments.classifiers import Classifier, reading, vetting
from experiments.classifiers.flags import ModelsConfig, load_model
from experiments.classifiers.loading import name_of
from experiments.common import terminal

ROLES = ("edge", "cloud")
# For each role, a stand-in's architecture and how many images it sees in training.
_STAND_INS = {"edge": ("convnet-s", 12_000), "cloud": ("convnet-m", 19_000)}


class Cascade(NamedTuple):
    """An edge model, a cloud model and a data set whose labels index the classes of both."""

    dataset: datasets.Dataset
    edge: Classifier
    cloud: Classifier
    facts: dict[str, Any]  # What each model is, and what was assumed about it.


def prepare(config: ModelsConfig, seed: int, cloud_gradients: bool = True) -> Cascade:
    """Loads the models and images that the flags name, vets the models and matches their classes.

    If no model is named, two small ones are trained from `seed`. Without `cloud_gradients`, the
    cloud model need only answer.
    """
    sources = {role: getattr(config, f"{role}_model") for role in ROLES}
    missing = [role for role, source in sources.items() if source is None or source == ""]
    if config.dataset == "cifar100":
        sources, missing = sources | {role: f"cifar100-{role}" for role in missing}, []
    if len(missing) == len(ROLES):
        return _with_stand_ins(config, seed)
    if missing:
        raise ValueError(f"--{missing[0]}_model is missing: name both models, or neither")
    if config.dataset is None and config.images is None:
        raise ValueError("name the images for these models, with --dataset or --images")
    models = {role: load_model(config, f"{role}_", source) for role, source in sources.items()}
    dataset, fed = reading.for_both(config, models["edge"], models["cloud"])
    models = {role: each.model for role, each in zip(ROLES, fed, strict=True)}
    sample = vetting.sample_for(models.values(), dataset.validation, dataset.train)
    vetted, facts = {}, {}
    for role, other in zip(ROLES, ROLES[::-1], strict=True):
        demands = vetting.Demands(role == "edge" or cloud_gradients, warn_only=config.warn_only)
        vetted[role] = vetting.vet(
            f"{role}_",
            models[role],
            sample,
            dataset.class_names,
            demands,
            models[other].class_names,
        )
    edge = vetted["edge"].model
    cloud = classifiers.reordered(vetted["cloud"].model, edge.class_names)
    if not dataset.class_names:
        vetted["edge"].warnings.extend(
            vetting.compare(vetted["edge"], vetted["cloud"], config.warn_only)
        )
    for (role, (_, description, warnings)), (_, read) in zip(vetted.items(), fed, strict=True):
        facts[f"{role}_model"] = name_of(sources[role])
        facts[f"{role}_input"] = " ".join([f"{read}{description}.", *warnings]).removesuffix(".")
        for warning in warnings:
            terminal.say(warning)
    return Cascade(classifiers.relabel(dataset, edge.class_names), edge, cloud, facts)


def _with_stand_ins(config: ModelsConfig, seed: int) -> Cascade:
    dataset = datasets.load(config, datasets.Framing(config.image_size or 32))
    if len(dataset.class_names) < 2:
        raise ValueError("images without labels need --edge_model and --cloud_model")
    models, facts = [], {}
    for role, (architecture, images_seen) in _STAND_INS.items():
        terminal.say(f"Training a small {role} model, as none was given")
        recipe = classifiers.Recipe(math.ceil(images_seen / len(dataset.train.images)), 64)
        start = classifiers.untrained(architecture, dataset, seed)
        models.append(classifiers.train(start, dataset.train, recipe, seed))
        facts[f"{role}_model"] = f"{architecture}, trained for this audit"
        facts[f"{role}_input"] = models[-1].preprocessing.describe(*dataset.test.images.shape[1:3])
    return Cascade(dataset, models[0], models[1], facts)
