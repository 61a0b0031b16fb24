"""Attack a model's label or, with --gate, its confidence gate, and write the attacked images.

Example: offgate attack --model=cifar100-edge --images=DIR --gate=margin --epsilon=2/255

After an interruption, the same command resumes.
"""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments import attackers, classifiers, command
from experiments.attackers import attack_summary, flags, perturbations
from experiments.attackers.campaign import IMAGES, Campaign
from experiments.attackers.flags import Config
from experiments.attackers.targets import Target, load_target
from experiments.common import plugins
from experiments.common.rows import row
from experiments.storage import fingerprints, results
from experiments.storage.cache import Journal
from experiments.storage.results import Result


@command.command
def run(config: Config) -> Result:
    if config.perturbation is not None:
        config = _for_a_stored_perturbation(config)
    name, entry = attackers.find(config.attack, on_gate=config.gate is not None)
    options, epsilon = flags.recipe_options(config, name, entry), flags.budget(config, name, entry)
    precisions = flags.precisions(config, entry, epsilon)
    _check_out(config)
    target = load_target(
        config, held_out=entry.knowledge == "universal" and not config.perturbation
    )
    with Journal(_identity(config, target)) as journal:
        campaign = Campaign(config, name, entry, options, epsilon, target, journal)
        sent = {precision: campaign.send(precision == "8bit") for precision in precisions}
        rows = [campaign.row(precision, each) for precision, each in sent.items()]
        first = sent[precisions[0]]
        notes = target.notes + campaign.warnings(first, rows[0])
        result = Result(rows, attack_summary.summary(rows, notes), campaign.files(first))
        # With no images to save, an empty folder still replaces an earlier result's.
        if config.out is not None and ("8bit" in sent or Path(config.out, IMAGES).exists()):
            result.folders[IMAGES] = journal.hand_over(IMAGES)
    return result


def _for_a_stored_perturbation(config: Config) -> Config:
    """It names the attack and, unless a smaller one is given, the budget."""
    if config.attack not in ("pgd", "universal", "universal_plain") or config.steps:
        raise ValueError("--perturbation is applied as it is: leave out --attack and --steps")
    size = float(np.abs(perturbations.read(Path(str(config.perturbation)))).max())
    epsilon = size if config.epsilon is None else config.epsilon
    return dataclasses.replace(
        config, attack="universal", gate=config.gate or "margin", epsilon=epsilon
    )


def _check_out(config: Config) -> None:
    if config.out is None:
        return
    results.check_replaceable(Path(config.out), IMAGES, "attack")
    if config.images is not None:
        source, written = Path(config.images).resolve(), Path(config.out).resolve() / IMAGES
        if source.is_relative_to(written):
            raise ValueError(
                f"the attacked images would replace those in {source}; pass another --out"
            )


def _identity(config: Config, target: Target) -> Any:
    """All that determines the run, so that no change to an input resumes an old one."""
    settings = row(vars(config), out=config.out is None, overwrite=None)
    images, first = target.pictures.images, target.pictures.images[np.arange(1)]
    paths = [*getattr(images, "paths", ()), *filter(None, [config.perturbation])]
    paths += [
        plugins.file_of(text) for text in (config.attack, config.gate) if plugins.is_own(text)
    ]
    stats = fingerprints.stamps(*map(Path, paths))
    models = [target.model.model, *(target.surrogate or ())[:1]]
    return (
        repr((settings, stats, jax.tree.leaves(target.gate), target.model.class_names)),
        images if isinstance(images, np.ndarray) else None,
        [classifiers.fingerprint(model, first) for model in models],
    )


if __name__ == "__main__":
    command.launch(Config, run)
