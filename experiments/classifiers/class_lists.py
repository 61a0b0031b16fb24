"""Reads lists of class names: from a flag, a file, or a model's own metadata."""

import ast
import contextlib
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_METADATA_KEYS = ("names", "class_names", "classes", "labels", "id2label", "label_names")
_MOST_BYTES = 2**24


def from_flag(listed: str) -> tuple[str, ...]:
    """Class names from text with commas or a JSON list, or from the file that it names."""
    try:
        text = listed if "," in listed else Path(listed).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{listed} is not a text file in UTF-8; save it as one") from None
    if not (names := parse(text)):
        raise ValueError(f"{listed} holds no class names")
    return names


def from_metadata(entries: Mapping[str, Any]) -> tuple[str, ...]:
    """The names under the first of the usual keys that lists two or more, or none."""
    values = (entries[key] for key in _METADATA_KEYS if key in entries)
    lists = (parse(value) if isinstance(value, str) else in_order(value) for value in values)
    return next((names for names in lists if len(names) > 1), ())


def from_archive(path: Path) -> tuple[str, ...]:
    """The names in the zip archive that TFLite's metadata appends to a model, or none."""
    with contextlib.suppress(zipfile.BadZipFile, UnicodeError), zipfile.ZipFile(path) as archive:
        files = [each for each in archive.infolist() if each.file_size < _MOST_BYTES]
        texts = [archive.read(each).decode("utf-8-sig") for each in files]
        lists = {parse(text) for text in texts} - {()}
        return lists.pop() if len(lists) == 1 else ()  # Several would be several languages.
    return ()


def parse(text: str) -> tuple[str, ...]:
    """The names in a JSON or Python list or dict, or one on each line, or all on one line."""
    text = text.strip()
    if text.startswith(("{", "[")) and len(text) < _MOST_BYTES:
        with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
            return in_order(_literal(text))
    parts = text.splitlines() if "\n" in text else re.split("[,;\t]", text)
    return tuple(filter(None, map(str.strip, parts)))


def in_order(listed: Any) -> tuple[str, ...]:
    """The names in a list, or in a dict from each class's number to its name, or the reverse."""
    if isinstance(listed, Mapping):
        if not all(str(key).isdecimal() for key in listed):
            if not all(type(value) is int for value in listed.values()):
                return from_metadata(listed)
            listed = {number: name for name, number in listed.items()}
        numbered = {int(number): name for number, name in listed.items()}
        if sorted(numbered) != list(range(len(listed))):
            return ()
        listed = [numbered[number] for number in range(len(numbered))]
    if not isinstance(listed, list | tuple):
        return ()
    return tuple(" ".join(x) if isinstance(x, list | tuple) else str(x) for x in listed)


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)
