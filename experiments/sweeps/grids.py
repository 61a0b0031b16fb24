"""A grid: each flag's values, read from text, a file or Python, and every combination of them."""

import dataclasses
import difflib
import itertools
import math
import os
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from experiments.common.checks import parse_numbers
from experiments.common.config_files import read_toml
from experiments.common.flags import facts_of

FORMAT = 1
MOST_POINTS = 200_000
Settings = dict[str, Any]  # One value for each flag.
Axes = dict[str, list[Any]]
_MOST_FILE_BYTES = 2**24
_DEFAULT = object()  # The word `default`, which is how a flag can be left unset at some points.
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def grid(**axes: Iterable[Any]) -> list[Settings]:
    """A dict for every combination of the axes' values. The last axis varies fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def parse_axes(command: str, config_type: type, flags: Mapping[str, Any]) -> Axes:
    """Each flag's checked values, from one value or a list. A text may hold `a,b,c` or a range."""
    fields = {field.name: field for field in dataclasses.fields(config_type)}
    hints, axes = typing.get_type_hints(config_type), {}
    for name, given in flags.items():
        if name in ("out", "overwrite", "seed"):
            raise ValueError(f"--{name} is the sweep's own flag, and cannot be one of its axes")
        if name not in fields:
            near = "".join(f"; try --{n}" for n in difflib.get_close_matches(name, fields, 1))
            raise ValueError(f"offgate {command} has no flag --{name}{near}")
        kinds = typing.get_args(hints[name]) or (hints[name],)
        listed = isinstance(given, Iterable) and not isinstance(given, str)
        entries, is_list = given if listed else [given], facts_of(config_type)[name].is_list
        values = [v for each in entries for v in _values(name, kinds, is_list, each)]
        if not values:
            raise ValueError(f"--{name} has no values")
        usual = fields[name].default
        axes[name] = list(dict.fromkeys(usual if v is _DEFAULT else v for v in values))
    for name, field in fields.items():
        if field.default is dataclasses.MISSING and name not in axes:
            raise ValueError(f"offgate {command} needs --{name}")
    return axes


def is_a_path(text: str) -> bool:
    """Whether a file or a folder of this name exists."""
    return os.path.exists(text)  # noqa: PTH110 (pathlib's raises if a text is too long for a name)


def read_file(path: Path) -> dict[str, Any]:
    """A TOML file's `command`, `seeds` and `flags`."""
    if path.stat().st_size > _MOST_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of 16 MiB for a sweep's file")
    content = read_toml(path, FORMAT)
    kinds = {"command": str, "seeds": int, "flags": dict}
    for key, value in content.items():
        if type(value) is not kinds.get(key):
            raise ValueError(
                f"{path} has {key} = {value!r}; it takes a command's name, a number of seeds and, "
                "under [flags], the command's flags"
            )
    return content


def _values(name: str, kinds: tuple[Any, ...], is_list: bool, given: Any) -> list[Any]:
    given = given.item() if isinstance(given, np.generic) else given
    if not isinstance(given, str):
        return [_typed(name, kinds, given)]
    text, numeric = given.strip(), str not in kinds and (int in kinds or float in kinds)
    if is_list or (not numeric and is_a_path(text)):
        return [_typed(name, kinds, text)]
    pieces = [piece.strip() for piece in text.split(",")]
    values: list[Any] = []
    for piece in pieces:
        if piece == "default":
            values.append(_DEFAULT)
        else:
            values += (
                parse_numbers(f"--{name}", piece, MOST_POINTS).tolist() if numeric else [piece]
            )
    return [_typed(name, kinds, value) for value in values]


def _typed(name: str, kinds: tuple[Any, ...], value: Any) -> Any:
    """As the command's own flag would have it, but a path stays text."""
    number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if value is _DEFAULT or (value is None and type(None) in kinds):
        return value
    if bool in kinds and str(value).lower() in _TRUTH:
        return _TRUTH[str(value).lower()]
    if number and (float in kinds or (int in kinds and value == int(value))):
        return float(value) if float in kinds else int(value)
    if {str, Path, Any} & set(kinds) and (number or isinstance(value, str | os.PathLike)):
        return str(value) or _refuse(name, "a value", value)
    if Any in kinds and callable(value):
        return value
    wanted = {bool: "true or false", int: "whole numbers", float: "numbers"}.get(kinds[0], "text")
    return _refuse(name, wanted, value)


def _refuse(name: str, wanted: str, value: Any) -> typing.NoReturn:
    raise ValueError(f"--{name} takes {wanted}, but has {value!r}")
