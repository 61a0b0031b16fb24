"""Lets a flag name the user's own Python object, as `module:name`."""

import pkgutil
import re
from collections.abc import Collection
from typing import Any

from experiments.common.checks import check_choice


def is_own(text: object) -> bool:
    """Whether a flag's value has the form `module:name`."""
    return re.fullmatch(r"[\w.]+:[\w.]+", str(text)) is not None


def imported(flag: str, text: str, kind: type | None = None) -> Any:
    """Imports `module:name`, which must be of this `kind` or, without one, callable."""
    try:
        found = pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import {flag}={text}: {error}; is it on PYTHONPATH?") from None
    if not (isinstance(found, kind) if kind else callable(found)):
        wanted = kind.__name__ if kind else "function"
        raise ValueError(f"{flag}={text} is of type {type(found).__name__}, and no {wanted}")
    return found


def choose(flag: str, text: str, known: Collection[str], kind: type | None = None) -> Any:
    """The user's own object, or else `text` if it is one of the `known` names."""
    if is_own(text):
        return imported(flag, text, kind)
    check_choice(flag, text, known)
    return text


def modules_in(text: str) -> set[str]:
    """The top-level module of each `module:name` in a flag's value, which may list several."""
    return set(re.findall(r"(?<![\w.:])([^\W\d]\w*)[\w.]*:[^\W\d]", text))
