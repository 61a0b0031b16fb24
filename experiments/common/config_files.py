"""TOML files of flags: a --config, which describes a pipeline once for all commands, and a --plan.

In a config, a key at the top is for every command that has such a flag. `[edge]` and `[cloud]`
describe a model each, and a table named after a command is for that command alone.
"""

import difflib
import json
import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from experiments.common import terminal
from experiments.common.flags import Facts

FORMAT = PLAN_FORMAT = 1
PLAN_TABLES = ("admission", "service", "traffic", "device")  # Of flags. `predicted` has figures.
FlagsOf = Callable[[str], Mapping[str, Facts]]
_MOST_BYTES = 2**20
# Whose model `--model` is, in the commands that take one of a pipeline's.
_ROLES = {"attack": "edge", "train_detector": "edge", "measure": "cloud"}


def read(path: Path, command: str, flags_of: FlagsOf, commands: Collection[str]) -> dict[str, str]:
    """The flags that the file gives to `command`, each as it would be typed.

    Args:
      path: the file. Its relative paths count from its own folder.
      command: one of `commands`.
      flags_of: gives the facts about a command's flags. It is asked about another command only to
        tell that one's flag from a misspelt one.
      commands: the names of all commands.
    """
    return _flags(path, _content("--config", path, FORMAT), command, flags_of, commands)


def read_plan(
    path: Path, command: str, flags_of: FlagsOf, commands: Collection[str]
) -> dict[str, str]:
    """As `read`, for the plan.toml that `plan` or the audit wrote."""
    content = _content("--plan", path, PLAN_FORMAT)
    if not all(isinstance(each, dict) for each in content.values()) or "admission" not in content:
        raise ValueError(f"{path} is not a plan.toml as offgate plan and offgate audit write it")
    if stray := content.keys() - {*PLAN_TABLES, "predicted"}:
        raise ValueError(f"{path} has [{min(stray)}], which no plan has")
    if content.pop("predicted", {}).get("holds") is False:
        terminal.say(f"Warning: {path} is only the nearest setting. It did not keep its limits.")
    flat = {name: value for table in content.values() for name, value in table.items()}
    return _flags(path, flat, command, flags_of, commands)


def _flags(
    path: Path, content: dict[str, Any], command: str, flags_of: FlagsOf, commands: Collection[str]
) -> dict[str, str]:
    own = flags_of(command)
    tables = {name: content.pop(name) for name in list(content) if isinstance(content[name], dict)}
    if stray := tables.keys() - {"edge", "cloud", *commands}:
        raise ValueError(f"{path} has [{min(stray)}], which is not [edge], [cloud] or a command")
    for role in ("edge", "cloud"):
        content |= {f"{role}_{name}": value for name, value in tables.get(role, {}).items()}
    settings = {name: value for name, value in content.items() if name in own}
    for name in sorted(content.keys() - own.keys()):
        role, _, short = name.partition("_")
        if role == _ROLES.get(command) and short in own:
            settings[short] = content[name]
        elif not any(name in flags_of(other) for other in commands):
            raise ValueError(f"{path} sets {name}, which no command takes{_near(name, own)}")
    settings |= tables.get(command, {})
    for name in settings.keys() - (own.keys() - {"config"}):
        raise ValueError(f"{path} sets {name}, which {command} does not take{_near(name, own)}")
    return {name: _as_typed(path, name, value, own[name]) for name, value in settings.items()}


def _content(flag: str, path: Path, newest: int) -> dict[str, Any]:
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{flag} must be a TOML file of up to 1 MiB, and {path} is not one")
    return read_toml(path, newest)


def read_toml(path: Path, newest: int) -> dict[str, Any]:
    """A TOML file's content, less its optional `format`, which must be `newest`."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not a TOML file in UTF-8: {error}") from None
    if (version := content.pop("format", newest)) != newest:
        raise ValueError(f"{path} has format {version!r}, but this offgate reads {newest}")
    return content


def _near(name: str, names: Collection[str]) -> str:
    return "".join(f"; try {each}" for each in difflib.get_close_matches(name, names, 1))


def _as_typed(path: Path, name: str, value: Any, facts: Facts) -> str:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(each, str | int | float) for each in items):
        raise ValueError(f"{path} sets {name} to {value!r}; give text, a number or a list of them")
    if isinstance(value, list):
        if any("," in str(each) for each in value):  # Class names may, so they stay a list.
            return json.dumps(value)
        return ",".join(map(str, value))
    if facts.path and isinstance(value, str):
        # Where the flag also takes names, such as the hub's, only what exists is a path.
        place = path.parent / os.path.expanduser(value)  # noqa: PTH111 (pathlib's may raise)
        if facts.only_path or os.path.exists(place):  # noqa: PTH110 (the same, for a long text)
            return str(place)
    return str(value)
