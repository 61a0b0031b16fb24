"""A flag is a field of a config dataclass. What tools must know about it stands on that field."""

import dataclasses
import functools
import inspect
import math
import typing
from pathlib import Path
from typing import Any, NamedTuple

import simple_parsing

from experiments.common.checks import check_range


class Facts(NamedTuple):
    """What is known about one flag.

    Attributes:
      bounds: the least and the greatest value, both allowed.
      path: the value may name a file or a folder that is read. Any field of type `Path` does.
      only_path: it names nothing else, since its type is `Path`.
      plugin: the value may name the user's own Python object, as `module:name`.
      is_list: one value has commas of its own, so a sweep must not split it.
      traced: compiled programs take the value as an argument, so a new one compiles nothing.
    """

    bounds: tuple[float, float] | None = None
    path: bool = False
    only_path: bool = False
    plugin: bool = False
    is_list: bool = False
    traced: bool = False


def flag(default: Any, low: float | None = None, high: float = math.inf, **facts: bool) -> Any:
    """A config's field, with its bounds and whichever other `Facts` hold for it."""
    bounds = None if low is None else (low, high)
    return dataclasses.field(default=default, metadata={"facts": Facts(bounds, **facts)})


def model_flag() -> Any:
    """A field that names a classifier: by text on a command line, or as a function from Python."""
    metadata = {"facts": Facts(path=True)}
    return simple_parsing.field(default=None, type=str, metavar="str", metadata=metadata)


@functools.cache
def facts_of(config_type: type) -> dict[str, Facts]:
    """The facts about each of a config's flags, by its name."""
    hints, found = typing.get_type_hints(config_type), {}
    for field in dataclasses.fields(config_type):
        facts, hint = field.metadata.get("facts", Facts()), hints[field.name]
        is_path = Path in (hint, *typing.get_args(hint))
        found[field.name] = facts._replace(path=facts.path or is_path, only_path=is_path)
    return found


def topics_of(config_type: type) -> dict[str, str]:
    """Each flag's heading in `--help`: the docstring of the class that first declares it."""
    topics: dict[str, str] = {}
    for base in reversed(config_type.__mro__):
        for name in inspect.get_annotations(base):
            topics.setdefault(name, str(base.__doc__).splitlines()[0].rstrip("."))
    return topics


def check_bounds(config: Any) -> None:
    """Raises a ValueError that names the first flag whose value is out of its bounds."""
    for field in dataclasses.fields(config):
        facts, value = field.metadata.get("facts"), getattr(config, field.name)
        if facts and facts.bounds and value is not None:
            check_range(f"--{field.name}", value, *facts.bounds)
