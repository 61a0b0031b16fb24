"""The flags of `offgate attack`, and the recipe's options that follow from them."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import attacks
from experiments import command
from experiments.attackers.catalogue import STOPS, Entry
from experiments.attackers.own_defences import check_defence_name
from experiments.attackers.perturbers import reaches_a_level
from experiments.classifiers.flags import ModelConfig
from experiments.common import plugins
from experiments.common.checks import check_choice, parse_choices, parse_epsilon
from experiments.common.flags import flag, model_flag

PRECISIONS = ("8bit", "float")
_USUAL_BUDGET = {"linf": 8 / 255, "deviation": 8 / 255, "l2": 0.5}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttackedGateConfig:
    """The gate."""

    gate: str | None = flag(None, plugin=True)
    """The gate to attack: margin, max_softmax, entropy or your module:name. Else, the label."""
    threshold: float | None = flag(None, -1e30, 1e30, traced=True)
    """The gate's. By default the model's stored one, or else one fitted to --offload_rate."""
    temperature: float | None = flag(None, *attacks.TEMPERATURE_BOUNDS, traced=True)
    """By default the model's stored one, or 1."""
    offload_rate: float | None = flag(None, 0.01, 0.99, traced=True)
    """Share of clean images for a fitted threshold to offload. By default 0.46."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class SurrogateConfig:
    """The attacker's own model."""

    surrogate: Any = model_flag()
    """For transfer: the attacker's own model, named as --model is."""
    surrogate_mean: str | None = flag(None, is_list=True)
    """As --mean."""
    surrogate_std: str | None = flag(None, is_list=True)
    """As --std."""
    surrogate_bgr: bool = False
    """As --bgr."""
    surrogate_classes: str | None = flag(None, path=True, is_list=True)
    """As --classes."""
    surrogate_output: str | None = None
    """As --output."""
    surrogate_output_kind: str | None = None
    """As --output_kind."""
    surrogate_twin: Any = model_flag()
    """As --twin."""
    surrogate_image_size: int | None = flag(None, 16, 1024)
    """--image_size for this model alone."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(SurrogateConfig, AttackedGateConfig, ModelConfig, command.Config):
    """Flags of offgate attack."""

    attack: str = flag("pgd", plugin=True)
    """On the label: fgsm, ffgsm, bim, mi_fgsm, di_fgsm, tpgd, cw, transfer; with or without _l2,
    pgd, apgd_ce, apgd_dlr, apgd_t, fab, square, autoattack. On the gate: pgd, stealthy, square,
    transfer, decision_only, universal, natural_selection. On either: sign_noise, gaussian_noise,
    or your module:name."""
    epsilon: str | float | None = flag(None, traced=True)
    """The budget, such as 8/255 (the default) or 0.03. It is an L2 radius for the attacks in _l2
    (0.5) and cw (no limit), and the deviation for gaussian_noise."""
    mask: Path | None = None
    """A picture of the images' size, white where they may change and black elsewhere."""
    patch: str | None = flag(None, is_list=True)
    """The one rectangle that may change, as LEFT,TOP,WIDTH,HEIGHT. --epsilon=1 frees it wholly."""
    steps: int | None = flag(None, 1, 1_000_000)
    """Steps of each run. By default as in the attack's own paper."""
    step_size: str | float | None = flag(None, traced=True)
    """For bim, pgd and their kin. By default a quarter of the budget."""
    restarts: int | None = flag(None, 1, 1000)
    """Most runs from a random start, for pgd, pgd_l2, apgd and square on the label."""
    queries: int | None = flag(None, 2, 1_000_000)
    """Most queries for an image, for square, decision_only and natural_selection."""
    stop: str | None = None
    """first_success or full_budget. By default the first on a gate, and as published on a label."""
    target: str | None = None
    """For pgd and pgd_l2 on the label: the class to reach, or random for a wrong one each."""
    precision: str = "8bit,float"
    """Whether the attacker sends 8bit images, which are saved, or float ones, or each in turn."""
    defence: str | None = flag(None, plugin=True)
    """Preprocessing before the model: jpeg_90, _75 or _50, bits_7, _6 or _5, noise_0.5, _1 or _2,
    median, resize_pad, squeeze or your module:name."""
    detector: str | None = flag(None, path=True, plugin=True)
    """A detector that images must pass: cifar100-d1, cifar100-lite, what train_detector wrote, or
    your function as module:name."""
    oblivious: bool = False
    """The attacker does not know of the defence or the detector."""
    perturbation: Path | None = None
    """A universal.safetensors from an earlier run, to apply to these images."""
    test_images: int | None = flag(None, 1)
    """Most images to attack. By default all of a folder, or 1,000 of a data set's test split."""


