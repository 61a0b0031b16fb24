"""Checks on what users type. Each failure is a ValueError that names the flag."""

import math
from collections.abc import Collection
from fractions import Fraction

import numpy as np


def check_range(flag: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuses a `value` that is not a finite number from `low` to `high`, both allowed."""
    if not (low <= value <= high and math.isfinite(value)):
        allowed = (
            f"at least {low:,.10g}" if high == math.inf else f"between {low:,.10g} and {high:,.10g}"
        )
        raise ValueError(f"{flag} must be {allowed}, but is {value}")


def check_choice(flag: str, value: object, choices: Collection[object]) -> None:
    """Refuses a `value` that is not among `choices`, and lists them."""
    if value not in choices:
        raise ValueError(f"{flag} must be one of {', '.join(map(str, choices))}, but is {value!r}")


def check_threshold(gate: str, threshold: float, classes: int) -> None:
    """Refuses a threshold outside the range of a built-in gate's signal."""
    most = {"margin": 1, "max_softmax": 1, "entropy": math.log(classes)}
    if gate in most:
        check_range(f"--threshold of the {gate} gate", threshold, 0, most[gate])


def parse_choices(flag: str, text: str, choices: Collection[str]) -> list[str]:
    """The names that `text` lists between commas, or all of `choices` if it is `all`."""
    chosen = list(choices) if text == "all" else [name.strip() for name in text.split(",")]
    for name in chosen:
        check_choice(flag, name, choices)
    return chosen


def parse_epsilon(text: str | float, most: float = 1, flag: str = "--epsilon") -> float:
    """The number in a budget that is written as `8/255` or `0.03`, from 0 to `most`."""
    try:
        numerator, _, denominator = str(text).partition("/")
        epsilon = float(Fraction(numerator.strip()) / Fraction(denominator.strip() or 1))
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{flag} must look like 8/255 or 0.03, but is {text!r}") from None
    check_range(flag, epsilon, 0)
    if epsilon > most:
        raise ValueError(f"{flag} is {text}, but pixels run from 0 to 1: write 8/255, not 8")
    return epsilon


def parse_channels(flag: str, text: object) -> tuple[float, ...] | None:
    """Red, green and blue values from `R,G,B`, or from one number that stands for all three."""
    if text is None:
        return None
    try:
        values = tuple(map(float, str(text).strip("()[] ").split(",")))
    except ValueError:
        values = ()
    if len(values) not in (1, 3) or not all(map(math.isfinite, values)):
        raise ValueError(f"{flag} must look like 0.485,0.456,0.406, but is {text!r}")
    return values * (3 // len(values))


def check_size(points: float, most: int) -> None:
    """Refuses a grid of more than `most` points."""
    if points > most:
        raise ValueError(f"the grid has {points:,.0f} points, over the limit of {most:,}")


def parse_numbers(flag: str, text: str, most: int) -> np.ndarray:
    """The numbers in `a,b,c` or `first:last:step`, as integers if all are whole."""
    try:
        values = np.array(text.split(":" if ":" in text else ","), float)
    except ValueError:
        values = np.array([np.nan])
    rises = len(values) == 3 and values[0] <= values[1] and values[2] > 0
    if not np.isfinite(values).all() or (":" in text and not rises):
        raise ValueError(f"{flag} must be a,b,c or first:last:step, but is {text!r}")
    if ":" in text:
        first, last, step = values
        count = np.floor((last - first) / step + 1e-9) + 1  # 0.3 / 0.1 is just under 3.
        check_size(count, most)
        values = (first + step * np.arange(count)).round(12)
    whole = np.all((values == values.round()) & (np.abs(values) < 2**53))
    return values.astype(int) if whole else values
