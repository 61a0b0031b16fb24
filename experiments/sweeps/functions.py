"""Any function at every point of a grid: how `reproduce` fills its tables."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

from experiments.common.rows import Row, row
from experiments.storage import compilations, fingerprints
from experiments.storage.cache import Cache
from experiments.sweeps.grids import Settings
from experiments.sweeps.tasks import failure


def over(
    function: Callable[..., Row | list[Row]], points: Iterable[Settings], inputs: Any = ()
) -> list[Row]:
    """Calls `function(**point)` for each point, and keeps the rows in the user's cache.

    Args:
      function: returns a row or a list of rows. Its code, the variables that it reads and a
        `partial`'s arguments are part of the key.
      points: dicts of its arguments, as `grid` makes them.
      inputs: whatever else determines the rows, such as the `Path` of a file that it opens.

    Returns:
      The rows of all points, each led by its point's own values.

    Raises:
      ValueError: before any call, if one of the three cannot be fingerprinted; or after all of
        them, naming the first point that failed.
    """
    cache, rows, errors = Cache(function, inputs), [], []
    points = list(points)
    # Taken first, since a call may change the objects that it is given.
    keys = fingerprints.of_each(sorted(point.items()) for point in points)
    for key, point in zip(keys, points, strict=True):
        try:
            kept = cache.keep(key, functools.partial(_rows_as_json, function, point))
        except Exception as error:
            place = json.dumps(point, sort_keys=True, default=repr)
            errors.append(f"{failure(error).error} (in {_name(function)}, at {place})")
        else:
            rows += [point | each for each in json.loads(kept)]
    if errors:
        raise ValueError(errors[0])
    return rows


def _rows_as_json(function: Callable[..., Row | list[Row]], point: Settings) -> str:
    with compilations.making_room():
        found = function(**point)
    return json.dumps([row(each) for each in (found if isinstance(found, list) else [found])])


def _name(function: Callable) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