def budget(config: Config, name: str, entry: Entry) -> float:
    """The attack's budget: --epsilon, or the usual one for that attack."""
    if config.epsilon is None:
        return math.inf if name == "cw" else _USUAL_BUDGET[entry.norm]
    return parse_epsilon(config.epsilon, math.inf if entry.norm == "l2" else 1)


def precisions(config: Config, entry: Entry, epsilon: float) -> list[str]:
    """Which of 8bit and float to attack in, with 8bit first.

    8bit is left out where the budget allows a change, but of no whole level.
    """
    chosen = sorted(set(parse_choices("--precision", config.precision, PRECISIONS)))
    if entry.knowledge in ("choice", "universal"):  # Their images are the same in both.
        chosen = chosen[:1] if entry.knowledge == "choice" or reaches_a_level(epsilon) else chosen
    if entry.norm == "deviation" or not epsilon or reaches_a_level(epsilon):
        return chosen
    if chosen == ["8bit"]:
        raise ValueError(f"--epsilon={config.epsilon} is under 1/255: no 8-bit image can change")
    return ["float"]


def recipe_options(config: Config, name: str, entry: Entry, draws: int = 1) -> dict[str, Any]:
    """The recipe's keyword arguments from the flags. A flag that it would ignore is refused.

    Each of the attack's steps costs so many `draws` of a random defence, out of --queries.
    """
    _check_companions(config, name, entry)
    given = {
        "steps": ("steps", config.steps),
        "step_size": ("step_size", config.step_size and _step_size(config, entry)),
        "restarts": ("restarts", config.restarts),
        "target": ("targeted", config.target and True),
        "queries": _queries(config, name, entry, draws),
        "stop": ("stop", _stop(config, name)),
    }
    for given_as, (option, value) in given.items():
        if value is not None and not entry.takes(option):
            raise ValueError(f"--{given_as} does not apply to --attack={name}")
    return {option: value for option, value in given.values() if value is not None}


def _check_companions(config: Config, name: str, entry: Entry) -> None:
    if config.gate is not None:
        plugins.choose("--gate", config.gate, attacks.GATES)
    if config.defence is not None:
        check_defence_name("--defence", config.defence)
    if config.oblivious and config.defence is None and config.detector is None:
        raise ValueError("--oblivious needs a --defence or a --detector to be oblivious of")
    if config.detector and not config.oblivious and name != "pgd" and entry.knowledge != "none":
        raise ValueError(f"only --attack=pgd can know the detector; for {name}, add --oblivious")
    if (entry.knowledge == "surrogate") != (config.surrogate is not None):
        raise ValueError("--attack=transfer and --surrogate, the attacker's own model, go together")
    if config.mask and config.patch:
        raise ValueError("pass either --mask or --patch, not both")
    if (config.mask or config.patch) and entry.knowledge == "choice":
        raise ValueError(f"--attack={name} changes no pixel, so it takes no --mask or --patch")
    if config.threshold is not None and config.offload_rate is not None:
        raise ValueError("pass either --threshold or --offload_rate, not both")


def _step_size(config: Config, entry: Entry) -> float:
    most = math.inf if entry.norm == "l2" else 1
    return parse_epsilon(str(config.step_size), most, "--step_size")


def _queries(config: Config, name: str, entry: Entry, draws: int) -> tuple[str, int | None]:
    """The recipe's argument, and its value, that keep the attack within --queries."""
    if config.queries is None or entry.knowledge in ("choice", "decisions"):
        return "candidates" if entry.knowledge == "choice" else "queries", config.queries
    if not _is_square(name) or config.steps or config.restarts:
        raise ValueError("--queries caps square (without --steps or --restarts) and decision_only")
    queries = config.queries // draws
    if queries < 3:
        raise ValueError(f"--queries={config.queries} is too few for square to take a step")
    return ("queries", queries) if config.gate else ("steps", queries - 2)


def _is_square(name: str) -> bool:
    return name.removesuffix("_l2") == "square"


def _stop(config: Config, name: str) -> str | None:
    if config.stop is None:
        return None
    check_choice("--stop", config.stop, STOPS)
    as_published = config.stop == "full_budget" and not config.gate and not _is_square(name)
    return None if as_published else STOPS[config.stop]
