"""ImageNet's 1,000 classes by WordNet id and by name, from tensorflow-datasets' own lists."""

import collections
import functools
import importlib.util
import re
import runpy
from collections.abc import Sequence
from pathlib import Path

CLASSES = 1000
BACKGROUND = "background"  # TensorFlow's models have it before the others.
_ID = re.compile(r"\bn\d{8}(?![^\W_])")
_RECOGNISED_IN_PLACE = 0.7  # Of a list's names. Some lists shorten or modernise the rest.


def fold(name: str) -> str:
    """`name` without what varies between lists: its letter case, spaces and hyphens."""
    return name.strip().casefold().replace(" ", "_").replace("-", "_")


def class_names(count: int) -> tuple[str, ...]:
    """The usual order for a model with 1,000 or 1,001 outputs, as ids with names. Else nothing."""
    if count not in (CLASSES, CLASSES + 1):
        return ()
    named = (f"{id_} {names.partition(',')[0]}" for id_, names in _synsets().items())
    return (BACKGROUND,) * (count - CLASSES) + tuple(named)


def wordnet_ids(names: Sequence[str]) -> list[frozenset[str]]:
    """The ids for which each name may stand: the one that it holds, or those of that name.

    In a list that is ImageNet's own, a name's place settles which `crane` it is.
    """
    found = [
        frozenset(set(_ID.findall(name)[:1]) or _ids_by_name().get(fold(name), set()))
        for name in names
    ]
    if len(names) not in (CLASSES, CLASSES + 1):
        return found
    extra = len(names) - CLASSES
    pairs = list(zip(_synsets(), found[extra:], strict=True))
    if sum(id_ in ids for id_, ids in pairs) < _RECOGNISED_IN_PLACE * CLASSES:
        return found
    in_place = [frozenset([id_]) if id_ in ids or not ids else ids for id_, ids in pairs]
    return found[:extra] + in_place


@functools.cache
def _ids_by_name() -> dict[str, set[str]]:
    ids = collections.defaultdict(set)
    for id_, names in _synsets().items():
        for name in (names, names.partition(" (")[0], *names.split(",")):  # As in crane (bird).
            ids[fold(name)].add(id_)
    return dict(ids)


@functools.cache
def _synsets() -> dict[str, str]:
    """Each id's names between commas, in the usual order. Importing that package takes seconds."""
    package = importlib.util.find_spec("tensorflow_datasets")
    assert package is not None and package.origin is not None
    folder = Path(package.origin).parent / "datasets"
    ids = (folder / "imagenet2012/labels.txt").read_text(encoding="utf-8").split()
    names = runpy.run_path(str(folder / "siscore/labels.py"))["IMAGENET_LABELS_LIST"]
    return dict(zip(ids, names, strict=True))
