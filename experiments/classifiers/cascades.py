"""Finds, or trains, the edge and cloud models that belong with the images."""

import dataclasses
import math
from typing import Any, NamedTuple

from experiments import classifiers, datasets
from experiments.classifiers import Classifier, reading, vetting
from experiments.classifiers.flags import ModelsConfig, load_model
from experiments.classifiers.loading import name_of, says_how_it_is_fed
from experiments.common import terminal
from experiments.common.threads import in_background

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

    If no model is named and none is shipped for the images, two small ones are trained from `seed`.
    Without `cloud_gradients`, the cloud model need only answer.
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
    vetted, facts = {}, dict[str, Any]()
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
    for role, (_, read) in zip(ROLES, fed, strict=True):
        facts |= _reported(role, sources[role], read, vetted[role])
    return Cascade(classifiers.relabel(dataset, edge.class_names), edge, cloud, facts)


def another_edge(
    config: ModelsConfig, role: str, source: Any, cascade: Cascade
) -> tuple[Classifier, dict[str, str]]:
    """Loads and vets a model that could take the edge model's place, and gives the facts about it.

    One that does not say how it is fed gets the edge model's flags, but for its twin.
    """
    prefix = f"{role}_" if says_how_it_is_fed(source) else "edge_"
    dataset, names = cascade.dataset, cascade.edge.class_names
    loaded = load_model(dataclasses.replace(config, edge_twin=None), prefix, source)
    model, read = reading.after(dataset.framing, loaded)
    sample = vetting.sample_for([model], dataset.validation, dataset.train)
    demands = vetting.Demands(warn_only=config.warn_only)
    try:
        vetted = vetting.vet(prefix, model, sample, dataset.class_names, demands, names)
        model = classifiers.reordered(vetted.model, names, ("edge", role))
    except ValueError as error:
        raise ValueError(f"--{role}_model={name_of(source)}: {error}") from None
    return model, _reported(role, source, read, vetted)


def _reported(role: str, source: Any, read: str, vetted: vetting.Vetted) -> dict[str, str]:
    """Prints a model's warnings, and returns what a report says of it."""
    for warning in vetted.warnings:
        terminal.say(warning)
    words = " ".join([f"{read}{vetted.description}.", *vetted.warnings]).removesuffix(".")
    return {f"{role}_model": name_of(source), f"{role}_input": words}


def _with_stand_ins(config: ModelsConfig, seed: int) -> Cascade:
    dataset = datasets.load(config, datasets.Framing(config.image_size or 32))
    if len(dataset.class_names) < 2:
        raise ValueError("images without labels need --edge_model and --cloud_model")
    # Under another split, the shipped ones would have learned from test images.
    if config.images is None and dataset.name == "demo" and config.split_seed == 0:
        names = [f"demo-{role}" for role in ROLES]
        models = [classifiers.load(name) for name in names]
    else:
        names = [f"{_STAND_INS[role][0]}, trained for this audit" for role in ROLES]
        models = _trained_stand_ins(dataset, seed)
    facts = {}
    for role, name, model in zip(ROLES, names, models, strict=True):
        facts[f"{role}_model"] = name
        facts[f"{role}_input"] = model.preprocessing.describe(*dataset.test.images.shape[1:3])
    return Cascade(dataset, models[0], models[1], facts)


def _trained_stand_ins(dataset: datasets.Dataset, seed: int) -> list[Classifier]:
    def trained(role: str) -> Classifier:
        architecture, images_seen = _STAND_INS[role]
        terminal.say(f"Training a small {role} model, as none was given")
        recipe = classifiers.Recipe(math.ceil(images_seen / len(dataset.train.images)), 64)
        start = classifiers.untrained(architecture, dataset, seed)
        return classifiers.train(start, dataset.train, recipe, seed)

    with in_background(map(trained, ["edge"])) as edge:  # Such small steps keep to one core.
        cloud = trained("cloud")
        return [*edge.result(), cloud]
