"""Attack a model's label or, with --gate, its confidence gate, and write the attacked images.

Example: offgate attack --model=cifar100-edge --images=DIR --gate=margin --epsilon=2/255

After an interruption, the same command resumes.
"""

import dataclasses
import uuid
from pathlib import Path

import numpy as np

from experiments import attackers, command
from experiments.attackers import attack_summary, flags, perturbations, regions
from experiments.attackers.campaign import IMAGES, Campaign
from experiments.attackers.flags import Config
from experiments.attackers.perturbers import eot_draws
from experiments.attackers.targets import Target, load_target
from experiments.common import terminal
from experiments.common.rows import row
from experiments.detectors import any_kind
from experiments.storage import fingerprints, results
from experiments.storage.cache import Cache
from experiments.storage.results import Result


@command.command
def run(config: Config) -> Result:
    """Attacks a model's label or gate on every image, and returns a row for each precision.

    The files hold images.csv. With `out`, the attacked 8-bit images are saved under images/.
    """
    if config.perturbation is not None:
        config = _for_a_stored_perturbation(config)
    name, entry = attackers.find(config.attack, on_gate=config.gate is not None)
    flags.recipe_options(config, name, entry)  # A mistake is named before anything is loaded.
    epsilon = flags.budget(config, name, entry)
    precisions = flags.precisions(config, entry, epsilon)
    _check_out(config)
    fits = entry.knowledge == "universal" and not config.perturbation
    target = load_target(config, held_out=fits, gradients=fits or entry.knowledge == "white_box")
    target = _with_detector(config, target)
    target = target._replace(mask=regions.mask(config, *target.pictures.images.shape[1:3]))
    draws = eot_draws(None if config.oblivious else target.defence, entry.knowledge)
    options = flags.recipe_options(config, name, entry, draws)
    cache = _unfinished(config, entry, target)
    with cache.lock():
        campaign = Campaign(config, name, entry, options, epsilon, target, cache)
        sent = {precision: campaign.send(precision == "8bit") for precision in precisions}
        rows = [campaign.row(precision, each) for precision, each in sent.items()]
        first = sent[precisions[0]]
        notes = target.notes + campaign.warnings(first, precisions[0] == "8bit")
        result = Result(rows, attack_summary.summary(rows, notes), campaign.files(first))
        # With no images to save, an empty folder still replaces an earlier result's.
        if config.out is not None and ("8bit" in sent or Path(config.out, IMAGES).exists()):
            result.folders[IMAGES] = cache.take_folder(IMAGES)
        cache.discard()
    return result


def _for_a_stored_perturbation(config: Config) -> Config:
    """The config for applying --perturbation. Its size is the budget, unless one is given."""
    if config.attack not in ("pgd", "universal", "universal_plain") or config.steps:
        raise ValueError("--perturbation is applied as it is: leave out --attack and --steps")
    size = float(np.abs(perturbations.read(Path(str(config.perturbation)))).max())
    epsilon = size if config.epsilon is None else config.epsilon
    return dataclasses.replace(
        config, attack="universal", gate=config.gate or "margin", epsilon=epsilon
    )


def _with_detector(config: Config, target: Target) -> Target:
    if config.detector is None:
        return target
    detector, warnings = any_kind.ready(config.detector, target.pictures.images)
    return target._replace(detector=any_kind.suspicion_of(detector), notes=target.notes + warnings)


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


def _unfinished(config: Config, entry: attackers.Entry, target: Target) -> Cache:
    """Where this run keeps its finished batches, so that only the same run resumes from them."""
    settings = row(vars(config), out=config.out is None, overwrite=None)
    stored = config.perturbation and perturbations.read(Path(config.perturbation))
    try:
        return Cache(run, settings, entry, target, stored)
    except fingerprints.Unhashable as error:  # A user's function may hold anything.
        terminal.say(f"This run cannot be resumed: {error}")
        return Cache(run, uuid.uuid4().hex)


if __name__ == "__main__":
    command.launch(Config, run)
